#include "bal.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bzip2.h"

static const char TRUNCATED[] = "it is truncated: it has fewer numbers than its first line promises";
static const char NO_MEMORY[] = "out of memory";

static const char *allocate(problem_t *problem, int32_t cameras, int32_t points, int32_t pixels) {
    *problem = (problem_t){cameras,
                           points,
                           pixels,
                           calloc((size_t)cameras + 1, CAMERA_SIZE * sizeof(double)),
                           calloc((size_t)points + 1, 3 * sizeof(double)),
                           calloc((size_t)pixels + 1, 2 * sizeof(double)),
                           calloc((size_t)pixels + 1, sizeof(uint32_t)),
                           calloc((size_t)pixels + 1, sizeof(uint32_t))};
    const int has_indices = problem->camera_indices && problem->point_indices;
    return problem->cameras && problem->points && problem->pixels && has_indices ? NULL : NO_MEMORY;
}

void free_problem(problem_t *problem) {
    free(problem->cameras);
    free(problem->points);
    free(problem->pixels);
    free(problem->camera_indices);
    free(problem->point_indices);
}

/* From the axis times the angle, in place. */
static void make_quaternion(double *rotation) {
    const double angle = sqrt(rotation[0] * rotation[0] + rotation[1] * rotation[1] + rotation[2] * rotation[2]);
    for (int k = 0; k < 3 && angle > 0; k++) rotation[k] *= sin(angle / 2) / angle;
    rotation[3] = cos(angle / 2);
}

/* After its first fault it gives zeros. */
typedef struct {
    const char *next, *end, *fault;
} reader_t;

static double number(reader_t *reader) {
    if (reader->fault) return 0;
    char *after;
    const double value = strtod(reader->next, &after);
    if (after == reader->next || (after != reader->end && !isspace((unsigned char)*after))) {
        after += strspn(after, " \t\r\n");
        const int is_last = after + strcspn(after, " \t\r\n") == reader->end;
        reader->fault = is_last ? TRUNCATED : "it holds something that is not a number";
    }
    reader->next = after;
    return reader->fault ? 0 : value;
}

static int32_t whole_number(reader_t *reader, int32_t limit, const char *fault) {
    const double value = number(reader);
    if (value >= 0 && value < limit && value == floor(value)) return (int32_t)value;
    if (!reader->fault) reader->fault = fault;
    return 0;
}

/* Part of a number is a number too. But the published files give all of their variables one width. */
static int ends_short(const char *next, const char *end) {
    for (size_t usual = 0; (next += strspn(next, " \t\r\n-")) != end;) {
        const size_t width = strcspn(next, " \t\r\n");
        if ((next += width) == end) return width < usual;
        if (!width || (usual && width != usual)) break;
        usual = width;
    }
    return 0;
}

static const char *parse(problem_t *problem, const char *text, size_t size) {
    static const char NO_HEADER[] = "a BAL file starts with the numbers of cameras, points and observations";
    static const char STRAY[] = "an observation names a camera or a point that the file does not have";
    static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";
    const size_t mark = strlen(BYTE_ORDER_MARK);
    reader_t reader = {text + (strncmp(text, BYTE_ORDER_MARK, mark) ? 0 : mark), text + size, NULL};
    int32_t counts[3];
    for (int k = 0; k < 3; k++) counts[k] = whole_number(&reader, INT32_MAX, NO_HEADER);
    if (reader.fault) return NO_HEADER;
    if (2 * (9.0 * counts[0] + 3.0 * counts[1] + 4.0 * counts[2]) > (double)size) return TRUNCATED;
    if (allocate(problem, counts[0], counts[1], counts[2])) return NO_MEMORY;
    for (size_t i = 0; i < (size_t)problem->pixel_count; i++) {
        problem->camera_indices[i] = (uint32_t)whole_number(&reader, problem->camera_count, STRAY);
        problem->point_indices[i] = (uint32_t)whole_number(&reader, problem->point_count, STRAY);
        for (size_t k = 0; k < 2; k++) problem->pixels[2 * i + k] = number(&reader);
    }
    if (!reader.fault && ends_short(reader.next, reader.end)) return "it is truncated: its last number is cut short";
    for (size_t i = 0; i < (size_t)problem->camera_count; i++) {
        double *camera = problem->cameras + i * CAMERA_SIZE;
        for (int k = 0; k < 9; k++) camera[k < 3 ? k : k + 1] = number(&reader);
        make_quaternion(camera);
    }
    for (size_t i = 0; i < 3 * (size_t)problem->point_count; i++) problem->points[i] = number(&reader);
    if (reader.fault || reader.next + strspn(reader.next, " \t\r\n") == reader.end) return reader.fault;
    return "it is too long: it has more than its first line promises";
}

