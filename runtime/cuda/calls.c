/* What generated code calls between fl_rt_device_begin and fl_rt_device_end. */

struct fl_rt_call_t {
    session_t session;
    const interface_t *interface;
    const void *thread; /* that which began the call */
    lock_t lock;        /* the tasks of a parallel loop share the call */
    void *displaced_context;
    batch_t batch;
};

fl_rt_call_t *fl_rt_device_begin(fl_rt_module_t *module, int32_t *status) {
    session_t session;
    loaded_t *loaded = NULL;
    *status = open_session(&session, module->function, module->driver(), cuda_thread.stream);
    if (!*status) *status = load_module(&session, module, &loaded);
    if (*status) return NULL;
    fl_rt_call_t *call = malloc(sizeof *call);
    if (!call) {
        *status = fl_core_fail(module->function, FL_ERROR_OUT_OF_MEMORY, "Out of memory for a call on the GPU");
        return NULL;
    }
    cuda_thread.driver = session.driver;
    call->session = session;
    call->interface = fl_rt_device_interface(module->driver);
    call->thread = &cuda_thread;
    call->lock = 0;
    call->batch.module = module;
    call->batch.loaded = loaded;
    call->batch.word_count = 0;
    return call;
}

static const session_t *enter_call(fl_rt_call_t *call) {
    lock_acquire(&call->lock);
    if (call->thread != &cuda_thread) {
        call->displaced_context = swap_context(call->session.driver, call->session.context->handle);
    }
    return &call->session;
}

static int leave_call(fl_rt_call_t *call, int status) {
    if (call->thread != &cuda_thread) swap_context(call->session.driver, call->displaced_context);
    lock_release(&call->lock);
    return status;
}

int fl_rt_device_end(fl_rt_call_t *call, int32_t status) {
    if (!call) return status;
    /* After an error the launches are dropped, so that the handler hears of one failure. */
    if (!status) status = enqueue_batch(&call->session, &call->batch);
    return_kept_blocks(&call->session);
    free(call);
    return status;
}

int fl_rt_device_flush(fl_rt_call_t *call) {
    return leave_call(call, enqueue_batch(enter_call(call), &call->batch));
}

int fl_rt_device_sync(fl_rt_call_t *call) {
    const session_t *session = enter_call(call);
    const int status = enqueue_batch(session, &call->batch);
    return leave_call(call, status || session->is_capturing ? status : synchronize(session));
}

int32_t fl_rt_device_arch(const fl_rt_call_t *call) {
    return call->batch.loaded->arch;
}

int32_t fl_rt_device_processors(const fl_rt_call_t *call) {
    return call->session.context->processors;
}

int fl_rt_launch(fl_rt_call_t *call, int32_t kernel, const int32_t *shape, const uint64_t *values) {
    const session_t *session = enter_call(call);
    int status = add_launch(session, &call->batch, kernel, shape, values);
    if (!status && session->is_capturing) status = enqueue_batch(session, &call->batch);
    return leave_call(call, status);
}

/* A captured graph may run at any later time and on any stream, so it allocates for itself. */
uint64_t fl_rt_device_alloc(fl_rt_call_t *call, const char *what, uint64_t bytes) {
    const session_t *session = enter_call(call);
    uint64_t memory = 0;
    if (session->is_capturing) {
        const int result = session->driver->allocate_on_stream(&memory, (size_t)padded_size(bytes), session->stream);
        if (result) fail_allocation(session, what, bytes, result);
        if (result) memory = 0;
    } else {
        memory = take_block(session, session, what, bytes);
    }
    leave_call(call, FL_OK);
    return memory;
}

void fl_rt_device_free(fl_rt_call_t *call, uint64_t memory) {
    if (!memory) return;
    const session_t *session = enter_call(call);
    if (session->is_capturing) {
        session->driver->release_on_stream(memory, session->stream);
    } else {
        return_block(block_in(session->context, memory));
    }
    leave_call(call, FL_OK);
}

/* Calls on several threads may share an input, and only one of them must move it. */
static lock_t *lock_for(const fl_buffer_t *buffer) {
    static lock_t locks[61];
    return &locks[(uintptr_t)buffer / sizeof(uint64_t) % COUNT_OF(locks)];
}

int fl_rt_to_device(fl_rt_call_t *call, fl_buffer_t *buffer, const char *what, int32_t is_read) {
    const session_t *session = enter_call(call);
    lock_acquire(lock_for(buffer));
    int status = provide_device_side(session, buffer, what, call->interface, is_read);
    if (!status && needs_upload(buffer)) {
        status = enqueue_batch(session, &call->batch);
        if (!status) status = upload(session, buffer, what);
    }
    lock_release(lock_for(buffer));
    return leave_call(call, status);
}

int fl_rt_to_host(fl_rt_call_t *call, fl_buffer_t *buffer, const char *what) {
    const session_t *session = enter_call(call);
    int status = FL_OK;
    lock_acquire(lock_for(buffer));
    if (buffer->flags & FL_DEVICE_DIRTY) {
        status = enqueue_batch(session, &call->batch);
        if (!status) status = claim_device_side(session, buffer, what, call->interface);
    }
    if (!status) status = download(session, buffer, what);
    lock_release(lock_for(buffer));
    return leave_call(call, status);
}

void fl_rt_device_release(fl_rt_call_t *call, fl_buffer_t *buffer) {
    if (!buffer->device) return;
    const session_t *session = enter_call(call);
    device_block_t *block =
        buffer->device_interface == call->interface ? block_in(session->context, buffer->device) : NULL;
    if (block) keep_block(session, block);
    leave_call(call, FL_OK);
    fl_buffer_device_free(buffer);
}
