/* Draw a cloud of particles, as seen along its z axis:
 *
 *     draw_particles PICTURE.ppm [CLOUD.xyz]
 *
 * Each line of the cloud is "x y z", or "x y z red green blue" with colours up to 255. Without one it draws a galaxy. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "expose.h"
#include "forgeline_runtime.h"
#include "project_particles.h"
#include "splat.h"

enum { SIDE = 512, CORNERS = 4, STARS = 200000, MOST_PARTICLES = 1 << 26 };

typedef struct {
    float position[3], colour[3];
} particle_t;

static void stop(const char *subject, const char *problem) {
    fprintf(stderr, "%s: %s\n", subject, problem);
    exit(1);
}

/* The runtime has printed the reason. */
static void check(int status) {
    if (status != FL_OK) exit(1);
}

static float uniform(void) {
    static uint32_t state = 1;
    state = state * 1664525u + 1013904223u;
    return (float)(state >> 8) / (1 << 24);
}

static int make_galaxy(particle_t **particles) {
    if (!(*particles = malloc(STARS * sizeof **particles))) stop("the galaxy", "out of memory");
    for (int i = 0; i < STARS; i++) {
        const float radius = uniform(), angle = 3.14159f * (float)(i % 2) + 7 * radius;
        particle_t star = {{radius * cosf(angle), radius * sinf(angle), 0}, {1 - 0.8f * radius, 0.6f, 0.3f + radius}};
        for (int draw = 0; draw < 9; draw++) star.position[draw % 3] += 0.12f * (uniform() - 0.5f);
        (*particles)[i] = star;
    }
    return STARS;
}

static int read_cloud(const char *path, particle_t **particles) {
    static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";
    const size_t mark = strlen(BYTE_ORDER_MARK);
    FILE *file = fopen(path, "r");
    if (!file) stop(path, "cannot be opened");
    char text[1024], extra;
    int count = 0;
    for (int line = 1; fgets(text, sizeof text, file); line++) {
        particle_t read = {{0}, {255, 255, 255}};
        float *p = read.position, *c = read.colour;
        const char *start = line == 1 && strncmp(text, BYTE_ORDER_MARK, mark) == 0 ? text + mark : text;
        if (sscanf(start, " %c", &extra) != 1 || extra == '#') continue;
        const int fields = sscanf(start, "%f %f %f %f %f %f %c", p, p + 1, p + 2, c, c + 1, c + 2, &extra);
        if ((fields != 3 && fields != 6) || !isfinite(p[0] + p[1] + p[2] + c[0] + c[1] + c[2])) {
            fprintf(stderr, "%s:%d: expected 3 or 6 finite numbers\n", path, line);
            exit(1);
        }
        for (int k = 0; k < 3; k++) c[k] = fmaxf(c[k], 0) / 255;
        if (count == MOST_PARTICLES) stop(path, "has too many particles");
        if (!(count & (count - 1))) *particles = realloc(*particles, (2 * (size_t)count + 1) * sizeof read);
        if (!*particles) stop(path, "out of memory");
        (*particles)[count++] = read;
    }
    fclose(file);
    if (!count) stop(path, "has no particles");
    return count;
}

static fl_buffer_t *zeros(fl_type_t type, int dimensions, int32_t width, int32_t height) {
    fl_buffer_t *buffer = fl_buffer_wrap(NULL, type, dimensions, (int32_t[]){width, height});
    check(buffer ? fl_buffer_allocate(buffer) : FL_ERROR_OUT_OF_MEMORY);
    return buffer;
}

/* Of `count` elements of `size` floats, each `stride` floats after the last. */
static fl_buffer_t *packed(float *first, int size, int count, int stride) {
    const fl_dimension_t dim[] = {{0, size, 1, 0}, {0, count, stride, 0}};
    fl_buffer_t *plain = fl_buffer_wrap_strided(first, FL_FLOAT32, 2, dim);
    fl_buffer_t *result = zeros(FL_FLOAT32, 2, count, size + (size % 4 == 3));
    check(fl_pack(plain, result));
    fl_buffer_free(plain);
    return result;
}

