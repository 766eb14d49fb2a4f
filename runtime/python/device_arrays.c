/* The protocols of arrays that may be on a GPU, __cuda_array_interface__ and DLPack, and the streams that go with them.
 */

enum { LEGACY_DEFAULT_STREAM = 1 }; /* both protocols forbid 0 */

static unsigned long long stream_number(const slot_t *slot) {
    return slot->stream ? (uintptr_t)slot->stream : LEGACY_DEFAULT_STREAM;
}

/* The type of a NumPy type string, such as "<f4". */
static int32_t type_of_typestr(const char *text, int32_t expected) {
    if (strlen(text) != 3 || (text[0] == '>' && text[2] != '1')) return 0;
    const int bytes = text[2] - '0';
    switch (text[1]) {
    case 'b': return FL_BOOL;
    case 'i': return make_type(FL_CODE_INT, bytes);
    case 'u': return make_type(FL_CODE_UINT, bytes);
    case 'f': return make_type(FL_CODE_FLOAT, bytes);
    case 'V': return bytes == 2 && expected == FL_BFLOAT16 ? FL_BFLOAT16 : 0; /* the strings have no bfloat16 */
    default: return 0;
    }
}

static int read_integers(PyObject *sequence, int64_t count, int64_t *values) {
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!take_integer(py.PySequence_GetItem(sequence, i), &values[i])) return 0;
    }
    return 1;
}

/* A borrowed reference, or NULL if the key is absent or its value is None. */
static PyObject *entry_of(PyObject *interface, const char *key) {
    PyObject *value = py.PyDict_GetItemString(interface, key);
    return value == py.None ? NULL : value;
}

static int read_cuda_array(slot_t *slot, PyObject *interface) {
    PyObject *shape = entry_of(interface, "shape"), *strides = entry_of(interface, "strides");
    PyObject *typestr = entry_of(interface, "typestr"), *data = entry_of(interface, "data");
    PyObject *stream = entry_of(interface, "stream");
    if (!shape || !typestr || !data || entry_of(interface, "mask")) {
        return raise_argument(slot, NULL, FL_ERROR_BAD_TYPE,
                              "needs a __cuda_array_interface__ with a shape, a typestr and data, and no mask");
    }
    array_t array;
    array.is_on_device = 1;
    array.has_strides = strides != NULL;
    array.axes = py.PySequence_Size(shape);
    if (array.axes < 0) return raise_unreadable(slot);
    if (!check_axes(slot, array.axes)) return 0;

    int64_t is_read_only;
    py.Py_IncRef(stream);
    const int is_readable = (!stream || take_unsigned(stream, &slot->producer)) &&
                            (array.type_text = py.PyUnicode_AsUTF8AndSize(typestr, NULL)) != NULL &&
                            read_integers(shape, array.axes, array.shape) &&
                            (!strides || read_integers(strides, array.axes, array.byte_strides)) &&
                            take_unsigned(py.PySequence_GetItem(data, 0), &array.address) &&
                            take_integer(py.PySequence_GetItem(data, 1), &is_read_only);
    if (!is_readable) return raise_unreadable(slot);
    if (slot->producer == stream_number(slot)) slot->producer = 0;
    array.is_read_only = is_read_only != 0;
    array.type = type_of_typestr(array.type_text, slot->argument->type);
    return pass_array(slot, &array);
}

static int32_t type_of_dlpack(const dlpack_tensor_t *tensor) {
    if (tensor->lanes != 1 || tensor->bits % 8) return 0; /* Narrower elements are packed. */
    if (tensor->code == DLPACK_BOOL) return tensor->bits == 8 ? FL_BOOL : 0;
    return tensor->code <= FL_CODE_BFLOAT ? make_type(tensor->code, tensor->bits / 8) : 0;
}

