/* Building messages: growing text, and scalars of every type as words. */

/* Short text needs no allocation, so that running out of memory can be reported. */
typedef struct {
    char *data;
    size_t length, capacity;
    char initial[MESSAGE_CAPACITY];
} text_t;

static void text_init(text_t *text) {
    text->data = text->initial;
    text->data[0] = '\0';
    text->length = 0;
    text->capacity = sizeof text->initial;
}

static void text_release(text_t *text) {
    if (text->data != text->initial) free(text->data);
}

static int text_grow(text_t *text, size_t capacity) {
    char *larger = malloc(capacity);
    if (!larger) return 0;
    memcpy(larger, text->data, text->length);
    text_release(text);
    text->data = larger;
    text->capacity = capacity;
    return 1;
}

static void text_add_list(text_t *text, const char *format, va_list values) {
    va_list again;
    va_copy(again, values);
    const int added = vsnprintf(text->data + text->length, text->capacity - text->length, format, values);
    const size_t length = text->length + (size_t)(added > 0 ? added : 0);
    if (length >= text->capacity && text_grow(text, 2 * length)) {
        vsnprintf(text->data + text->length, text->capacity - text->length, format, again);
    }
    text->length = length < text->capacity ? length : text->capacity - 1;
    va_end(again);
}

PRINTF_LIKE(2) static void text_add(text_t *text, const char *format, ...) {
    va_list values;
    va_start(values, format);
    text_add_list(text, format, values);
    va_end(values);
}

static void text_add_number(text_t *text, number_t number) {
    fl_scalar_t value = number.value;
    /* The sign of a NaN depends on the processor. */
    if ((number.conversion == 'f' || number.conversion == 'e') && value.f64 != value.f64) value.u64 &= INT64_MAX;
    switch (number.conversion) {
    case 'd': text_add(text, "%lld", (long long)value.i64); break;
    case 'b': text_add(text, "%s", value.u64 ? "true" : "false"); break;
    case 'p': text_add(text, "0x%llx", (unsigned long long)value.u64); break;
    case 's': text_add(text, "%s", value.u64 ? (const char *)(uintptr_t)value.u64 : "(null)"); break;
    case 'f': text_add(text, "%f", value.f64); break;
    case 'e': text_add(text, "%e", value.f64); break;
    default: text_add(text, "%llu", (unsigned long long)value.u64); break;
    }
}

/* Expand a format of generated code. */
static void text_add_values(text_t *text, const char *format, const uint64_t *values) {
    for (;;) {
        const size_t plain = strcspn(format, "%");
        text_add(text, "%.*s", (int)plain, format);
        format += plain;
        if (!format[0] || !format[1]) return;
        if (format[1] == '%') {
            text_add(text, "%%");
        } else {
            text_add_number(text, (number_t){format[1], {.u64 = *values++}});
        }
        format += 2;
    }
}

const char *fl_core_type_name(int32_t type) {
    switch (type) {
    case FL_BOOL: return "bool";
    case FL_INT8: return "int8";
    case FL_INT16: return "int16";
    case FL_INT32: return "int32";
    case FL_INT64: return "int64";
    case FL_UINT8: return "uint8";
    case FL_UINT16: return "uint16";
    case FL_UINT32: return "uint32";
    case FL_UINT64: return "uint64";
    case FL_FLOAT16: return "float16";
    case FL_FLOAT32: return "float32";
    case FL_FLOAT64: return "float64";
    case FL_BFLOAT16: return "bfloat16";
    case FL_HANDLE: return "handle";
    default: return "unknown";
    }
}
