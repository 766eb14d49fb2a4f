/* x86 features, from cpuid and from which registers the system saves. */

#include <cpuid.h>

#define ARCHITECTURE "x86"

enum {
    SSE41 = 1 << 0,
    AVX = 1 << 1 | SSE41,
    FMA = 1 << 2 | AVX,
    FMA4 = 1 << 3 | AVX,
    F16C = 1 << 4 | AVX,
    AVX2 = 1 << 5 | FMA | F16C,
    AVXVNNI = 1 << 6 | AVX2,
    AVX512 = 1 << 7 | AVX2,
    KNIGHTS_LANDING = 1 << 8 | AVX512,
    SKYLAKE = 1 << 9 | AVX512,
    CANNON_LAKE = 1 << 10 | SKYLAKE,
    ZEN4 = 1 << 11 | CANNON_LAKE,
    ZEN5 = 1 << 12 | ZEN4 | AVXVNNI,
    SAPPHIRE_RAPIDS = 1 << 13 | ZEN4 | AVXVNNI,
    AVX10 = 1 << 14 | AVX512,
    APX = 1 << 15
};

static const cpu_feature_t CPU_FEATURES[] = {
    {"sse41", SSE41},
    {"avx", AVX},
    {"fma", FMA},
    {"fma4", FMA4},
    {"f16c", F16C},
    {"avx2", AVX2},
    {"avxvnni", AVXVNNI},
    {"avx512", AVX512},
    {"avx512_knl", KNIGHTS_LANDING},
    {"avx512_skylake", SKYLAKE},
    {"avx512_cannonlake", CANNON_LAKE},
    {"avx512_zen4", ZEN4},
    {"avx512_zen5", ZEN5},
    {"avx512_sapphirerapids", SAPPHIRE_RAPIDS},
    {"avx10_1", AVX10},
    {"x86apx", APX},
};

typedef struct {
    unsigned eax, ebx, ecx, edx;
} leaf_t;

static leaf_t cpuid_leaf(unsigned leaf, unsigned subleaf) {
    leaf_t result = {0, 0, 0, 0};
    __get_cpuid_count(leaf, subleaf, &result.eax, &result.ebx, &result.ecx, &result.edx);
    return result;
}

static int has_bits(unsigned word, unsigned bits) {
    return (word & bits) == bits;
}

/* A level's own bit is its highest; the rest are those of the levels that it builds on. */
static uint32_t own_bit_if(int is_present, uint32_t level) {
    return is_present ? 1u << (31 - __builtin_clz(level)) : 0;
}

static uint32_t cpu_capabilities(void) {
    const leaf_t basic = cpuid_leaf(1, 0), amd = cpuid_leaf(0x80000001u, 0);
    const leaf_t extended = cpuid_leaf(7, 0), further = extended.eax ? cpuid_leaf(7, 1) : (leaf_t){0, 0, 0, 0};
    unsigned saved = 0, saved_high;
    if (has_bits(basic.ecx, 1u << 27)) __asm__("xgetbv" : "=a"(saved), "=d"(saved_high) : "c"(0));

    const unsigned avx2_and_bmi = 1u << 5 | 1u << 3 | 1u << 8;
    const unsigned foundation_and_cd = 1u << 16 | 1u << 28, dq_bw_and_vl = 1u << 17 | 1u << 30 | 1u << 31;
    const unsigned vbmi2_gfni_vnni_bitalg_popcnt = 1u << 6 | 1u << 8 | 1u << 11 | 1u << 12 | 1u << 14;
    const int has_bf16 = has_bits(further.eax, 1u << 5);
    return own_bit_if(has_bits(basic.ecx, 1u << 19), SSE41) |
           own_bit_if(has_bits(basic.ecx, 1u << 28) && has_bits(saved, 0x6), AVX) |
           own_bit_if(has_bits(basic.ecx, 1u << 12), FMA) | own_bit_if(has_bits(amd.ecx, 1u << 16), FMA4) |
           own_bit_if(has_bits(basic.ecx, 1u << 29), F16C) | own_bit_if(has_bits(extended.ebx, avx2_and_bmi), AVX2) |
           own_bit_if(has_bits(further.eax, 1u << 4), AVXVNNI) |
           own_bit_if(has_bits(extended.ebx, foundation_and_cd) && has_bits(saved, 0xe6), AVX512) |
           own_bit_if(has_bits(extended.ebx, 1u << 26 | 1u << 27), KNIGHTS_LANDING) |
           own_bit_if(has_bits(extended.ebx, dq_bw_and_vl), SKYLAKE) |
           own_bit_if(has_bits(extended.ebx, 1u << 21) && has_bits(extended.ecx, 1u << 1), CANNON_LAKE) |
           own_bit_if(has_bits(extended.ecx, vbmi2_gfni_vnni_bitalg_popcnt) && has_bf16, ZEN4) |
           own_bit_if(has_bits(extended.edx, 1u << 8), ZEN5) |
           own_bit_if(has_bits(extended.edx, 1u << 23), SAPPHIRE_RAPIDS) |
           own_bit_if(has_bits(further.edx, 1u << 19), AVX10) |
           own_bit_if(has_bits(further.edx, 1u << 21) && has_bits(saved, 1u << 19), APX);
}
