/* Asynchronous copies, tensor maps, and the signals (mbarriers) on which box copies report.
 *
 * A copy spoils its destination when it is issued and fills it as late as a program could tell, so reading too early
 * and overwriting too early both show. Box copies and group products read `published`, a second image of shared memory
 * that ordinary stores reach only through a fence.
 */

enum { PIECE_BYTES = 16, MOST_BOX_SIZE = 256, MOST_SMALL_COPIES = 1 << 15, MOST_BOX_COPIES = 1 << 10 };

typedef struct {
    char *to;
    const char *from;
    int32_t bytes, group, next; /* `next` is the thread's previous copy, from 1 */
} small_copy_t;

typedef struct {
    const fl_rt_map_t *map; /* with strides in bytes */
    int32_t tile, signal;   /* offsets in shared memory; a store has no signal, and then it is -1 */
    int32_t at[FL_RT_MAP_AXES], thread, group;
} box_copy_t;

typedef struct {
    int32_t bytes; /* that were announced and have not landed */
    uint16_t arrivals, missing : 15, parity : 1;
} signal_t;

static struct {
    int is_used;
    char published[EMULATED_SHARED_BYTES];
    struct {
        int32_t last_copy, copy_groups, store_groups;
    } threads[CU_BLOCK_THREADS];
    int32_t small_count, first_free, box_count;
    small_copy_t small[MOST_SMALL_COPIES];
    box_copy_t boxes[MOST_BOX_COPIES];
} copies;

int32_t fl_rt_emulated_shared_offset(const void *pointer) {
    return (int32_t)((uintptr_t)pointer - (uintptr_t)machine.shared);
}

/* The offset of `bytes` bytes of shared memory, or 0 after a failure. */
static int32_t shared_offset(uint64_t address, uint64_t bytes, uint64_t alignment) {
    const uint64_t offset = address - (uintptr_t)machine.shared, limit = machine.grid->shared_bytes;
    if (offset <= limit && bytes <= limit - offset && offset % alignment == 0) return (int32_t)offset;
    fail_block("an instruction is given shared memory that is out of range or not aligned");
    return 0;
}

static int32_t swizzled(int32_t offset, int32_t row_bytes) {
    return offset ^ (offset >> 3 & (row_bytes - PIECE_BYTES));
}

static void start_small_copy(int thread, uint64_t to, uint64_t from, uint64_t bytes) {
    char *place = machine.shared + shared_offset(to, PIECE_BYTES, PIECE_BYTES);
    if (bytes > PIECE_BYTES || from % PIECE_BYTES) fail_block("a copy is not aligned, or is of more than 16 bytes");
    if (!copies.first_free && copies.small_count == MOST_SMALL_COPIES) fail_block("too many copies are under way");
    if (machine.has_failed) return;
    const int32_t number = copies.first_free ? copies.first_free : ++copies.small_count;
    if (copies.first_free) copies.first_free = copies.small[number - 1].next;
    copies.small[number - 1] = (small_copy_t){place, as_pointer(from), (int32_t)bytes,
                                              copies.threads[thread].copy_groups, copies.threads[thread].last_copy};
    copies.threads[thread].last_copy = number;
    memset(place, POISON, PIECE_BYTES);
}

static void await_small_copies(int thread, int32_t pending) {
    for (int32_t *link = &copies.threads[thread].last_copy; *link;) {
        const int32_t number = *link;
        small_copy_t *copy = &copies.small[number - 1];
        if (copy->group >= copies.threads[thread].copy_groups - pending) {
            link = &copy->next;
            continue;
        }
        memset(copy->to, 0, PIECE_BYTES);
        if (copy->bytes) memcpy(copy->to, copy->from, (size_t)copy->bytes);
        *link = copy->next;
        copy->next = copies.first_free;
        copies.first_free = number;
    }
}

static signal_t read_signal(int32_t offset) {
    signal_t signal;
    memcpy(&signal, machine.shared + offset, sizeof signal);
    if (signal.arrivals > CU_BLOCK_THREADS) fail_block("a signal is used before it is initialised");
    return signal;
}

static void change_signal(int32_t offset, int arrivals, int32_t bytes) {
    signal_t signal = read_signal(offset);
    if (arrivals > signal.missing) fail_block("a signal has more arrivals than it was made for");
    signal.missing = (unsigned)(signal.missing - arrivals) & 0x7fff;
    signal.bytes += bytes;
    if (!signal.missing && !signal.bytes) {
        signal.missing = signal.arrivals & 0x7fff;
        signal.parity = !signal.parity;
    }
    memcpy(machine.shared + offset, &signal, sizeof signal);
}