static const float *unpacked(fl_buffer_t *buffer, int size) {
    fl_buffer_t *plain = zeros(FL_FLOAT32, 2, size, buffer->dim[0].extent);
    check(fl_unpack(buffer, plain));
    check(fl_buffer_copy_to_host(plain));
    return (const float *)plain->host;
}

static fl_buffer_t *shared(fl_buffer_t *indices) {
    fl_buffer_t *result = zeros(FL_UINT32, 2, 2, indices->dim[0].extent + 1);
    check(fl_shared_indices(indices, splat_block_size, result));
    return result;
}

/* A camera that sees the whole cloud between -0.5 and 0.5. */
static fl_buffer_t *view_of(const particle_t *particles, int count) {
    float low[3], high[3], width = 1e-6f;
    for (int k = 0; k < 3; k++) {
        low[k] = high[k] = particles[0].position[k];
        for (int i = 0; i < count; i++) {
            low[k] = fminf(low[k], particles[i].position[k]);
            high[k] = fmaxf(high[k], particles[i].position[k]);
        }
        width = fmaxf(width, high[k] - low[k]);
    }
    float pose[] = {0, 0, 0, 1, (low[0] + high[0]) / 2, (low[1] + high[1]) / 2, low[2] - 1.05f * width};
    return packed(pose, 7, 1, 7);
}

static void write_picture(const char *path, const float *pixels) {
    FILE *file = fopen(path, "wb");
    if (!file) stop(path, "cannot be written");
    fprintf(file, "P6\n%d %d\n255\n", SIDE, SIDE);
    for (int i = 0; i < 3 * SIDE * SIDE; i++) fputc((int)(255 * fminf(pixels[i], 1) + 0.5f), file);
    if (fclose(file)) stop(path, "cannot be written");
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) stop("usage", "draw_particles PICTURE.ppm [CLOUD.xyz]");
    particle_t *particles = NULL;
    const int count = argc == 3 ? read_cloud(argv[2], &particles) : make_galaxy(&particles);
    const int stride = sizeof *particles / sizeof(float), n = CORNERS * count;

    fl_buffer_t *seen = zeros(FL_FLOAT32, 2, count, 2);
    check(project_particles(view_of(particles, count), packed(particles->position, 3, count, stride), seen, count));
    const float *places = unpacked(seen, 2);

    fl_buffer_t *sources = zeros(FL_UINT32, 1, n, 0), *pixels = zeros(FL_UINT32, 1, n, 0);
    fl_buffer_t *weights = zeros(FL_FLOAT32, 2, n, 1);
    for (int i = 0; i < n; i++) {
        float weight = 1;
        uint32_t pixel = 0;
        for (int axis = 1; axis >= 0; axis--) {
            const float at = fminf(fmaxf((places[i / CORNERS * 2 + axis] + 0.5f) * SIDE, 0), SIDE - 2);
            const uint32_t nearby = (uint32_t)at + (i >> axis & 1);
            weight *= 1 - fabsf(at - (float)nearby);
            pixel = pixel * SIDE + nearby;
        }
        ((uint32_t *)sources->host)[i] = (uint32_t)(i / CORNERS);
        ((uint32_t *)pixels->host)[i] = pixel;
        ((float *)weights->host)[i] = weight;
    }

    fl_buffer_t *colours = packed(particles->colour, 3, count, stride);
    fl_buffer_t *light = zeros(FL_FLOAT32, 2, SIDE * SIDE, 4), *total = zeros(FL_FLOAT32, 1, 1, 0);
    check(splat(colours, shared(sources), weights, light, shared(pixels), total, n));
    check(fl_buffer_copy_to_host(total));
    check(expose(light, packed((float *)total->host, 1, 1, 1), light, SIDE * SIDE));
    write_picture(argv[1], unpacked(light, 3));
    printf("%d particles, of total weight %.0f\n", count, *(const float *)total->host);
    return 0;
}
