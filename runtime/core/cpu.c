/* Which of a target's CPU features this machine has.
 *
 * Each architecture lists its features with the capabilities that they need, implied ones included, and says how to
 * find those capabilities.
 */

typedef struct {
    const char *name;
    uint32_t needs;
} cpu_feature_t;

#define NEVER_DETECTED (1u << 31)

#if defined(__x86_64__) || defined(__i386__)
#include "cpu_x86.c"
#elif defined(__aarch64__) || defined(__arm__)
#include "cpu_arm.c"
#elif defined(__riscv)

#define ARCHITECTURE "riscv"
static const cpu_feature_t CPU_FEATURES[] = {{"rvv", 1}};

static uint32_t cpu_capabilities(void) {
    return getauxval(AT_HWCAP) >> ('V' - 'A') & 1;
}

#else

/* An engine that lacks a feature refuses the whole module, so there is nothing to detect. */
#define ARCHITECTURE "wasm"
static const cpu_feature_t CPU_FEATURES[] = {{"wasm_threads", NEVER_DETECTED}};

static uint32_t cpu_capabilities(void) {
    return 0;
}

#endif

/* Whether `word` is one of the parts of `target` between dashes. */
static int has_word(const char *target, const char *word) {
    for (const char *part = target;; part++) {
        const size_t length = strcspn(part, "-");
        if (length == strlen(word) && strncmp(part, word, length) == 0) return 1;
        part += length;
        if (!*part) return 0;
    }
}

int fl_cpu_supports(const char *target) {
    static const char *const ARCHITECTURES[] = {"x86", "arm", "riscv", "wasm", "powerpc", "hexagon"};
    if (!target) return 0;
    for (size_t i = 0; i < COUNT_OF(ARCHITECTURES); i++) {
        if (has_word(target, ARCHITECTURES[i]) && strcmp(ARCHITECTURES[i], ARCHITECTURE) != 0) return 0;
    }
    uint32_t needs = 0;
    for (size_t i = 0; i < COUNT_OF(CPU_FEATURES); i++) {
        if (has_word(target, CPU_FEATURES[i].name)) needs |= CPU_FEATURES[i].needs;
    }
    return (cpu_capabilities() & needs) == needs;
}
