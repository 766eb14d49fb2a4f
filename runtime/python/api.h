/* The part of Python's stable ABI (3.11 and later) that the glue uses.
 *
 * It is declared here and looked up in the running interpreter, so an extension builds for any platform with neither
 * Python.h nor an import library.
 */

typedef intptr_t Py_ssize_t;

typedef struct PyObject {
    Py_ssize_t reference_count;
    struct PyObject *type;
} PyObject;

typedef struct {
    void *buf;
    PyObject *obj;
    Py_ssize_t len, itemsize;
    int readonly, ndim;
    char *format;
    Py_ssize_t *shape, *strides, *suboffsets;
    void *internal;
} Py_buffer;

typedef struct {
    const char *name;
    PyObject *(*call)(PyObject *self, PyObject *const *values, Py_ssize_t positional, PyObject *keywords);
    int flags;
    const char *documentation;
} PyMethodDef;

typedef struct {
    PyObject head;
    void *init;
    Py_ssize_t index;
    PyObject *copy;
    const char *name, *documentation;
    Py_ssize_t state_bytes;
    void *methods, *slots, *traverse, *clear, *free;
} PyModuleDef;

typedef struct {
    int slot;
    union {
        void (*function)(void);
        void *data;
    } value;
} PyType_Slot;

typedef struct {
    const char *name;
    int bytes, item_bytes;
    unsigned flags;
    PyType_Slot *slots;
} PyType_Spec;

enum { METH_FASTCALL_WITH_KEYWORDS = 0x80 | 0x2, PYBUF_RECORDS_RO = 0x1c, STABLE_ABI_VERSION = 3 };
enum { SLOT_DEALLOC = 52, SLOT_ITER = 62, SLOT_NEXT = 63, SLOT_METHODS = 64, NO_INSTANTIATION = 1 << 7 };
enum { PRINT_AS_STR = 1 };

#define PYTHON_FUNCTIONS(X)                                                                                            \
    X(PyObject *, PyCFunction_NewEx, (PyMethodDef *, PyObject *, PyObject *))                                          \
    X(void *, PyCapsule_GetPointer, (PyObject *, const char *))                                                        \
    X(int, PyCapsule_IsValid, (PyObject *, const char *))                                                              \
    X(PyObject *, PyCapsule_New, (void *, const char *, void (*)(PyObject *)))                                         \
    X(PyObject *, PyDict_GetItemString, (PyObject *, const char *))                                                    \
    X(void, PyErr_Clear, (void))                                                                                       \
    X(int, PyErr_ExceptionMatches, (PyObject *))                                                                       \
    X(void, PyErr_Fetch, (PyObject **, PyObject **, PyObject **))                                                      \
    X(PyObject *, PyErr_NewException, (const char *, PyObject *, PyObject *))                                          \
    X(PyObject *, PyErr_NoMemory, (void))                                                                              \
    X(PyObject *, PyErr_Occurred, (void))                                                                              \
    X(void, PyErr_SetObject, (PyObject *, PyObject *))                                                                 \
    X(void, PyErr_WriteUnraisable, (PyObject *))                                                                       \
    X(void, PyEval_RestoreThread, (void *))                                                                            \
    X(void *, PyEval_SaveThread, (void))                                                                               \
    X(int, PyFile_WriteObject, (PyObject *, PyObject *, int))                                                          \
    X(double, PyFloat_AsDouble, (PyObject *))                                                                          \
    X(PyObject *, PyImport_ImportModule, (const char *))                                                               \
    X(int, PyGILState_Ensure, (void))                                                                                  \
    X(void, PyGILState_Release, (int))                                                                                 \
    X(long long, PyLong_AsLongLong, (PyObject *))                                                                      \
    X(unsigned long long, PyLong_AsUnsignedLongLong, (PyObject *))                                                     \
    X(int, PyModule_AddObjectRef, (PyObject *, const char *, PyObject *))                                              \
    X(PyObject *, PyModule_Create2, (PyModuleDef *, int))                                                              \
    X(int, PyNumber_Check, (PyObject *))                                                                               \
    X(PyObject *, PyNumber_Index, (PyObject *))                                                                        \
    X(void, PyBuffer_Release, (Py_buffer *))                                                                           \
    X(PyObject *, PyObject_Call, (PyObject *, PyObject *, PyObject *))                                                 \
    X(PyObject *, PyObject_CallFunction, (PyObject *, const char *, ...))                                              \
    X(PyObject *, PyObject_CallNoArgs, (PyObject *))                                                                   \
    X(int, PyObject_CheckBuffer, (PyObject *))                                                                         \
    X(PyObject *, PyObject_GetAttr, (PyObject *, PyObject *))                                                          \
    X(PyObject *, PyObject_GetAttrString, (PyObject *, const char *))                                                  \
    X(int, PyObject_GetBuffer, (PyObject *, Py_buffer *, int))                                                         \
    X(int, PyObject_IsInstance, (PyObject *, PyObject *))                                                              \
    X(int, PyObject_IsTrue, (PyObject *))                                                                              \
    X(int, PyObject_SetAttrString, (PyObject *, const char *, PyObject *))                                             \
    X(PyObject *, PySequence_GetItem, (PyObject *, Py_ssize_t))                                                        \
    X(Py_ssize_t, PySequence_Size, (PyObject *))                                                                       \
    X(PyObject *, PySys_GetObject, (const char *))                                                                     \
    X(PyObject *, PyTuple_GetItem, (PyObject *, Py_ssize_t))                                                           \
    X(PyObject *, PyTuple_New, (Py_ssize_t))                                                                           \
    X(Py_ssize_t, PyTuple_Size, (PyObject *))                                                                          \
    X(const char *, PyUnicode_AsUTF8AndSize, (PyObject *, Py_ssize_t *))                                               \
    X(PyObject *, PyUnicode_FromFormat, (const char *, ...))                                                           \
    X(PyObject *, PyUnicode_FromFormatV, (const char *, va_list))                                                      \
    X(PyObject *, PyUnicode_InternFromString, (const char *))                                                          \
    X(PyObject *, Py_BuildValue, (const char *, ...))                                                                  \
    X(PyObject *, PyBool_FromLong, (long))                                                                             \
    X(PyObject *, PyFloat_FromDouble, (double))                                                                        \
    X(PyObject *, PyLong_FromLongLong, (long long))                                                                    \
    X(PyObject *, PyLong_FromUnsignedLongLong, (unsigned long long))                                                   \
    X(void, PyObject_Free, (void *))                                                                                   \
    X(PyObject *, PyObject_SelfIter, (PyObject *))                                                                     \
    X(int, PyTuple_SetItem, (PyObject *, Py_ssize_t, PyObject *))                                                      \
    X(PyObject *, PyType_FromSpec, (PyType_Spec *))                                                                    \
    X(PyObject *, PyType_GenericAlloc, (PyObject *, Py_ssize_t))                                                       \
    X(void, Py_DecRef, (PyObject *))                                                                                   \
    X(void, Py_IncRef, (PyObject *))                                                                                   \
    X(int, Py_IsInitialized, (void))

#define PYTHON_EXCEPTIONS(X)                                                                                           \
    X(AttributeError) X(ImportError) X(OverflowError) X(RuntimeError) X(TypeError) X(ValueError)
