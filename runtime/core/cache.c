/* The results of memoized stages: a hash table that drops the least recently used. */

enum { CACHE_BUCKETS = 1024, DEFAULT_CACHE_LIMIT = 64 << 20 };

typedef struct entry_t {
    struct entry_t *next_in_bucket, *newer, *older;
    const fl_metadata_t *function;
    uint64_t key_bytes, data_bytes, eviction_key;
    int has_eviction_key;
    unsigned char contents[]; /* the key, then the data */
} entry_t;

static struct {
    lock_t lock;
    entry_t *buckets[CACHE_BUCKETS], *newest, *oldest;
    uint64_t bytes, limit; /* a limit of 0 stands for the default */
} cache;

static uint64_t cache_limit(void) {
    return cache.limit ? cache.limit : DEFAULT_CACHE_LIMIT;
}

static uint64_t entry_bytes(uint64_t key_bytes, uint64_t data_bytes) {
    return sizeof(entry_t) + key_bytes + data_bytes;
}

/* The link that points to the matching entry, or the null link at the end of its bucket. */
static entry_t **find_entry(const fl_metadata_t *function, const void *key, uint64_t key_bytes, uint64_t data_bytes) {
    uint32_t hash = 2166136261u; /* FNV-1a */
    for (uint64_t i = 0; i < key_bytes; i++) hash = (hash ^ ((const unsigned char *)key)[i]) * 16777619u;
    entry_t **link = &cache.buckets[hash % CACHE_BUCKETS];
    for (; *link; link = &(*link)->next_in_bucket) {
        const entry_t *entry = *link;
        if (entry->function != function || entry->key_bytes != key_bytes || entry->data_bytes != data_bytes) continue;
        if (!key_bytes || memcmp(entry->contents, key, (size_t)key_bytes) == 0) break;
    }
    return link;
}

static void unlink_by_age(entry_t *entry) {
    *(entry->newer ? &entry->newer->older : &cache.newest) = entry->older;
    *(entry->older ? &entry->older->newer : &cache.oldest) = entry->newer;
}

static void link_as_newest(entry_t *entry) {
    entry->newer = NULL;
    entry->older = cache.newest;
    *(cache.newest ? &cache.newest->newer : &cache.oldest) = entry;
    cache.newest = entry;
}

static void drop_entry(entry_t *entry) {
    *find_entry(entry->function, entry->contents, entry->key_bytes, entry->data_bytes) = entry->next_in_bucket;
    unlink_by_age(entry);
    cache.bytes -= entry_bytes(entry->key_bytes, entry->data_bytes);
    free(entry);
}

static void shrink_cache(uint64_t bytes) {
    while (cache.bytes > bytes) drop_entry(cache.oldest);
}

int fl_rt_cache_load(const fl_metadata_t *function, const void *key, uint64_t key_bytes, void *data, uint64_t bytes) {
    lock_acquire(&cache.lock);
    entry_t *entry = *find_entry(function, key, key_bytes, bytes);
    if (entry) {
        if (bytes) memcpy(data, entry->contents + key_bytes, (size_t)bytes);
        unlink_by_age(entry);
        link_as_newest(entry);
    }
    lock_release(&cache.lock);
    return entry != NULL;
}

void fl_rt_cache_store(const fl_metadata_t *function, const void *key, uint64_t key_bytes, const void *data,
                       uint64_t bytes, const uint64_t *eviction_key) {
    const uint64_t needed = entry_bytes(key_bytes, bytes);
    lock_acquire(&cache.lock);
    entry_t **link = find_entry(function, key, key_bytes, bytes);
    entry_t *entry = !*link && needed <= cache_limit() ? malloc((size_t)needed) : NULL;
    if (entry) {
        *entry = (entry_t){.function = function, .key_bytes = key_bytes, .data_bytes = bytes};
        entry->has_eviction_key = eviction_key != NULL;
        if (eviction_key) entry->eviction_key = *eviction_key;
        if (key_bytes) memcpy(entry->contents, key, (size_t)key_bytes);
        if (bytes) memcpy(entry->contents + key_bytes, data, (size_t)bytes);
        *link = entry;
        link_as_newest(entry);
        cache.bytes += needed;
        shrink_cache(cache_limit());
    }
    lock_release(&cache.lock);
}

void fl_memoize_set_limit(size_t bytes) {
    lock_acquire(&cache.lock);
    cache.limit = bytes;
    shrink_cache(cache_limit());
    lock_release(&cache.lock);
}

void fl_memoize_clear(void) {
    lock_acquire(&cache.lock);
    shrink_cache(0);
    lock_release(&cache.lock);
}

/* Drop what belongs to `function` or has `eviction_key`. Either may be NULL. */
static void drop_matching_entries(const fl_metadata_t *function, const uint64_t *eviction_key) {
    lock_acquire(&cache.lock);
    for (entry_t *entry = cache.oldest, *newer; entry; entry = newer) {
        newer = entry->newer;
        const int has_key = eviction_key && entry->has_eviction_key && entry->eviction_key == *eviction_key;
        if (has_key || (function && entry->function == function)) drop_entry(entry);
    }
    lock_release(&cache.lock);
}

void fl_memoize_evict(uint64_t eviction_key) {
    drop_matching_entries(NULL, &eviction_key);
}

void fl_rt_cache_forget(const fl_metadata_t *function) {
    drop_matching_entries(function, NULL);
}
