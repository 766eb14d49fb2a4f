/* Arrays as buffer arguments: what all protocols share, and the buffer protocol. */

/* An array as its protocol describes it, with axes in NumPy's order. */
typedef struct {
    uint64_t address;
    int is_on_device, is_read_only;
    int32_t type;          /* 0 if there is no such fl_type_t */
    const char *type_text; /* the protocol's own words for it */
    int64_t axes;
    int has_strides; /* or else it is dense, with the last axis innermost */
    int64_t shape[FL_MAX_DIMENSIONS], byte_strides[FL_MAX_DIMENSIONS];
} array_t;

static int32_t make_type(int code, int64_t bytes) {
    return bytes >= 1 && bytes <= 8 ? code | (int32_t)bytes * 8 << 8 : 0;
}

/* To be called before the shape is read. */
static int check_axes(const slot_t *slot, int64_t axes) {
    if (axes == slot->argument->dimensions && axes <= FL_MAX_DIMENSIONS) return 1;
    return raise_argument(slot, NULL, FL_ERROR_BAD_DIMENSIONS,
                          "requires a buffer of exactly %d dimensions, but the buffer passed in has %lld dimensions",
                          (int)slot->argument->dimensions, (long long)axes);
}

static int fits_int32(int64_t value) {
    return value >= -INT32_MAX && value <= INT32_MAX;
}

static int convert_shape(slot_t *slot, const array_t *array, int *is_empty) {
    const int shift = __builtin_ctz((unsigned)type_bytes(array->type));
    int64_t dense_stride = 1;
    for (int d = 0; d < array->axes; d++) {
        const int64_t axis = array->axes - 1 - d, extent = array->shape[axis];
        const int64_t stride = array->has_strides ? array->byte_strides[axis] >> shift : dense_stride;
        if (array->has_strides && extent > 1 && stride * (1 << shift) != array->byte_strides[axis]) {
            return raise_argument(slot, NULL, FL_ERROR_UNALIGNED,
                                  "has a stride that is not a whole number of elements");
        }
        if (!fits_int32(extent) || (extent > 1 && !fits_int32(stride))) {
            return raise_argument(slot, NULL, FL_ERROR_EXTENTS_TOO_LARGE, "spans more than 2^31 - 1 elements");
        }
        slot->dim[d] = (fl_dimension_t){0, (int32_t)extent, fits_int32(stride) ? (int32_t)stride : 0, 0};
        if (extent > 1 && !array->has_strides) dense_stride *= extent;
        *is_empty |= extent == 0;
    }
    return 1;
}

static int pass_array(slot_t *slot, const array_t *array) {
    /* Stands in for the memory of an empty array, whose null address would ask for bounds. */
    static uint8_t nothing[CACHE_LINE] CACHE_ALIGNED;

    if (array->type != slot->argument->type && !(array->type && slot->argument->flags & CHECKS_ITS_OWN_TYPE)) {
        const char *name = fl_core_type_name(array->type);
        return raise_argument(slot, NULL, FL_ERROR_BAD_TYPE, "has type %s but type of the buffer passed in is %s",
                              fl_core_type_name(slot->argument->type),
                              strcmp(name, "unknown") ? name : array->type_text);
    }
    if (array->is_read_only && is_written(slot->argument)) {
        return raise_argument(slot, NULL, FL_ERROR_GENERIC, "is read-only. Pass an array that can be written.");
    }
    int is_empty = 0;
    if (!convert_shape(slot, array, &is_empty)) return 0;
    if (!array->address && !is_empty) return raise_argument(slot, NULL, FL_ERROR_HOST_IS_NULL, "has no memory");

    fl_buffer_t *buffer = slot->passed = &slot->buffer;
    *buffer = (fl_buffer_t){.dimensions = (int32_t)array->axes, .dim = slot->dim};
    set_type(buffer, array->type);
    if (!array->address || !array->is_on_device) {
        buffer->host = array->address ? (uint8_t *)(uintptr_t)array->address : nothing;
        if (slot->argument->role != FL_ROLE_OUTPUT) buffer->flags = FL_HOST_DIRTY;
    } else if (fl_core_cuda_hooks) {
        fl_core_cuda_hooks->attach(buffer, (void *)(uintptr_t)array->address);
    } else {
        buffer->device = array->address; /* which the function will refuse, by name */
    }
    return 1;
}

/* The type of a format of the struct module. */
static int32_t type_of_format(const char *format, Py_ssize_t bytes) {
    if (*format == '@' || *format == '=' || *format == '<') format++;
    if (!format[0] || format[1]) return 0;
    switch (*format) {
    case '?': return FL_BOOL;
    case 'b':
    case 'h':
    case 'i':
    case 'l':
    case 'q':
    case 'n': return make_type(FL_CODE_INT, bytes);
    case 'B':
    case 'H':
    case 'I':
    case 'L':
    case 'Q':
    case 'N': return make_type(FL_CODE_UINT, bytes);
    case 'e':
    case 'f':
    case 'd': return make_type(FL_CODE_FLOAT, bytes);
    default: return 0;
    }
}

static int read_buffer_protocol(slot_t *slot) {
    const Py_buffer *view = &slot->view;
    if (!check_axes(slot, view->ndim)) return 0;
    array_t array;
    array.address = (uintptr_t)view->buf;
    array.is_on_device = 0;
    array.is_read_only = view->readonly;
    array.type_text = view->format ? view->format : "B";
    array.type = type_of_format(array.type_text, view->itemsize);
    array.axes = view->ndim;
    array.has_strides = view->strides != NULL;
    for (int axis = 0; axis < view->ndim; axis++) {
        array.shape[axis] = view->shape[axis];
        if (view->strides) array.byte_strides[axis] = view->strides[axis];
    }
    return pass_array(slot, &array);
}

/* A Buffer, Forgeline's or Halide's, has a descriptor of its own, with mins, dirty flags and a device side. */
static int read_descriptor(slot_t *slot, PyObject *method) {
    uint64_t address;
    if (!take_unsigned(take_and_call(method), &address)) return raise_unreadable(slot);
    slot->passed = (void *)(uintptr_t)address;
    return 1;
}
