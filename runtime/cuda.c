/* Running kernels on a CUDA device, real or emulated. Each file uses only those above it. */

#include "core/shared.h"
#include "cuda/driver.h"
#include "cuda/loader.c"
#include "cuda/context.c"
#include "cuda/memory.c"
#include "cuda/modules.c"
#include "cuda/launch.c"
#include "cuda/copies.c"
#include "cuda/buffers.c"
#include "cuda/interface.c"
#include "cuda/calls.c"
#include "cuda/streams.c"