static int read_dlpack_tensor(slot_t *slot, const dlpack_tensor_t *tensor, int is_on_device, int is_read_only) {
    if (!check_axes(slot, tensor->axes)) return 0;
    array_t array;
    array.address = tensor->data ? (uintptr_t)tensor->data + tensor->byte_offset : 0;
    array.is_on_device = is_on_device;
    array.is_read_only = is_read_only;
    array.type = type_of_dlpack(tensor);
    array.type_text = "one that Forgeline does not have";
    array.axes = tensor->axes;
    array.has_strides = tensor->strides != NULL;
    for (int axis = 0; axis < tensor->axes; axis++) {
        array.shape[axis] = tensor->shape[axis];
        if (tensor->strides && __builtin_mul_overflow(tensor->strides[axis], (int64_t)(tensor->bits / 8),
                                                      &array.byte_strides[axis])) {
            array.byte_strides[axis] = INT64_MIN; /* which is refused, unless the axis has one element */
        }
    }
    return pass_array(slot, &array);
}

/* A producer may answer with another version than was asked for, and with a copy of its array. */
static int read_versioned_dlpack(slot_t *slot, const dlpack_versioned_t *managed, int is_on_device) {
    if (managed->major != DLPACK_MAJOR) {
        return raise_argument(slot, NULL, FL_ERROR_BAD_TYPE, "is in version %u of DLPack, and only %d can be read",
                              (unsigned)managed->major, (int)DLPACK_MAJOR);
    }
    if (managed->flags & DLPACK_COPIED && is_written(slot->argument)) {
        return raise_argument(slot, NULL, FL_ERROR_GENERIC,
                              "gives only a copy through DLPack, so the result would be lost. Pass another array.");
    }
    return read_dlpack_tensor(slot, &managed->tensor, is_on_device, (managed->flags & DLPACK_READ_ONLY) != 0);
}

/* Takes over the reference to `keywords`. */
static PyObject *call_with_keywords(PyObject *method, PyObject *keywords) {
    PyObject *nothing = keywords ? py.PyTuple_New(0) : NULL;
    PyObject *result = nothing ? py.PyObject_Call(method, nothing, keywords) : NULL;
    py.Py_DecRef(nothing);
    py.Py_DecRef(keywords);
    return result;
}

/* Given our stream, the producer makes it wait for the tensor. */
static PyObject *request_capsule(const slot_t *slot, PyObject *method, int is_on_device) {
    PyObject *stream = is_on_device ? py.Py_BuildValue("K", stream_number(slot)) : py.Py_BuildValue("");
    if (!stream) return NULL;
    PyObject *capsule =
        call_with_keywords(method, py.Py_BuildValue("{sOs(ii)}", "stream", stream, "max_version", DLPACK_MAJOR, 0));
    if (!capsule && py.PyErr_ExceptionMatches(py.TypeError)) { /* a producer from before DLPack 1.0 */
        py.PyErr_Clear();
        capsule = call_with_keywords(method, py.Py_BuildValue("{sO}", "stream", stream));
    }
    py.Py_DecRef(stream);
    return capsule;
}

/* The capsule is only borrowed from: it frees the tensor itself, when it is dropped after the call. */
static int read_dlpack(slot_t *slot, PyObject *method) {
    PyObject *device = take_and_call(py.PyObject_GetAttr(slot->value, names.dlpack_device));
    int64_t kind;
    const int is_known = device && read_integers(device, 1, &kind);
    py.Py_DecRef(device);
    if (!is_known) return raise_unreadable(slot);
    const int is_on_device = kind == DLPACK_CUDA || kind == DLPACK_MANAGED;
    if (!is_on_device && kind != DLPACK_CPU && kind != DLPACK_PINNED) {
        return raise_argument(slot, NULL, FL_ERROR_INCOMPATIBLE_DEVICE,
                              "is on a device that is neither a CPU nor CUDA");
    }
    slot->capsule = request_capsule(slot, method, is_on_device);
    if (slot->capsule && py.PyCapsule_IsValid(slot->capsule, "dltensor_versioned")) {
        return read_versioned_dlpack(slot, py.PyCapsule_GetPointer(slot->capsule, "dltensor_versioned"), is_on_device);
    }
    const dlpack_tensor_t *tensor = slot->capsule ? py.PyCapsule_GetPointer(slot->capsule, "dltensor") : NULL;
    return tensor ? read_dlpack_tensor(slot, tensor, is_on_device, 0) : raise_unreadable(slot);
}

