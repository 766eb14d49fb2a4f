/* weigh_runs and weigh_lines of script_kernels.py, with the streams written out by hand. */

#include <stdint.h>
#include <stdlib.h>

int32_t weigh_runs(const uint8_t *data, int32_t size) {
    int32_t total = 0, start = 0;
    for (int32_t i = 1; i <= size; i++) {
        if (i == size || data[i] != data[start]) {
            total += data[start] ^ (i - start);
            start = i;
        }
    }
    return total;
}

static int32_t weigh_line(int32_t x, int32_t y, int32_t x1, int32_t y1) {
    const int32_t width = abs(x1 - x), height = abs(y1 - y), step_x = x < x1 ? 1 : -1, step_y = y < y1 ? 1 : -1;
    int32_t total = 0, error = width - height;
    for (;;) {
        total += (x ^ y) & 15;
        if (x == x1 && y == y1) return total;
        const int32_t doubled = 2 * error;
        if (doubled >= -height) {
            error -= height;
            x += step_x;
        }
        if (doubled <= width) {
            error += width;
            y += step_y;
        }
    }
}

int32_t weigh_lines(int32_t size) {
    int32_t total = 0;
    for (int32_t end = 0; end < size; end++) total += weigh_line(0, 0, size, end);
    return total;
}
