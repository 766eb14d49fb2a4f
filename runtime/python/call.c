/* One call: bind the arguments, read them, run without the GIL, and let go of everything. */

enum { SLOTS_ON_STACK = 12 };

/* Looking for an attribute that is not there costs more than all the rest of reading a NumPy array, so remember the
 * last type that had the buffer protocol and no descriptor. */
static PyObject *plain_array_type;
static char no_stream_given;

static int read_other_array(slot_t *slot) {
    /* PyTorch lends no tensor that requires a gradient, such as a weight. Reading one does no harm. */
    const int needs_detaching = !is_written(slot->argument) && is_tensor_that(slot->value, "requires_grad");
    PyObject *detached = needs_detaching ? take_and_call(py.PyObject_GetAttrString(slot->value, "detach")) : NULL;
    if (needs_detaching && !detached) return raise_unreadable(slot);
    PyObject *value = detached ? detached : slot->value;
    PyObject *interface = optional_attribute(value, names.cuda_array);
    PyObject *dlpack = interface || py.PyErr_Occurred() ? NULL : optional_attribute(value, names.dlpack);
    int is_read;
    if (interface || dlpack) {
        is_read = interface ? read_cuda_array(slot, interface) : read_dlpack(slot, dlpack);
    } else if (py.PyErr_Occurred()) {
        is_read = raise_unreadable(slot);
    } else {
        is_read =
            raise_argument(slot, py.TypeError, FL_ERROR_BAD_TYPE, "needs an array, and %R is not an instance of one",
                           slot->value == py.None ? py.None : slot->value->type);
    }
    py.Py_DecRef(interface);
    py.Py_DecRef(dlpack);
    py.Py_DecRef(detached);
    return is_read;
}

static int read_array(slot_t *slot) {
    PyObject *value = slot->value;
    if (value->type != plain_array_type) {
        PyObject *method = optional_attribute(value, names.descriptor);
        if (method) return read_descriptor(slot, method);
        if (py.PyErr_Occurred()) return raise_unreadable(slot);
        if (!py.PyObject_CheckBuffer(value)) return read_other_array(slot);
        PyObject *previous = plain_array_type;
        py.Py_IncRef(plain_array_type = value->type);
        py.Py_DecRef(previous);
    }
    if (py.PyObject_GetBuffer(value, &slot->view, PYBUF_RECORDS_RO) == 0) return read_buffer_protocol(slot);
    /* An array of JAX offers the buffer protocol even when it is on a GPU. */
    slot->view.obj = NULL;
    py.PyErr_Clear();
    return read_other_array(slot);
}

/* The stub calls an argument whose name is a keyword of Python `name_`. */
static int find_argument(const fl_metadata_t *metadata, const char *keyword) {
    int stand_in = -1;
    for (int i = 0; i < metadata->argument_count; i++) {
        const char *name = metadata->arguments[i].name;
        const size_t length = strlen(name);
        if (strncmp(keyword, name, length) != 0) continue;
        if (!keyword[length]) return i;
        if (strcmp(keyword + length, "_") == 0) stand_in = i;
    }
    return stand_in;
}

static int bind_keyword(const function_t *function, slot_t *slots, PyObject *name, PyObject *value, void **stream) {
    const char *keyword = py.PyUnicode_AsUTF8AndSize(name, NULL);
    if (!keyword) return 0;
    const int index = find_argument(function->metadata, keyword);
    if (index < 0 && strcmp(keyword, "stream") == 0) return value == py.None || read_stream(function, value, stream);
    if (index < 0) return raise_binding(function, "Unknown argument '%s' specified via keyword.", keyword);
    if (slots[index].value) return raise_binding(function, "Argument %s specified multiple times.", keyword);
    slots[index].value = value;
    return 1;
}

/* The default of a pipeline's parameter is only a suggestion to tools. */
static int may_be_left_out(const fl_metadata_t *metadata, Py_ssize_t index) {
    const int flags = metadata->arguments[index].flags;
    return flags & FL_ARGUMENT_IS_OPTIONAL || (metadata->results && flags & FL_ARGUMENT_HAS_DEFAULT);
}

static int bind_arguments(const function_t *function, slot_t *slots, PyObject *const *values, Py_ssize_t positional,
                          PyObject *keywords, void **stream) {
    const int count = function->metadata->argument_count;
    const int is_short = positional < count && !keywords && !may_be_left_out(function->metadata, positional);
    if (positional > count || (is_short && !function->metadata->results)) {
        return raise_binding(function, "Expected %s %d positional arguments, but saw %zd.",
                             positional > count ? "at most" : "exactly", count, positional);
    }
    for (int i = 0; i < positional; i++) slots[i].value = values[i];
    const Py_ssize_t keyword_count = keywords ? py.PyTuple_Size(keywords) : 0;
    for (Py_ssize_t i = 0; i < keyword_count; i++) {
        if (!bind_keyword(function, slots, py.PyTuple_GetItem(keywords, i), values[positional + i], stream)) return 0;
    }
    for (int i = 0; i < count; i++) {
        if (slots[i].value || may_be_left_out(function->metadata, i)) continue;
        return raise_binding(function, "Argument %s was not specified by either positional or keyword argument.",
                             slots[i].argument->name);
    }
    return 1;
}

