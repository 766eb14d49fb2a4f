/* Raising exceptions. Formats are PyUnicode_FromFormat's. */

/* Takes over the reference to `message`, which is NULL if making it failed. */
static int raise_message(const function_t *function, PyObject *builtin_type, int code, PyObject *message) {
    if (!message) return 0;
    PyObject *type = builtin_type && !(function->options & ONE_ERROR_TYPE) ? builtin_type : function->error_type;
    PyObject *error = py.PyObject_CallFunction(type, "N", message);
    PyObject *number = error ? py.Py_BuildValue("i", code) : NULL;
    if (number && py.PyObject_SetAttrString(error, "code", number) == 0) py.PyErr_SetObject(type, error);
    py.Py_DecRef(number);
    py.Py_DecRef(error);
    return 0;
}

/* The arguments do not match the function's. */
static int raise_binding(const function_t *function, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *rest = py.PyUnicode_FromFormatV(format, values);
    va_end(values);
    PyObject *message = rest ? py.PyUnicode_FromFormat("%s: %U", function->metadata->name, rest) : NULL;
    py.Py_DecRef(rest);
    return raise_message(function, py.TypeError, FL_ERROR_GENERIC, message);
}

/* "blur: Input buffer a <the rest>", or "blur: Parameter k <the rest>". `builtin_type` may be NULL. */
static int raise_argument(const slot_t *slot, PyObject *builtin_type, int code, const char *format, ...) {
    const int is_scalar = slot->argument->role == FL_ROLE_SCALAR;
    py.PyErr_Clear();
    va_list values;
    va_start(values, format);
    PyObject *rest = py.PyUnicode_FromFormatV(format, values);
    va_end(values);
    if (!rest) return 0;
    PyObject *message = py.PyUnicode_FromFormat("%s: %s%s %s %U", slot->function->metadata->name,
                                                is_scalar ? "Parameter" : role_word(slot->argument),
                                                is_scalar ? "" : " buffer", slot->argument->name, rest);
    py.Py_DecRef(rest);
    return raise_message(slot->function, builtin_type, code, message);
}

/* Replace the exception that an array raised with one that names the argument. */
static int raise_unreadable(const slot_t *slot) {
    PyObject *type, *reason, *traceback;
    py.PyErr_Fetch(&type, &reason, &traceback);
    raise_argument(slot, NULL, FL_ERROR_BAD_TYPE, "cannot be read as an array: %S", reason ? reason : py.None);
    py.Py_DecRef(type);
    py.Py_DecRef(reason);
    py.Py_DecRef(traceback);
    return 0;
}

/* An extern stage may fail without a message, and the thread's last one must not be taken for its own. */
static THREAD_LOCAL int has_reported_error;

static void note_error(int code, const char *message) {
    (void)code, (void)message;
    has_reported_error = 1;
}