/* With a zero after it. */
static char *read_all(FILE *file, size_t *size) {
    char *data = NULL;
    *size = 0;
    for (size_t capacity = 1 << 16; capacity; capacity *= 2) {
        char *larger = realloc(data, capacity);
        if (!larger) break;
        data = larger;
        *size += fread(data + *size, 1, capacity - *size, file);
        if (ferror(file)) break;
        if (*size == capacity) continue;
        data[*size] = '\0';
        return data;
    }
    free(data);
    return NULL;
}

const char *read_problem(problem_t *problem, const char *path) {
    *problem = (problem_t){0};
    size_t size = 0;
    FILE *file = fopen(path, "rb");
    char *text = file ? read_all(file, &size) : NULL;
    const char *fault = text ? NULL : strerror(errno);
    if (file) fclose(file);
    if (text && strncmp(text, "BZh", 3) == 0) {
        char *packed = text;
        text = bzip2_unpack((const unsigned char *)packed, size, &size);
        free(packed);
        if (!text) fault = "its bzip2 data is truncated or damaged";
    }
    if (text) fault = parse(problem, text, size);
    free(text);
    return fault;
}

/* From -1 to 1, and the same on every platform. */
static double noise(uint32_t *state) {
    *state = *state * 1664525u + 1013904223u;
    return (*state >> 8) / 8388608.0 - 1;
}

/* Cameras in a ring look at a cloud, and each point is seen by a few neighbours. */
const char *make_problem(problem_t *problem) {
    enum { CAMERAS = 24, POINTS = 2000, SIGHTINGS = 5 };
    const double turn = 2 * acos(-1) / CAMERAS, distance = 6, focal_length = 500;
    uint32_t state = 1;
    if (allocate(problem, CAMERAS, POINTS, POINTS * SIGHTINGS)) return NO_MEMORY;
    for (uint32_t p = 0; p < POINTS; p++) {
        double *point = problem->points + 3 * p;
        for (int k = 0; k < 3; k++) point[k] = 2 * noise(&state);
        for (uint32_t i = p * SIGHTINGS; i < (p + 1) * SIGHTINGS; i++) {
            const double angle = turn * (problem->camera_indices[i] = (p + i % SIGHTINGS) % CAMERAS);
            const double depth = distance + sin(angle) * point[0] - cos(angle) * point[2];
            problem->point_indices[i] = p;
            problem->pixels[2 * i] = focal_length * (cos(angle) * point[0] + sin(angle) * point[2]) / depth;
            problem->pixels[2 * i + 1] = focal_length * point[1] / depth;
            for (uint32_t k = 0; k < 2; k++) problem->pixels[2 * i + k] += noise(&state);
        }
        for (int k = 0; k < 3; k++) point[k] += 0.1 * noise(&state);
    }
    for (int c = 0; c < CAMERAS; c++) {
        double *camera = problem->cameras + c * CAMERA_SIZE;
        camera[1] = turn * c, camera[6] = -distance, camera[7] = focal_length;
        for (int k = 0; k < 7; k++) camera[k] += 0.03 * noise(&state);
        make_quaternion(camera);
    }
    return NULL;
}