/* Bring what the GPU wrote back to host arrays, and drop the device memory that they were lent. */
static int settle_host_arrays(const function_t *function, slot_t *slots, int status) {
    const int count = function->metadata->argument_count;
    int has_waited = 0;
    for (slot_t *slot = slots; slot < slots + count && !status; slot++) {
        fl_buffer_t *buffer = slot->passed;
        if (!is_written(slot->argument) || !buffer->host || !(buffer->flags & FL_DEVICE_DIRTY)) continue;
        if (buffer != &slot->buffer && function->options & LEAVE_ON_DEVICE) continue;
        status = fl_buffer_copy_to_host(buffer);
        has_waited = 1;
    }
    for (slot_t *slot = slots; slot < slots + count; slot++) {
        if (slot->passed != &slot->buffer || !slot->buffer.host || !slot->buffer.device) continue;
        /* A copy from pinned memory may still be reading the array. */
        if (!has_waited && !status) status = fl_buffer_device_sync(&slot->buffer);
        has_waited = 1;
        fl_buffer_device_free(&slot->buffer);
    }
    return status;
}

static int run_function(const function_t *function, slot_t *slots, void **argv, void *stream) {
    const fl_cuda_hooks_t *cuda = fl_core_cuda_hooks;
    if (!cuda) return function->call(argv);
    void *outer_stream = cuda->get_stream();
    cuda->set_stream(stream);
    int status = FL_OK;
    for (int i = 0; i < function->metadata->argument_count && !status; i++) {
        if (slots[i].producer) status = cuda->wait_for((void *)(uintptr_t)slots[i].producer);
    }
    status = settle_host_arrays(function, slots, status ? status : function->call(argv));
    cuda->set_stream(outer_stream);
    return status;
}

static int read_and_run(const function_t *function, slot_t *slots, void **argv, void *stream) {
    for (int i = 0; i < function->metadata->argument_count; i++) {
        slots[i].stream = stream;
        argv[i] = (void *)&slots[i].argument->default_value;
        if (!slots[i].value) continue;
        if (!(slots[i].argument->role == FL_ROLE_SCALAR ? read_scalar(&slots[i]) : read_array(&slots[i]))) return 0;
        argv[i] = slots[i].passed;
    }
    void *thread = py.PyEval_SaveThread();
    has_reported_error = 0;
    const int status = run_function(function, slots, argv, stream);
    py.PyEval_RestoreThread(thread);
    if (status == FL_OK) return 1;
    PyObject *message = has_reported_error
                            ? py.PyUnicode_FromFormat("%s", fl_last_error())
                            : py.PyUnicode_FromFormat("%s failed with code %d", function->metadata->name, status);
    return raise_message(function, NULL, status, message);
}

/* Without `stream=`, work on PyTorch's tensors goes to PyTorch's current stream, and other work to the NULL stream. */
static int choose_stream(const function_t *function, const slot_t *slots, void **stream) {
    if (*stream != &no_stream_given) return 1;
    *stream = NULL;
    for (int i = 0; i < function->metadata->argument_count && fl_core_cuda_hooks; i++) {
        PyObject *value = slots[i].value;
        if (slots[i].argument->role == FL_ROLE_SCALAR || value->type == plain_array_type) continue;
        if (is_tensor_that(value, "is_cuda")) return read_torch_stream(&slots[i], stream);
    }
    return 1;
}

/* Whether it succeeds or not, the slots must then be released. */
static int bind_and_run(const function_t *function, slot_t *slots, void **argv, PyObject *const *values,
                        Py_ssize_t positional, PyObject *keywords) {
    for (int i = 0; i < function->metadata->argument_count; i++) {
        slots[i].function = function;
        slots[i].argument = &function->metadata->arguments[i];
        slots[i].value = slots[i].capsule = slots[i].view.obj = NULL;
        slots[i].passed = NULL;
        slots[i].producer = 0;
    }
    void *stream = &no_stream_given;
    return bind_arguments(function, slots, values, positional, keywords, &stream) &&
           choose_stream(function, slots, &stream) && read_and_run(function, slots, argv, stream);
}

static void release_slots(const function_t *function, slot_t *slots) {
    for (int i = 0; i < function->metadata->argument_count; i++) {
        if (slots[i].view.obj) py.PyBuffer_Release(&slots[i].view);
        if (slots[i].capsule) py.Py_DecRef(slots[i].capsule);
    }
}

/* Each result has a slot too, after the arguments, for its scalar alone. */
static PyObject *call_function(PyObject *self, PyObject *const *values, Py_ssize_t positional, PyObject *keywords) {
    const function_t *function = py.PyCapsule_GetPointer(self, NULL);
    const fl_results_t *results = function->metadata->results;
    const int count = function->metadata->argument_count, total = count + (results ? results->count : 0);
    slot_t stack_slots[SLOTS_ON_STACK], *slots = stack_slots;
    void *stack_argv[SLOTS_ON_STACK], **argv = stack_argv;
    if (total > SLOTS_ON_STACK) {
        slots = malloc((size_t)total * (sizeof *slots + sizeof *argv));
        if (!slots) return py.PyErr_NoMemory();
        argv = (void **)(slots + total);
    }
    for (int i = count; i < total; i++) argv[i] = &slots[i].scalar;

    const int succeeded = bind_and_run(function, slots, argv, values, positional, keywords);
    release_slots(function, slots);
    PyObject *result = succeeded ? result_object(results, argv + count) : NULL;
    if (slots != stack_slots) free(slots);
    return result;
}
