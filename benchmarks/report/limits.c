/* How fast this processor moves bytes and multiplies floats. Compile for it alone, with OpenMP. */
#include <omp.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif
enum { CHAINS = 12, STEPS = 200000, LINE = 64 };

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

/* The least seconds in which `threads` threads read `bytes` bytes, or a negative number if there is no memory.
 * Reading is never slower than writing, so this bounds any mix of the two. */
double reading_seconds(size_t bytes, int threads, double patience) {
    size_t groups = bytes / (size_t)threads / (4 * sizeof(vector)) + 1, share = 4 * groups;
    vector *data = aligned_alloc(LINE, (size_t)threads * share * sizeof(vector));
    if (!data) {
        return -1;
    }
    int passes = (int)(2000000 / (share * sizeof(vector))) + 1; /* Enough to hide the threads' start. */
    double best = patience, end = omp_get_wtime() + patience;
#pragma omp parallel num_threads(threads)
    memset(data + (size_t)omp_get_thread_num() * share, 0x3c, share * sizeof(vector));
    for (int round = 0; round < 3 || omp_get_wtime() < end; round++) {
        double start = omp_get_wtime();
#pragma omp parallel num_threads(threads)
        for (int pass = 0; pass < passes; pass++) {
            /* Four streams keep more lines on their way than one does. */
            const volatile vector *own = data + (size_t)omp_get_thread_num() * share;
            for (size_t at = 0; at < groups; at++) {
                vector loaded[] = {own[at], own[groups + at], own[2 * groups + at], own[3 * groups + at]};
                (void)loaded;
            }
        }
        double seconds = (omp_get_wtime() - start) / passes;
        best = round == 0 || seconds < best ? seconds : best;
    }
    free(data);
    return best;
}

/* Operations a second, in chains of multiply-adds that stay in registers. */
double arithmetic_rate(int threads, double patience) {
    static volatile float factor = 0.5f, sink;
    double best = 0, end = omp_get_wtime() + patience;
    while (omp_get_wtime() < end) {
        double start = omp_get_wtime();
#pragma omp parallel num_threads(threads)
        {
            vector sums[CHAINS], scale = (vector){0} + factor;
            for (int chain = 0; chain < CHAINS; chain++) {
                sums[chain] = scale * (float)chain;
            }
            for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
                for (int chain = 0; chain < CHAINS; chain++) {
                    sums[chain] = sums[chain] * scale + scale;
                }
            }
            for (int chain = 0; chain < CHAINS; chain++) {
                for (size_t lane = 0; lane < VECTOR_BYTES / sizeof(float); lane++) {
                    sink = sink + sums[chain][lane];
                }
            }
        }
        double rate = 2.0 * CHAINS * STEPS * (VECTOR_BYTES / sizeof(float)) * threads / (omp_get_wtime() - start);
        best = rate > best ? rate : best;
    }
    return best;
}
