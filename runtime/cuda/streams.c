/* Each thread's stream, and the other public functions that act on its context. */

void fl_cuda_set_stream(void *stream) {
    cuda_thread.stream = stream;
}

void *fl_cuda_get_stream(void) {
    return cuda_thread.stream;
}

int fl_cuda_check(void) {
    session_t session;
    const int status = open_own_session(&session);
    return status ? status : synchronize(&session);
}

int fl_cuda_release_unused_memory(void) {
    session_t session;
    int status = open_own_session(&session);
    if (!status) status = refuse_while_capturing(&session, "free", "device memory");
    if (status) return status;
    lock_acquire(&session.context->pool_lock);
    trim_pool(session.context, 0);
    lock_release(&session.context->pool_lock);
    return FL_OK;
}

static int wait_for_stream(void *producer) {
    session_t session;
    const int status = open_own_session(&session);
    /* Work from before a capture cannot be joined to it, and is over by the time that the graph runs. */
    if (status || session.is_capturing) return status;
    void *event = NULL;
    int result = session.driver->event_create(&event, CU_EVENT_UNTIMED);
    if (!result) result = session.driver->event_record(event, producer);
    if (!result) result = session.driver->stream_wait_event(session.stream, event, 0);
    if (event) session.driver->event_destroy(event);
    return checked(&session, result, FL_ERROR_DEVICE, "wait for the stream that an array names");
}

__attribute__((constructor)) static void offer_cuda_hooks(void) {
    static const fl_cuda_hooks_t HOOKS = {fl_buffer_attach_cuda, fl_cuda_set_stream, fl_cuda_get_stream,
                                          wait_for_stream,       fl_cuda_check,      layout_on_device};
    fl_core_cuda_hooks = &HOOKS;
}
