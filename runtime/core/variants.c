/* Choosing, once, among the variants of a function that were built for different CPUs. */

/* The first variant that this CPU can run and, unless `wanted` is NULL, that is that target or has that feature. */
static int find_variant(const fl_rt_dispatcher_t *dispatcher, const char *wanted) {
    for (int i = 0; i < dispatcher->count; i++) {
        const char *target = dispatcher->targets[i];
        const int is_wanted = !wanted || strcmp(target, wanted) == 0 || has_word(target, wanted);
        if (is_wanted && fl_cpu_supports(target)) return i;
    }
    return -1;
}

static int fail_no_variant(const fl_rt_dispatcher_t *dispatcher, const char *wanted) {
    text_t text;
    text_init(&text);
    text_add(&text, "%s: this CPU can run no variant", dispatcher->name);
    if (wanted) text_add(&text, " that matches \"%s\"", wanted);
    text_add(&text, ". The library has");
    for (int i = 0; i < dispatcher->count; i++) text_add(&text, "%s %s", i ? "," : "", dispatcher->targets[i]);
    return finish_error(&text, FL_ERROR_NO_VARIANT);
}

int fl_rt_variant_set(fl_rt_dispatcher_t *dispatcher, const char *target) {
    const int index = find_variant(dispatcher, target);
    if (index < 0) return fail_no_variant(dispatcher, target);
    ATOMIC_STORE(&dispatcher->chosen, index);
    return FL_OK;
}

int fl_rt_variant_index(fl_rt_dispatcher_t *dispatcher) {
    int32_t chosen = ATOMIC_LOAD(&dispatcher->chosen);
    if (chosen >= 0) return chosen;
    const int best = find_variant(dispatcher, NULL);
    if (best < 0) return fail_no_variant(dispatcher, NULL);
    return ATOMIC_REPLACE(&dispatcher->chosen, &chosen, best) ? best : chosen;
}

const char *fl_rt_variant_name(fl_rt_dispatcher_t *dispatcher) {
    const int index = fl_rt_variant_index(dispatcher);
    return index < 0 ? "" : dispatcher->targets[index];
}
