/* Reporting errors. Inside a parallel task an error is only recorded: the loop passes the first one to its caller. */

static THREAD_LOCAL struct {
    int task_depth;
    int is_pending; /* the message comes from the task that is running */
    char message[MESSAGE_CAPACITY];
} thread_error;

static void default_error_handler(int code, const char *message) {
    (void)code;
    fprintf(stderr, "Error: %s\n", message);
}

static fl_error_handler_t error_handler = default_error_handler;

fl_error_handler_t fl_set_error_handler(fl_error_handler_t handler) {
    return ATOMIC_SWAP(&error_handler, handler ? handler : default_error_handler);
}

const char *fl_last_error(void) {
    return thread_error.message;
}

static int report(int code, const char *message) {
    size_t length = strlen(message);
    if (length >= MESSAGE_CAPACITY) length = MESSAGE_CAPACITY - 1;
    memcpy(thread_error.message, message, length);
    thread_error.message[length] = '\0';
    if (thread_error.task_depth) {
        thread_error.is_pending = 1;
    } else {
        ATOMIC_LOAD (&error_handler)(code, message);
    }
    return code;
}

static void begin_error(text_t *text, const fl_metadata_t *function) {
    text_init(text);
    if (function) text_add(text, "%s: ", function->name);
}

static int finish_error(text_t *text, int code) {
    report(code, text->data);
    text_release(text);
    return code;
}

int fl_core_fail(const fl_metadata_t *function, int code, const char *format, ...) {
    text_t text;
    begin_error(&text, function);
    va_list values;
    va_start(values, format);
    text_add_list(&text, format, values);
    va_end(values);
    return finish_error(&text, code);
}

int fl_rt_fail(const fl_metadata_t *function, int32_t code, const char *format, const uint64_t *values) {
    text_t text;
    begin_error(&text, function);
    text_add_values(&text, format, values);
    return finish_error(&text, code);
}
