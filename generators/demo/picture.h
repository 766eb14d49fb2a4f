/* Just enough image input and output for the demo, in portable C. */
#ifndef DEMO_PICTURE_H
#define DEMO_PICTURE_H

#include <stdbool.h>
#include <stdint.h>

/* Three planes of 8-bit pixels: red, green and blue. Without `pixels`, it stands for a failure. */
typedef struct {
    int32_t width, height;
    uint8_t *pixels;
} picture_t;

picture_t picture_allocate(int32_t width, int32_t height);
void picture_free(picture_t picture);

/* Reads binary PPM with 8 bits a channel and no comments. */
picture_t picture_read_ppm(const char *path);

/* Writes pictures of one size side by side, as a PNG without compression. */
bool picture_write_png(const char *path, const picture_t *panels, int count);

#endif
