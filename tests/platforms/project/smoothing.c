/* Check the box filter against a plain loop, and print the stamp and the target of the variant that ran. */
#include <stdio.h>

#include "forgeline_runtime.h"
#include "smooth.h"

enum { WIDTH = 131, HEIGHT = 43 };

static uint16_t image[HEIGHT][WIDTH], result[HEIGHT][WIDTH];

static int clamp(int value, int size) {
    return value < 0 ? 0 : value < size ? value : size - 1;
}

static uint32_t mean_around(int x, int y) {
    uint32_t sum = 0;
    for (int i = 0; i < 9; i++) sum += image[clamp(y + i / 3 - 1, HEIGHT)][clamp(x + i % 3 - 1, WIDTH)];
    return sum / 9;
}

int main(void) {
    int32_t stamp = -1;
    for (uint32_t i = 0; i < WIDTH * HEIGHT; i++) image[i / WIDTH][i % WIDTH] = (uint16_t)(i * 2654435761u >> 13);
    fl_buffer_t *input = fl_buffer_wrap_2d(image, FL_UINT16, WIDTH, HEIGHT);
    fl_buffer_t *output = fl_buffer_wrap_2d(result, FL_UINT16, WIDTH, HEIGHT);
    fl_buffer_t *stamped = fl_buffer_wrap(&stamp, FL_INT32, 0, NULL);
    fl_set_num_threads(3);
    if (smooth(input, output, stamped)) return 1;
    for (int i = 0; i < WIDTH * HEIGHT; i++) {
        if (result[i / WIDTH][i % WIDTH] != mean_around(i % WIDTH, i / WIDTH)) return 2;
    }
    if (smooth(input, stamped, stamped) != FL_ERROR_BAD_TYPE) return 3;
    printf("%d %s\n", (int)stamp, smooth_variant());
    return 0;
}
