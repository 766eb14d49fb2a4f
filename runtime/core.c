/* The part of the runtime that every program links. It is one translation unit, so that it compiles in one step and
 * its internals can be static. Each file uses only those above it. */

#include "core/shared.h"
#include "core/text.c"
#include "core/errors.c"
#include "core/print.c"
#include "core/overlap.c"
#include "core/checks.c"
#include "core/buffers.c"
#include "core/memory.c"
#include "core/cache.c"

#include "solver/shape.h"
#include "solver/columns.c"
#include "solver/consistency.c"
#include "solver/slices.c"
#include "solver/plan.c"
#include "solver/descent.c"
#include "solver/interface.c"

#ifdef SYSTEM_HAS_ONE_THREAD
#include "core/no_pool.c"
#else
#include "core/pool.c"
#endif

#include "core/parallel.c"
#include "core/layout.c"
#include "core/profile.c"
#include "core/cpu.c"
#include "core/variants.c"
#include "core/fork.c"

const fl_cuda_hooks_t *fl_core_cuda_hooks;
