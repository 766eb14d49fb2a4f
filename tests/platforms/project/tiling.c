/* Check a tile kernel against plain loops, with its right operand by rows and by columns. */
#include <stdio.h>

#include "forgeline_runtime.h"
#include "row_shares.h"

enum { M = 33, N = 71, K = 21 };

static float a[M][K], by_rows[K][N], by_columns[N][K], out[M][N];

/* Eighths are exact as 16-bit floats. */
static float eighths(uint32_t i) {
    return (float)(i * 2654435761u >> 29) / 8 - 0.5f;
}

static double exponential(double x) {
    double sum = 1, term = 1;
    for (int i = 1; i < 40; i++) sum += term *= x / i;
    return sum;
}

static int count_wrong(void) {
    int wrong = 0;
    for (int i = 0; i < M; i++) {
        double running[N], total = 0;
        for (int j = 0; j < N; j++) {
            double product = 0;
            for (int k = 0; k < K; k++) product += a[i][k] * by_rows[k][j];
            running[j] = total += exponential(product);
        }
        for (int j = 0; j < N; j++) {
            const double error = out[i][j] - running[j] / total;
            wrong += !(-1e-5 < error && error < 1e-5);
            out[i][j] = -1;
        }
    }
    return wrong;
}

int main(void) {
    for (uint32_t i = 0; i < M * K; i++) a[i / K][i % K] = eighths(i);
    for (uint32_t i = 0; i < K * N; i++) by_rows[i / N][i % N] = by_columns[i % N][i / N] = eighths(i * i);
    const fl_dimension_t transposed[] = {{0, N, K, 0}, {0, K, 1, 0}};
    fl_buffer_t *left = fl_buffer_wrap_2d(a, FL_FLOAT32, K, M), *result = fl_buffer_wrap_2d(out, FL_FLOAT32, N, M);
    fl_buffer_t *rights[] = {fl_buffer_wrap_2d(by_rows, FL_FLOAT32, N, K),
                             fl_buffer_wrap_strided(by_columns, FL_FLOAT32, 2, transposed)};
    int wrong = 0;
    for (int i = 0; i < 2; i++) {
        if (row_shares(left, rights[i], result)) return 1;
        wrong += count_wrong();
    }
    printf("%d wrong\n", wrong);
    return 0;
}
