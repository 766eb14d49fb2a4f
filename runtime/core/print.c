/* print() and tracing. */

static void default_print_handler(const char *text) {
    fputs(text, stdout);
    fflush(stdout);
}

static fl_print_handler_t print_handler = default_print_handler;

fl_print_handler_t fl_set_print_handler(fl_print_handler_t handler) {
    return ATOMIC_SWAP(&print_handler, handler ? handler : default_print_handler);
}

static void finish_print(text_t *text) {
    ATOMIC_LOAD (&print_handler)(text->data);
    text_release(text);
}

void fl_rt_print(const char *format, const uint64_t *values) {
    text_t text;
    text_init(&text);
    text_add_values(&text, format, values);
    finish_print(&text);
}

/* One element as itself, and several as <a, b, c>. */
static void text_add_lanes(text_t *text, const void *elements, int32_t type, int lanes) {
    if (lanes > 1) text_add(text, "<");
    for (int lane = 0; lane < lanes; lane++) {
        number_t number = number_at((const char *)elements + lane * type_bytes(type), type);
        if (number.conversion == 'b') number.conversion = 'u';
        if (lane) text_add(text, ", ");
        text_add_number(text, number);
    }
    if (lanes > 1) text_add(text, ">");
}

static void default_trace_handler(const fl_trace_event_t *event) {
    static const char *const EVENT_NAMES[] = {
        "Load",    "Store",       "Begin realization", "End realization", "Produce", "End produce",
        "Consume", "End consume", "Begin pipeline",    "End pipeline",    "Tag",
    };
    const int lanes = event->value && event->lanes > 1 ? event->lanes : 1;
    text_t text;
    text_init(&text);
    text_add(&text, "%s %s.%d(", EVENT_NAMES[event->event], event->func, event->value_index);
    for (int first = 0; first + lanes <= event->coordinate_count; first += lanes) {
        if (first) text_add(&text, ", ");
        text_add_lanes(&text, event->coordinates + first, FL_INT32, lanes);
    }
    text_add(&text, ")");
    if (event->value) {
        text_add(&text, " = ");
        text_add_lanes(&text, event->value, event->type, lanes);
    }
    if (event->tag && *event->tag) text_add(&text, " tag = \"%s\"", event->tag);
    text_add(&text, "\n");
    finish_print(&text);
}

static fl_trace_handler_t trace_handler = default_trace_handler;

fl_trace_handler_t fl_set_trace_handler(fl_trace_handler_t handler) {
    return ATOMIC_SWAP(&trace_handler, handler ? handler : default_trace_handler);
}

void fl_rt_trace(const char *func, int32_t event, int32_t type, int32_t lanes, int32_t value_index, const void *value,
                 const int32_t *coordinates, int32_t coordinate_count, const char *tag) {
    const fl_trace_event_t record = {func, tag, value, coordinates, coordinate_count, event, type, lanes, value_index};
    ATOMIC_LOAD (&trace_handler)(&record);
}