static int emulate_encode_map(cu_tensor_map_t *encoded, int type, uint32_t rank, void *address, const uint64_t *extents,
                              const uint64_t *stride_bytes, const uint32_t *box, const uint32_t *steps, int interleave,
                              int swizzle, int fetch, int fill) {
    (void)fetch;
    if (type > CU_MAP_UINT32 || !rank || rank > FL_RT_MAP_AXES || interleave || fill) return CU_ERROR_INVALID_VALUE;
    fl_rt_map_t map = {.address = (uintptr_t)address, .element_bytes = 1u << type};
    int is_valid = (uintptr_t)encoded % 64 == 0 && address && map.address % PIECE_BYTES == 0 && swizzle &&
                   box[0] * map.element_bytes == (uint64_t)PIECE_BYTES << swizzle;
    for (uint32_t axis = 0; axis < FL_RT_MAP_AXES; axis++) {
        map.extents[axis] = axis < rank ? extents[axis] : 1;
        map.box[axis] = axis < rank ? box[axis] : 1;
        is_valid &= map.extents[axis] - 1 < INT32_MAX && map.box[axis] - 1 < MOST_BOX_SIZE;
        if (!axis || axis >= rank) continue;
        map.strides[axis - 1] = stride_bytes[axis - 1];
        is_valid &= steps[axis] == 1 && stride_bytes[axis - 1] % PIECE_BYTES == 0 && !(stride_bytes[axis - 1] >> 40);
    }
    memcpy(encoded, &map, sizeof map);
    return is_valid ? CU_SUCCESS : CU_ERROR_INVALID_VALUE;
}

static int32_t box_bytes(const fl_rt_map_t *map) {
    uint64_t bytes = map->element_bytes;
    for (int axis = 0; axis < FL_RT_MAP_AXES; axis++) bytes *= map->box[axis];
    return (int32_t)bytes;
}

/* NULL if that element of the box is outside the tensor. */
static char *box_element(const box_copy_t *copy, uint64_t number) {
    uint64_t address = copy->map->address;
    for (int axis = 0; axis < FL_RT_MAP_AXES; axis++) {
        const uint64_t at = (uint64_t)(int64_t)copy->at[axis] + number % copy->map->box[axis];
        if (at >= copy->map->extents[axis]) return NULL;
        address += at * (axis ? copy->map->strides[axis - 1] : copy->map->element_bytes);
        number /= copy->map->box[axis];
    }
    return as_pointer(address);
}

static void finish_box(int32_t position) {
    const box_copy_t copy = copies.boxes[position];
    memmove(&copies.boxes[position], &copies.boxes[position + 1],
            (size_t)(--copies.box_count - position) * sizeof copy);
    const size_t size = (size_t)copy.map->element_bytes;
    const int32_t bytes = box_bytes(copy.map), row_bytes = (int32_t)(copy.map->box[0] * size);
    for (int32_t byte = 0; byte < bytes; byte += (int32_t)size) {
        char *global = box_element(&copy, (size_t)byte / size);
        char *shared = copies.published + swizzled(copy.tile + byte, row_bytes);
        if (copy.signal >= 0) memset(shared, 0, size);
        if (global) memcpy(copy.signal < 0 ? global : shared, copy.signal < 0 ? shared : global, size);
    }
    if (copy.signal < 0) return;
    memcpy(machine.shared + copy.tile, copies.published + copy.tile, (size_t)bytes);
    change_signal(copy.signal, 0, -bytes);
}

static int land_a_box(void) {
    for (int32_t i = 0; copies.is_used && i < copies.box_count; i++) {
        if (copies.boxes[i].signal < 0) continue;
        finish_box(i);
        return 1;
    }
    return 0;
}

/* `words` has the map and then a coordinate for each axis. */
static void start_box(int thread, uint64_t tile, int32_t signal, const uint64_t *words) {
    box_copy_t copy = {as_pointer(words[0]), 0, signal, {0}, thread, copies.threads[thread].store_groups};
    const size_t bytes = (size_t)box_bytes(copy.map);
    copy.tile = shared_offset(tile, bytes, 8 * copy.map->box[0] * copy.map->element_bytes);
    for (int axis = 0; axis < FL_RT_MAP_AXES; axis++) copy.at[axis] = (int32_t)words[1 + axis];
    if ((uint64_t)copy.at[0] * copy.map->element_bytes % PIECE_BYTES)
        fail_block("a box starts at an unaligned address");
    if (copies.box_count == MOST_BOX_COPIES) fail_block("too many box copies are under way");
    if (machine.has_failed) return;
    copies.boxes[copies.box_count++] = copy;
    if (signal < 0) return;
    memset(machine.shared + copy.tile, POISON, bytes);
    memset(copies.published + copy.tile, POISON, bytes);
}

static void await_box_stores(int thread, int32_t pending) {
    for (int32_t i = copies.box_count; i--;) {
        const box_copy_t *copy = &copies.boxes[i];
        const int is_due = copy->thread == thread && copy->group < copies.threads[thread].store_groups - pending;
        if (copy->signal < 0 && is_due) finish_box(i);
    }
}
