/* The entry points of the glue: to make a function, for the JIT, and to make the module of an extension. */

/* As forgeline/abi/python.py declares it. */
struct fl_py_export {
    const char *name;
    int (*call)(void **argv);
    const fl_metadata_t *(*metadata)(void);
    const char *documentation;
    int (*step)(void *state, int capacity, void **items);
};

int fl_py_start(void);
void *fl_py_create_function(const struct fl_py_export *exported, void *error_type, void *code_owner, int options);
void *fl_py_check_function(void *error_type, int options);
void *fl_py_create_module(const char *name, const struct fl_py_export *exports);
void *fl_py_run(void *module, const char *source, void (*const *functions)(void), int count);

/* The profile is reported at exit, after the interpreter has gone. */
static void print_to_python(const char *text) {
    if (!py.Py_IsInitialized()) {
        fputs(text, stdout);
        return;
    }
    const int gil = py.PyGILState_Ensure();
    PyObject *file = py.PySys_GetObject("stdout");
    if (file && file != py.None) {
        PyObject *string = py.PyUnicode_FromFormat("%s", text);
        if (!string || py.PyFile_WriteObject(string, file, PRINT_AS_STR) != 0) py.PyErr_WriteUnraisable(NULL);
        py.Py_DecRef(string);
    }
    py.PyGILState_Release(gil);
}

int fl_py_start(void) {
    if (names.dlpack_device) return 1;
    if (!load_python()) return 0;
    fl_set_error_handler(note_error);
    fl_set_print_handler(print_to_python);
    return (names.descriptor = py.PyUnicode_InternFromString("_get_raw_halide_buffer_t")) &&
           (names.cuda_array = py.PyUnicode_InternFromString("__cuda_array_interface__")) &&
           (names.dlpack = py.PyUnicode_InternFromString("__dlpack__")) &&
           (names.dlpack_device = py.PyUnicode_InternFromString("__dlpack_device__"));
}

static void destroy_function(PyObject *capsule) {
    function_t *function = py.PyCapsule_GetPointer(capsule, NULL);
    py.Py_DecRef(function->error_type);
    py.Py_DecRef(function->code_owner);
    free(function);
}

void *fl_py_create_function(const struct fl_py_export *exported, void *error_type, void *code_owner, int options) {
    if (!fl_py_start()) return NULL;
    function_t *function = malloc(sizeof *function);
    if (!function) return py.PyErr_NoMemory();
    const fl_metadata_t *metadata = exported->metadata();
    const PyMethodDef definition = {metadata->name, exported->step ? start_stream : call_function,
                                    METH_FASTCALL_WITH_KEYWORDS, exported->documentation};
    *function = (function_t){definition, exported->call, exported->step, metadata, error_type, code_owner, options};
    PyObject *capsule = py.PyCapsule_New(function, NULL, destroy_function);
    if (!capsule) {
        free(function);
        return NULL;
    }
    py.Py_IncRef(function->error_type);
    py.Py_IncRef(function->code_owner);
    PyObject *callable = py.PyCFunction_NewEx(&function->definition, capsule, NULL);
    py.Py_DecRef(capsule);
    return callable;
}

/* Halide's extensions raise ValueError for a bad buffer and RuntimeError for the rest. This is both. */
static PyObject *create_error_type(const char *module_name) {
    PyObject *name = py.PyUnicode_FromFormat("%s.Error", module_name);
    PyObject *bases = name ? py.Py_BuildValue("(OO)", py.RuntimeError, py.ValueError) : NULL;
    PyObject *type = bases ? py.PyErr_NewException(py.PyUnicode_AsUTF8AndSize(name, NULL), bases, NULL) : NULL;
    py.Py_DecRef(bases);
    py.Py_DecRef(name);
    return type;
}

static int cuda_check(void **argv) {
    (void)argv;
    return fl_core_cuda_hooks ? fl_core_cuda_hooks->check() : FL_OK;
}

static const fl_metadata_t *cuda_check_metadata(void) {
    static const fl_metadata_t METADATA = {FL_METADATA_VERSION, 0, NULL, "cuda_check", "", NULL};
    return &METADATA;
}

static const struct fl_py_export OWN_EXPORTS[] = {
    {"cuda_check", cuda_check, cuda_check_metadata,
     "cuda_check(*, stream=None)\n--\n\nWait for the stream, and raise if a kernel found a fault.", NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

void *fl_py_check_function(void *error_type, int options) {
    return fl_py_create_function(&OWN_EXPORTS[0], error_type, NULL, options);
}

static int add_functions(PyObject *module, PyObject *error_type, const struct fl_py_export *exports) {
    int status = 0;
    for (const struct fl_py_export *exported = exports; exported->name && status == 0; exported++) {
        PyObject *function = fl_py_create_function(exported, error_type, NULL, 0);
        status = py.PyModule_AddObjectRef(module, exported->name, function);
        py.Py_DecRef(function);
    }
    return status == 0;
}

/* `exports` ends with an entry that has no name. */
void *fl_py_create_module(const char *name, const struct fl_py_export *exports) {
    if (!fl_py_start()) return NULL;
    PyModuleDef *definition = malloc(sizeof *definition); /* the interpreter keeps it for good */
    if (!definition) return py.PyErr_NoMemory();
    *definition = (PyModuleDef){.head = {1, NULL}, .name = name, .state_bytes = -1};
    PyObject *module = py.PyModule_Create2(definition, STABLE_ABI_VERSION);
    PyObject *error_type = module ? create_error_type(name) : NULL;
    const int is_complete = error_type && py.PyModule_AddObjectRef(module, "Error", error_type) == 0 &&
                            add_functions(module, error_type, OWN_EXPORTS) &&
                            add_functions(module, error_type, exports);
    py.Py_DecRef(error_type);
    if (is_complete) return module;
    py.Py_DecRef(module);
    return NULL;
}

/* Run Python that adds to a module. Its globals are `module`, and the `addresses` of the functions. Takes over the
 * reference to the module, which may be NULL after a failure, and returns it or NULL. */
void *fl_py_run(void *module, const char *source, void (*const *functions)(void), int count) {
    PyObject *addresses = module ? py.PyTuple_New(count) : NULL;
    for (int i = 0; i < count && addresses; i++) {
        py.PyTuple_SetItem(addresses, i, py.PyLong_FromUnsignedLongLong((uintptr_t)functions[i]));
    }
    PyObject *builtins = addresses && !py.PyErr_Occurred() ? py.PyImport_ImportModule("builtins") : NULL;
    PyObject *exec = builtins ? py.PyObject_GetAttrString(builtins, "exec") : NULL;
    PyObject *name = exec ? py.PyObject_GetAttrString(module, "__name__") : NULL;
    PyObject *result = name ? py.PyObject_CallFunction(exec, "s{sOsOsO}", source, "__name__", name, "module", module,
                                                       "addresses", addresses)
                            : NULL;
    PyObject *const held[] = {addresses, builtins, exec, name, result ? result : module};
    for (size_t i = 0; i < COUNT_OF(held); i++) py.Py_DecRef(held[i]);
    return result ? module : NULL;
}
