/* Surviving fork. The runtime's locks are held across it, so the child inherits nothing half changed. */

static void for_each_lock(void (*action)(lock_t *)) {
    action(&critical_lock);
    action(&profiles.lock);
    action(&cache.lock);
    for (int i = 0; i < ARENA_COUNT; i++) action(&arenas[i].lock);
}

static void before_fork(void) {
    for_each_lock(lock_acquire);
}

static void after_fork_in_parent(void) {
    for_each_lock(lock_release);
}

static void after_fork_in_child(void) {
    for_each_lock(lock_release);
    pool_reset_after_fork();
}

__attribute__((constructor)) static void watch_for_forks(void) {
    system_on_fork(before_fork, after_fork_in_parent, after_fork_in_child);
}
