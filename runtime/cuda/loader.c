/* Opening NVIDIA's driver at run time, so that a program starts, and its CPU code runs, where there is none. */

#ifdef _WIN32
#define DRIVER_LIBRARY "nvcuda.dll"
#else
#define DRIVER_LIBRARY "libcuda.so.1"
#endif

static struct {
    lock_t lock;
    int was_tried;
    fl_rt_driver_t table;
    const char *problem, *detail; /* both NULL if the driver works */
} nvidia;

static const char *result_text(const fl_rt_driver_t *driver, int result) {
    const char *text = NULL;
    return driver->error_string(result, &text) == CU_SUCCESS && text ? text : "unknown error";
}

static void find_driver_function(void *library, void *place, const char *name) {
    void *address = system_symbol(library, name);
    memcpy(place, &address, sizeof address);
    if (address) return;
    nvidia.problem = "the CUDA driver is older than 12.0, and lacks ";
    nvidia.detail = name;
}

static void open_driver(void) {
    void *library = system_library(DRIVER_LIBRARY);
    if (!library) {
        nvidia.problem = "no CUDA driver was found: cannot load ";
        nvidia.detail = DRIVER_LIBRARY;
        return;
    }
#define CU_FIND(member, symbol, parameters) find_driver_function(library, &nvidia.table.member, #symbol);
    CU_FUNCTIONS(CU_FIND)
    const int result = nvidia.problem ? CU_SUCCESS : nvidia.table.init(0);
    if (result == CU_SUCCESS) return;
    nvidia.problem = "the CUDA driver cannot start: ";
    nvidia.detail = result_text(&nvidia.table, result);
}

const fl_rt_driver_t *fl_rt_cuda_driver(void) {
    if (!ATOMIC_LOAD(&nvidia.was_tried)) {
        lock_acquire(&nvidia.lock);
        if (!nvidia.was_tried) open_driver();
        ATOMIC_STORE(&nvidia.was_tried, 1);
        lock_release(&nvidia.lock);
    }
    return nvidia.problem ? NULL : &nvidia.table;
}

static int fail_no_driver(const fl_metadata_t *function) {
    return fl_core_fail(function, FL_ERROR_NO_DRIVER, "This code runs on an NVIDIA GPU, but %s%s", nvidia.problem,
                        nvidia.detail);
}
