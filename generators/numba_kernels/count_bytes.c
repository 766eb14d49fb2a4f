/* Print how often each byte occurs in the standard input, counted by a numba-cuda kernel with no Python present. */

#include <stdio.h>

#include "generators/numba_kernels/kernels.h"

enum { BINS = 256, CHUNK_BYTES = 1 << 20 };

static uint8_t chunk[CHUNK_BYTES];
static uint32_t counts[BINS];

int main(void) {
    const fl_dim3_t grid = {128, 1, 1}, block = {256, 1, 1};
    fl_buffer_t *totals = fl_buffer_wrap_1d(counts, FL_UINT32, BINS);
    int status = FL_OK;
    size_t size;
    /* The totals stay on the GPU from one chunk to the next. */
    while (!status && (size = fread(chunk, 1, sizeof chunk, stdin)) > 0) {
        fl_buffer_t *bytes = fl_buffer_wrap_1d(chunk, FL_UINT8, (int32_t)size);
        status = histogram_launch(grid, block, 0, NULL, bytes, totals);
        if (!status) status = fl_buffer_device_sync(bytes);
        fl_buffer_free(bytes);
    }
    if (!status) status = fl_buffer_copy_to_host(totals);
    fl_buffer_free(totals);
    for (int value = 0; value < BINS && !status; value++) {
        if (counts[value]) printf("%d %lu\n", value, (unsigned long)counts[value]);
    }
    return status ? 1 : 0;
}
