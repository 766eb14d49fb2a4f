/* Problems in the text format of "Bundle Adjustment in the Large", and made-up ones like them. */
#ifndef BAL_H
#define BAL_H

#include <stdint.h>

enum { CAMERA_SIZE = 10 }; /* a quaternion (x, y, z, w), a translation, the focal length, k1 and k2 */

typedef struct {
    int32_t camera_count, point_count, pixel_count;
    double *cameras, *points, *pixels;
    uint32_t *camera_indices, *point_indices; /* of each pixel */
} problem_t;

/* Each returns NULL, or what went wrong. The problem must be freed either way. The file may be compressed with bzip2.
 */
const char *read_problem(problem_t *problem, const char *path);
const char *make_problem(problem_t *problem);

void free_problem(problem_t *problem);

#endif
