/* Calling generated functions from Python, for extensions and for the JIT alike. A function's metadata says how to
 * read each argument, so there is no code for any one function. Each file uses only those above it. */

#include "core/shared.h"
#include "python/api.h"
#include "python/api.c"
#include "python/dlpack.h"
#include "python/function.h"
#include "python/raise.c"
#include "python/scalars.c"
#include "python/arrays.c"
#include "python/device_arrays.c"
#include "python/results.c"
#include "python/call.c"
#include "python/iterator.c"
#include "python/module.c"
#include "python/layout.c"
