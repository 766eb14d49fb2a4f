#include "harness.h"

enum { MOST_TESTS = 128, MOST_THREADS = 16 };

static struct {
    const char *name;
    void (*body)(void);
} tests[MOST_TESTS];
static int test_count;

int errors_reported;
pthread_t reporting_thread;
char printed[8192];
const fl_metadata_t SOME_FUNCTION = {FL_METADATA_VERSION, 0, NULL, "some_function", "host", NULL};

void register_test(const char *name, void (*body)(void)) {
    tests[test_count].name = name;
    tests[test_count++].body = body;
}

void fail_test(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: %s\nlast error: %s\nprinted: %s\n", file, line, condition, fl_last_error(), printed);
    _Exit(1);
}

int random_between(int low, int high) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return low + (int)((state >> 33) % (uint64_t)(high - low + 1));
}

void run_on_threads(int count, void *(*body)(void *)) {
    pthread_t threads[MOST_THREADS];
    for (intptr_t i = 0; i < count; i++) CHECK(pthread_create(&threads[i], NULL, body, (void *)i) == 0);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void count_error(int code, const char *message) {
    (void)code, (void)message;
    errors_reported++;
    reporting_thread = pthread_self();
}

static void keep_printed(const char *text) {
    strncat(printed, text, sizeof printed - strlen(printed) - 1);
}

int main(int argc, char **argv) {
    fl_set_error_handler(count_error);
    fl_set_print_handler(keep_printed);
    for (int i = 0; i < test_count && argc == 2; i++) {
        if (strcmp(tests[i].name, argv[1]) != 0) continue;
        tests[i].body();
        fl_shutdown_threads();
        return 0;
    }
    return 2;
}
