/* A stream as a Python iterator. It holds its arrays until it ends, and runs only as far as the item asked for. */

typedef struct {
    PyObject head;
    PyObject *function_owner;
    const function_t *function;
    slot_t *slots; /* NULL once it has ended; the other pointers are into the same block */
    void **argv;   /* the arguments, then the address of each member of an item */
    void *state;
    int is_running;
} iterator_t;

static void end_iterator(iterator_t *iterator) {
    slot_t *slots = iterator->slots;
    if (!slots) return;
    iterator->slots = NULL;
    iterator->function->step(iterator->state, -1, NULL);
    release_slots(iterator->function, slots);
    for (int i = 0; i < iterator->function->metadata->argument_count; i++) py.Py_DecRef(slots[i].value);
    free(slots);
}

static int check_idle(const iterator_t *iterator) {
    if (!iterator->is_running) return 1;
    PyObject *message = py.PyUnicode_FromFormat("%s is already running", iterator->function->metadata->name);
    return raise_message(iterator->function, NULL, FL_ERROR_GENERIC, message);
}

static PyObject *next_item(PyObject *self) {
    iterator_t *iterator = (iterator_t *)self;
    if (!iterator->slots || !check_idle(iterator)) return NULL;
    const function_t *function = iterator->function;
    const fl_results_t *results = function->metadata->results;
    void **items = iterator->argv + function->metadata->argument_count;

    /* Most steps are far shorter than the wait to get the GIL back from another thread. */
    iterator->is_running = 1;
    void *thread = results->calls_pipelines ? py.PyEval_SaveThread() : NULL;
    const int status = function->step(iterator->state, 1, items);
    if (thread) py.PyEval_RestoreThread(thread);
    iterator->is_running = 0;

    if (status > 0) return result_object(results, items);
    PyObject *message = status < 0 ? py.PyUnicode_FromFormat("%s", fl_last_error()) : NULL;
    end_iterator(iterator);
    raise_message(function, NULL, status, message);
    return NULL;
}

static PyObject *close_iterator(PyObject *self, PyObject *const *values, Py_ssize_t positional, PyObject *keywords) {
    iterator_t *iterator = (iterator_t *)self;
    (void)values;
    if (positional || keywords) {
        raise_binding(iterator->function, "close() takes no arguments.");
        return NULL;
    }
    if (!check_idle(iterator)) return NULL;
    end_iterator(iterator);
    return result_object(NULL, NULL);
}

static void destroy_iterator(PyObject *self) {
    PyObject *type = self->type;
    end_iterator((iterator_t *)self);
    py.Py_DecRef(((iterator_t *)self)->function_owner);
    py.PyObject_Free(self);
    py.Py_DecRef(type);
}

static PyObject *iterator_type(void) {
    static PyMethodDef methods[] = {
        {"close", close_iterator, METH_FASTCALL_WITH_KEYWORDS, "End the stream, and let go of its arrays."},
        {NULL, NULL, 0, NULL},
    };
    static PyObject *type;
    if (type) return type;
    PyType_Slot slots[] = {
        {SLOT_DEALLOC, {(void (*)(void))destroy_iterator}},
        {SLOT_ITER, {(void (*)(void))py.PyObject_SelfIter}},
        {SLOT_NEXT, {(void (*)(void))next_item}},
        {SLOT_METHODS, {.data = methods}},
        {0, {NULL}},
    };
    PyType_Spec specification = {"forgeline.Stream", sizeof(iterator_t), 0, NO_INSTANTIATION, slots};
    return type = py.PyType_FromSpec(&specification);
}

static PyObject *start_stream(PyObject *self, PyObject *const *values, Py_ssize_t positional, PyObject *keywords) {
    const function_t *function = py.PyCapsule_GetPointer(self, NULL);
    const fl_results_t *results = function->metadata->results;
    const size_t count = (size_t)function->metadata->argument_count, members = (size_t)results->count;
    iterator_t *iterator = iterator_type() ? (iterator_t *)py.PyType_GenericAlloc(iterator_type(), 0) : NULL;
    if (!iterator) return NULL;
    slot_t *slots = malloc(count * sizeof *slots + members * sizeof(fl_scalar_t) + (size_t)results->state_bytes +
                           (count + members) * sizeof(void *));
    if (!slots) {
        py.Py_DecRef(&iterator->head);
        return py.PyErr_NoMemory();
    }
    fl_scalar_t *item = (fl_scalar_t *)(slots + count);
    py.Py_IncRef(iterator->function_owner = self);
    iterator->function = function;
    iterator->state = item + members;
    iterator->argv = (void **)((char *)iterator->state + results->state_bytes);
    iterator->argv[count] = iterator->state;

    if (!bind_and_run(function, slots, iterator->argv, values, positional, keywords)) {
        release_slots(function, slots);
        free(slots);
        py.Py_DecRef(&iterator->head);
        return NULL;
    }
    for (size_t i = 0; i < count; i++) py.Py_IncRef(slots[i].value);
    for (size_t i = 0; i < members; i++) iterator->argv[count + i] = &item[i];
    iterator->slots = slots;
    return &iterator->head;
}