/* A stream is a number, or an object of PyTorch (cuda_stream), of CuPy (ptr) or with the __cuda_stream__ protocol. */
static PyObject *stream_handle(PyObject *stream) {
    static const char *const HANDLE_ATTRIBUTES[] = {"cuda_stream", "ptr"};
    if (py.PyNumber_Check(stream)) return py.Py_BuildValue("O", stream);
    for (size_t i = 0; i < COUNT_OF(HANDLE_ATTRIBUTES); i++) {
        PyObject *handle = py.PyObject_GetAttrString(stream, HANDLE_ATTRIBUTES[i]);
        if (handle) return handle;
        py.PyErr_Clear();
    }
    PyObject *version_and_handle = take_and_call(py.PyObject_GetAttrString(stream, "__cuda_stream__"));
    PyObject *handle = version_and_handle ? py.PySequence_GetItem(version_and_handle, 1) : NULL;
    py.Py_DecRef(version_and_handle);
    return handle;
}

static int read_stream(const function_t *function, PyObject *value, void **stream) {
    uint64_t handle;
    if (!take_unsigned(stream_handle(value), &handle)) {
        py.PyErr_Clear();
        return raise_binding(function, "stream= needs a CUDA stream or its handle, not %R.", value);
    }
    *stream = (void *)(uintptr_t)handle;
    return 1;
}

/* PyTorch's Tensor class, as a borrowed reference, if this process has imported it. */
static PyObject *torch_tensor_class(void) {
    static PyObject *found;
    if (found) return found;
    PyObject *modules = py.PySys_GetObject("modules");
    PyObject *torch = modules ? py.PyDict_GetItemString(modules, "torch") : NULL;
    if (torch && !(found = py.PyObject_GetAttrString(torch, "Tensor"))) py.PyErr_Clear();
    return found;
}

/* Whether this is a tensor of PyTorch whose attribute of that name is true. */
static int is_tensor_that(PyObject *value, const char *attribute) {
    PyObject *tensor_class = torch_tensor_class();
    PyObject *flag = tensor_class && py.PyObject_IsInstance(value, tensor_class) > 0
                         ? py.PyObject_GetAttrString(value, attribute)
                         : NULL;
    const int is_true = flag && py.PyObject_IsTrue(flag) > 0;
    py.Py_DecRef(flag);
    py.PyErr_Clear();
    return is_true;
}

/* The current stream of the tensor's GPU. PyTorch's private function is many times quicker than its public one. */
static int read_torch_stream(const slot_t *slot, void **stream) {
    PyObject *torch = py.PyImport_ImportModule("torch");
    PyObject *device = torch ? take_and_call(py.PyObject_GetAttrString(slot->value, "get_device")) : NULL;
    PyObject *current = NULL;
    static const char *const WAYS[][2] = {{"_C", "_cuda_getCurrentRawStream"}, {"cuda", "current_stream"}};
    for (size_t i = 0; device && !current && i < COUNT_OF(WAYS); i++) {
        py.PyErr_Clear();
        PyObject *module = py.PyObject_GetAttrString(torch, WAYS[i][0]);
        PyObject *function = module ? py.PyObject_GetAttrString(module, WAYS[i][1]) : NULL;
        current = function ? py.PyObject_CallFunction(function, "O", device) : NULL;
        py.Py_DecRef(function);
        py.Py_DecRef(module);
    }
    const int is_read = current ? read_stream(slot->function, current, stream) : raise_unreadable(slot);
    py.Py_DecRef(current);
    py.Py_DecRef(device);
    py.Py_DecRef(torch);
    return is_read;
}
