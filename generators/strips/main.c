/* smooth_pgm INPUT OUTPUT: smooth a binary PGM file of any height, holding only a strip of it in memory. */

#include <stdio.h>
#include <string.h>

#include "forgeline_runtime.h"
#include "generators/strips/smooth_strips.h"

enum { STRIP_ROWS = 64, WIDEST = 1 << 20 };

static int fail(const char *subject, const char *problem) {
    fprintf(stderr, "%s: %s\n", subject, problem);
    return 1;
}

/* Returns NULL, or what went wrong. */
static const char *smooth(FILE *input, FILE *output, fl_buffer_t *incoming, fl_buffer_t *outgoing, int height) {
    const size_t width = (size_t)incoming->dim[0].extent;
    const char *problem = NULL;
    smooth_strips_state state;
    int status = smooth_strips_init(&state, incoming, outgoing, height) == FL_OK ? 1 : -1;
    for (int unread = height; status > 0 && !problem;) {
        const size_t rows = (size_t)(unread < STRIP_ROWS ? unread : STRIP_ROWS);
        int32_t ready = 0;
        unread -= (int)rows;
        if (fread(incoming->host, width, rows, input) != rows) problem = "the input ends early";
        if (!problem) status = smooth_strips_next(&state, &ready);
        if (fwrite(outgoing->host, width, (size_t)ready, output) != (size_t)ready) problem = "cannot write the output";
    }
    smooth_strips_finalize(&state);
    return status < 0 ? fl_last_error() : problem;
}

int main(int argc, char **argv) {
    if (argc != 3) return fail("usage", "smooth_pgm INPUT OUTPUT");
    if (strcmp(argv[1], argv[2]) == 0) return fail(argv[2], "is the input; name another file");
    FILE *input = fopen(argv[1], "rb");
    if (!input) return fail(argv[1], "cannot be read");
    int width, height, most;
    if (fscanf(input, "P5 %9d %9d %9d%*c", &width, &height, &most) != 3 || width < 1 || width > WIDEST || height < 1 ||
        most != 255) {
        return fail(argv[1], "is not a binary PGM file of 8-bit pixels");
    }
    FILE *output = fopen(argv[2], "wb");
    if (!output) return fail(argv[2], "cannot be written");
    fprintf(output, "P5\n%d %d\n255\n", width, height);

    fl_buffer_t *incoming = fl_buffer_wrap_2d(NULL, FL_UINT8, width, STRIP_ROWS);
    fl_buffer_t *outgoing = fl_buffer_wrap_2d(NULL, FL_UINT8, width, STRIP_ROWS);
    if (fl_buffer_allocate(incoming) != FL_OK || fl_buffer_allocate(outgoing) != FL_OK) return 1;
    const char *problem = smooth(input, output, incoming, outgoing, height);
    fl_buffer_free(incoming);
    fl_buffer_free(outgoing);
    fclose(input);
    if (fclose(output) != 0 && !problem) problem = "cannot write the output";
    return problem ? fail("smooth_pgm", problem) : 0;
}
