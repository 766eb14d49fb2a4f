/* The emulated device's memory: allocations of its own on the host, which only copies and kernels reach. */

enum { ALLOCATION_ALIGNMENT = 256 };

#define DEVICE_CAPACITY (UINT64_C(16) << 30)

typedef struct allocation_t {
    struct allocation_t *next;
    uint64_t address, bytes;
} allocation_t;

static struct {
    lock_t lock;
    allocation_t *first;
} allocations;

static void *as_pointer(uint64_t address) {
    return (void *)(uintptr_t)address;
}

static int emulate_allocate(uint64_t *memory, size_t bytes) {
    const uint64_t wanted = bytes;
    allocation_t *allocation =
        wanted <= DEVICE_CAPACITY ? malloc(sizeof *allocation + ALLOCATION_ALIGNMENT + bytes) : NULL;
    if (!allocation) return CU_ERROR_OUT_OF_MEMORY;
    *memory = allocation->address = round_up((uintptr_t)(allocation + 1), ALLOCATION_ALIGNMENT);
    allocation->bytes = bytes;
    memset(as_pointer(*memory), POISON, bytes);
    lock_acquire(&allocations.lock);
    allocation->next = allocations.first;
    allocations.first = allocation;
    lock_release(&allocations.lock);
    return CU_SUCCESS;
}

static int emulate_release(uint64_t memory) {
    lock_acquire(&allocations.lock);
    allocation_t **link = &allocations.first;
    while (*link && (*link)->address != memory) link = &(*link)->next;
    allocation_t *allocation = *link;
    if (allocation) *link = allocation->next;
    lock_release(&allocations.lock);
    const int result = allocation ? CU_SUCCESS : CU_ERROR_INVALID_VALUE;
    free(allocation);
    return result;
}

static int is_allocated(uint64_t address, uint64_t bytes) {
    lock_acquire(&allocations.lock);
    const allocation_t *allocation = allocations.first;
    while (allocation && address - allocation->address >= allocation->bytes) allocation = allocation->next;
    const int is_inside = allocation && address + bytes <= allocation->address + allocation->bytes;
    lock_release(&allocations.lock);
    return is_inside;
}

static int emulate_allocate_host(void **memory, size_t bytes, unsigned flags) {
    (void)flags;
    *memory = malloc(bytes);
    return *memory ? CU_SUCCESS : CU_ERROR_OUT_OF_MEMORY;
}

static int emulate_host_to_device_address(uint64_t *address, void *memory, unsigned flags) {
    (void)flags;
    *address = (uintptr_t)memory;
    return CU_SUCCESS;
}

/* Kernels can reach any address, which lets a test pass an ordinary array as device memory. */
static int emulate_pointer_attribute(void *value, int attribute, uint64_t address) {
    if (attribute != CU_POINTER_AS_SEEN_HERE) return CU_ERROR_INVALID_VALUE;
    memcpy(value, &address, sizeof address);
    return CU_SUCCESS;
}

/* NULL if the rows are not all inside one allocation of the device. */
static char *rows_of(const cu_copy_side_t *side, const cu_copy_2d_t *copy) {
    if (side->pitch < copy->row_bytes) return NULL;
    if (side->memory == CU_MEMORY_HOST) return side->host;
    return is_allocated(side->device, side->pitch * (copy->rows - 1) + copy->row_bytes) ? as_pointer(side->device)
                                                                                        : NULL;
}

static int copy_now(const cu_copy_2d_t *copy) {
    const char *from = rows_of(&copy->from, copy);
    char *to = rows_of(&copy->to, copy);
    if (!from || !to) return CU_ERROR_INVALID_VALUE;
    for (size_t row = 0; row < copy->rows; row++) {
        memcpy(to + row * copy->to.pitch, from + row * copy->from.pitch, copy->row_bytes);
    }
    return CU_SUCCESS;
}
