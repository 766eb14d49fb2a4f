/* A CUDA device on the CPU, behind the same table of functions as the real driver, for testing without a GPU.
 *
 * It is stricter than a GPU wherever it can be: memory starts poisoned, copies are checked against allocations, and a
 * barrier that not every thread reaches is an error. Each file uses only those above it.
 */

#include "core/shared.h"
#include "cuda/driver.h"

/* As a float this is near the largest, and as a float16 a NaN, so reading it spoils a result visibly. */
enum { POISON = 0x7f };

#include "emulated/fibers.c"
#include "emulated/blocks.c"
#include "emulated/memory.c"
#include "emulated/copies.c"
#include "emulated/products.c"
#include "emulated/instructions.c"
#include "emulated/streams.c"
#include "emulated/driver.c"
