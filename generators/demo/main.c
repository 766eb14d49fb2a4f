/* Writes a photograph beside its blurred, sharpened and equalised forms. The same source serves every platform. */
#include <stdio.h>
#include <stdlib.h>

#include "forgeline_runtime.h"
#include "generators/blur/blur_rgb8.h"
#include "generators/enhance/equalize.h"
#include "generators/enhance/unsharp.h"
#include "picture.h"

enum { ORIGINAL, BLURRED, SHARPENED, EQUALIZED, PANELS };

/* The runtime's error handler prints the reason for a failure. */
static bool filter(const picture_t *panels) {
    fl_buffer_t *buffers[PANELS];
    for (int index = 0; index < PANELS; index++) {
        buffers[index] = fl_buffer_wrap_3d(panels[index].pixels, FL_UINT8, panels->width, panels->height, 3);
    }
    bool succeeded = blur_rgb8(buffers[ORIGINAL], buffers[BLURRED]) == FL_OK &&
                     unsharp(buffers[ORIGINAL], 2.0f, buffers[SHARPENED]) == FL_OK &&
                     equalize(buffers[ORIGINAL], buffers[EQUALIZED]) == FL_OK;
    for (int index = 0; index < PANELS; index++) {
        succeeded = succeeded && fl_buffer_copy_to_host(buffers[index]) == FL_OK; /* Does nothing without CUDA. */
        fl_buffer_free(buffers[index]);
    }
    return succeeded;
}

static bool run(picture_t *panels, const char *input_path, const char *output_path) {
    panels[ORIGINAL] = picture_read_ppm(input_path);
    if (!panels[ORIGINAL].pixels) {
        fprintf(stderr, "cannot read %s as a binary PPM picture with 8 bits a channel\n", input_path);
        return false;
    }
    for (int index = BLURRED; index < PANELS; index++) {
        panels[index] = picture_allocate(panels->width, panels->height);
        if (!panels[index].pixels) {
            fprintf(stderr, "out of memory\n");
            return false;
        }
    }
    if (!filter(panels)) {
        return false;
    }
    if (!picture_write_png(output_path, panels, PANELS)) {
        fprintf(stderr, "cannot write %s\n", output_path);
        return false;
    }
    printf("Wrote %s: the original, blurred, sharpened and equalised\n", output_path);
    return true;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s INPUT.ppm OUTPUT.png\n", argv[0]);
        return EXIT_FAILURE;
    }
    picture_t panels[PANELS] = {{0, 0, NULL}};
    bool succeeded = run(panels, argv[1], argv[2]);
    for (int index = 0; index < PANELS; index++) {
        picture_free(panels[index]);
    }
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
