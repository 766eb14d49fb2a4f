/* Finding Python's functions in the running interpreter, and small helpers over them. */

static struct {
#define DECLARE_FUNCTION(result, name, parameters) result(*name) parameters;
#define DECLARE_EXCEPTION(name) PyObject *name;
    PYTHON_FUNCTIONS(DECLARE_FUNCTION)
    PYTHON_EXCEPTIONS(DECLARE_EXCEPTION)
    PyObject *None;
} py;

static void *python_symbol(const char *name) {
#ifdef _WIN32
    return system_symbol(system_library("python3.dll"), name);
#else
    return system_symbol(RTLD_DEFAULT, name);
#endif
}

/* Copy a function's address into a function pointer, which C has no cast for. */
static int find_python_function(void *place, const char *name) {
    void *address = python_symbol(name);
    memcpy(place, &address, sizeof address);
    return address != NULL;
}

/* Returns 0 in an interpreter that is too old, which then reports that the module could not be made, and with an
 * exception in a free-threaded one, whose objects are laid out differently. */
static int load_python(void) {
#define FIND_FUNCTION(result, name, parameters)                                                                        \
    if (!find_python_function(&py.name, #name)) return 0;
#define FIND_EXCEPTION(name) py.name = *(PyObject **)python_symbol("PyExc_" #name);
    PYTHON_FUNCTIONS(FIND_FUNCTION)
    PYTHON_EXCEPTIONS(FIND_EXCEPTION)
    py.None = python_symbol("_Py_NoneStruct");
    if (!python_symbol("_Py_DecRefShared")) return 1;
    PyObject *message = py.PyUnicode_FromFormat("Forgeline's compiled code needs a build of Python that has the GIL, "
                                                "and this one is free-threaded");
    py.PyErr_SetObject(py.ImportError, message);
    py.Py_DecRef(message);
    return 0;
}

/* An attribute, or NULL. A missing one sets no exception; any other failure does. */
static PyObject *optional_attribute(PyObject *object, PyObject *name) {
    PyObject *value = py.PyObject_GetAttr(object, name);
    if (!value && py.PyErr_ExceptionMatches(py.AttributeError)) py.PyErr_Clear();
    return value;
}

/* These two take over the reference, which may be NULL after a failure. They return 0 with an exception set. */

static int take_integer(PyObject *object, int64_t *value) {
    if (!object) return 0;
    *value = py.PyLong_AsLongLong(object);
    py.Py_DecRef(object);
    return *value != -1 || !py.PyErr_Occurred();
}

static int take_unsigned(PyObject *object, uint64_t *value) {
    PyObject *integer = object ? py.PyNumber_Index(object) : NULL;
    py.Py_DecRef(object);
    if (!integer) return 0;
    *value = py.PyLong_AsUnsignedLongLong(integer);
    py.Py_DecRef(integer);
    return *value != UINT64_MAX || !py.PyErr_Occurred();
}

/* Call a method without arguments, taking over the reference to it. */
static PyObject *take_and_call(PyObject *method) {
    PyObject *result = method ? py.PyObject_CallNoArgs(method) : NULL;
    py.Py_DecRef(method);
    return result;
}
