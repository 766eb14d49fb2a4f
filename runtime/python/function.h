/* A function as Python sees it, and one call of it. Functions that return int give 0 with an exception set. */
#ifndef FL_PYTHON_FUNCTION_H
#define FL_PYTHON_FUNCTION_H

enum {
    /* Raise the function's own error type where Python would raise TypeError or OverflowError. */
    ONE_ERROR_TYPE = 1,
    /* Leave a Buffer that the GPU wrote dirty there, without waiting for it. */
    LEAVE_ON_DEVICE = 2
};

/* Among the flags of an argument of the runtime's own functions. */
enum { CHECKS_ITS_OWN_TYPE = 1 << 30 };

typedef struct {
    PyMethodDef definition;
    int (*call)(void **argv);
    int (*step)(void *state, int capacity, void **items); /* of a stream */
    const fl_metadata_t *metadata;
    PyObject *error_type;
    PyObject *code_owner; /* keeps the machine code loaded; may be NULL */
    int options;
} function_t;

/* What one argument needs for the length of a call. */
typedef struct {
    const function_t *function;
    const fl_argument_t *argument;
    PyObject *value;
    void *stream;
    void *passed;      /* the entry of argv */
    PyObject *capsule; /* NULL, or keeps a DLPack tensor alive */
    Py_buffer view;    /* held if view.obj is not NULL */
    uint64_t producer; /* 0, or the stream on which a device array is being written */
    fl_scalar_t scalar;
    fl_buffer_t buffer;
    fl_dimension_t dim[FL_MAX_DIMENSIONS];
} slot_t;

static struct {
    PyObject *descriptor, *cuda_array, *dlpack, *dlpack_device;
} names;

#endif
