/* operations IN OUT: apply every operation to the operands of each type in turn. */
#include <stdio.h>

#include "all_bfloat16.h"
#include "all_bool.h"
#include "all_float16.h"
#include "all_float32.h"
#include "all_float64.h"
#include "all_int16.h"
#include "all_int32.h"
#include "all_int64.h"
#include "all_int8.h"
#include "all_uint16.h"
#include "all_uint32.h"
#include "all_uint64.h"
#include "all_uint8.h"
#include "forgeline_runtime.h"

enum { COUNT = 256 };

static int (*const FUNCTIONS[])(fl_buffer_t *, fl_buffer_t *) = {
    all_bool,   all_int8,   all_int16,   all_int32,    all_int64,   all_uint8,   all_uint16,
    all_uint32, all_uint64, all_float16, all_bfloat16, all_float32, all_float64,
};

int main(int argc, char **argv) {
    static uint64_t values[3][COUNT];
    if (argc != 3) return 1;
    FILE *in = fopen(argv[1], "rb"), *out = fopen(argv[2], "wb");
    if (!in || !out) return 1;
    for (size_t i = 0; i < sizeof FUNCTIONS / sizeof *FUNCTIONS; i++) {
        fl_buffer_t *operands = fl_buffer_wrap_2d(values, FL_UINT64, COUNT, 3);
        fl_buffer_t *results = fl_buffer_wrap_2d(NULL, FL_UINT64, COUNT, 1);
        if (fread(values, sizeof values, 1, in) != 1) return 1;
        /* The first call asks how many rows there are. */
        if (FUNCTIONS[i](operands, results) || fl_buffer_allocate(results)) return 1;
        if (FUNCTIONS[i](operands, results)) return 1;
        fwrite(results->host, sizeof *values, (size_t)results->dim[1].extent, out);
        fl_buffer_free(operands);
        fl_buffer_free(results);
    }
    return fclose(out);
}
