/* What a function returns or a stream yields, as Python numbers. */

static PyObject *number_object(const fl_scalar_t *scalar, int32_t type) {
    if (type == FL_BOOL) return py.PyBool_FromLong(scalar->b);
    if (type == FL_HANDLE) return py.PyLong_FromUnsignedLongLong((uintptr_t)scalar->handle);
    const number_t number = number_at(scalar, type);
    switch (number.conversion) {
    case 'd': return py.PyLong_FromLongLong(number.value.i64);
    case 'f':
    case 'e': return py.PyFloat_FromDouble(number.value.f64);
    default: return py.PyLong_FromUnsignedLongLong(number.value.u64);
    }
}

/* `results` may be NULL. `values` has the address of each. */
static PyObject *result_object(const fl_results_t *results, void *const *values) {
    if (!results || !results->count) {
        py.Py_IncRef(py.None);
        return py.None;
    }
    if (!results->is_tuple) return number_object(values[0], results->types[0]);
    PyObject *tuple = py.PyTuple_New(results->count);
    for (int i = 0; tuple && i < results->count; i++) {
        PyObject *member = number_object(values[i], results->types[i]);
        if (member && py.PyTuple_SetItem(tuple, i, member) == 0) continue;
        py.Py_DecRef(tuple);
        return NULL;
    }
    return tuple;
}
