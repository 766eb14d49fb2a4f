/* Arm features, as the system reports them. A version is known by instructions that it made mandatory. */

#define ARCHITECTURE "arm"

enum { DOT_PRODUCT = 1, FP16 = 2, SVE = 4, SVE2 = 8, V8 = 16, V81 = 32, V82 = 64, V83 = 128, V84 = 256 };
enum { V85 = 512, V86 = 1024, V87 = 2048, V88 = 4096, V89 = 8192 };

#define UP_TO(version) (2 * (version) - V8)

static const cpu_feature_t CPU_FEATURES[] = {
    {"arm_dot_prod", DOT_PRODUCT},
    {"arm_fp16", FP16},
    {"sve", SVE | FP16},
    {"sve2", SVE2 | SVE | FP16 | DOT_PRODUCT},
    {"armv8a", V8},
    {"armv81a", UP_TO(V81)},
    {"armv82a", UP_TO(V82)},
    {"armv83a", UP_TO(V83)},
    {"armv84a", UP_TO(V84) | DOT_PRODUCT},
    {"armv85a", UP_TO(V85) | DOT_PRODUCT},
    {"armv86a", UP_TO(V86) | DOT_PRODUCT},
    {"armv87a", UP_TO(V87) | DOT_PRODUCT},
    {"armv88a", UP_TO(V88) | DOT_PRODUCT},
    {"armv89a", UP_TO(V89) | DOT_PRODUCT},
};

#if defined(__APPLE__)

static uint32_t if_reported(const char *name, uint32_t capability) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value ? capability : 0;
}

static uint32_t cpu_capabilities(void) {
    return V8 | if_reported("hw.optional.arm.FEAT_DotProd", DOT_PRODUCT) |
           if_reported("hw.optional.arm.FEAT_FP16", FP16) | if_reported("hw.optional.arm.FEAT_LSE", V81) |
           if_reported("hw.optional.arm.FEAT_DPB", V82) | if_reported("hw.optional.arm.FEAT_FCMA", V83) |
           if_reported("hw.optional.arm.FEAT_LRCPC2", V84) | if_reported("hw.optional.arm.FEAT_FRINTTS", V85) |
           if_reported("hw.optional.arm.FEAT_I8MM", V86) | if_reported("hw.optional.arm.FEAT_WFxT", V87);
}

#elif defined(_WIN32)

static uint32_t cpu_capabilities(void) {
    enum { HAS_ATOMICS = 34, HAS_DOT_PRODUCT = 43 };
    return V8 | (IsProcessorFeaturePresent(HAS_ATOMICS) ? V81 : 0) |
           (IsProcessorFeaturePresent(HAS_DOT_PRODUCT) ? DOT_PRODUCT | FP16 | V82 : 0);
}

#else

static uint32_t if_bit(unsigned long word, int bit, uint32_t capability) {
    return word >> bit & 1 ? capability : 0;
}

/* The bit numbers are those of Linux's asm/hwcap.h. */
static uint32_t cpu_capabilities(void) {
    const unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
#ifdef __aarch64__
    return V8 | if_bit(first, 20, DOT_PRODUCT) | if_bit(first, 10, FP16) | if_bit(first, 22, SVE) |
           if_bit(second, 1, SVE2) | if_bit(first, 8, V81) | if_bit(first, 16, V82) | if_bit(first, 14, V83) |
           if_bit(first, 26, V84) | if_bit(second, 8, V85) | if_bit(second, 13, V86) | if_bit(second, 31, V87) |
           if_bit(second, 43, V88) | if_bit(second, 34, V89);
#else
    return if_bit(first, 24, DOT_PRODUCT) | if_bit(first, 23, FP16) | if_bit(second, 4, V8);
#endif
}

#endif
