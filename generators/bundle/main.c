/* Bundle adjustment from C: `adjust [problem.txt or problem.txt.bz2]`. Without a file, it makes a problem up. */

#include <stdio.h>

#include "bal.h"
#include "bundle.h"

static int report(const fl_solver_progress_t *now, void *user) {
    (void)user;
    printf("%3d  cost %.2f%s\n", (int)now->iteration, now->cost, now->is_accepted ? "" : " (step rejected)");
    return 0;
}

/* Returns 0 after an error, which the runtime has printed. */
static int adjust(problem_t *problem, fl_solver_summary_t *summary) {
    fl_solver_options_t options = fl_solver_defaults();
    options.cost_tolerance = 1e-5;
    options.progress = report;
    bundle_t *solver = bundle_create();
    const int has_failed = !solver || bundle_set_Camera(solver, problem->cameras, problem->camera_count) ||
                           bundle_set_Point(solver, problem->points, problem->point_count) ||
                           bundle_set_reprojection_camera(solver, problem->camera_indices, problem->pixel_count) ||
                           bundle_set_reprojection_point(solver, problem->point_indices, problem->pixel_count) ||
                           bundle_set_reprojection_pixel(solver, problem->pixels, problem->pixel_count) ||
                           bundle_solve(solver, &options, summary) ||
                           bundle_get_Camera(solver, problem->cameras, problem->camera_count) ||
                           bundle_get_Point(solver, problem->points, problem->point_count);
    bundle_destroy(solver);
    return !has_failed;
}

int main(int count, char **arguments) {
    if (count > 2) {
        fprintf(stderr, "usage: %s [problem.txt or problem.txt.bz2]\n", arguments[0]);
        return 2;
    }
    problem_t problem;
    fl_solver_summary_t summary;
    const char *fault = count == 2 ? read_problem(&problem, arguments[1]) : make_problem(&problem);
    if (fault) fprintf(stderr, "%s: %s\n", arguments[count - 1], fault);
    const int is_solved = !fault && adjust(&problem, &summary);
    free_problem(&problem);
    if (!is_solved) return 1;
    printf("The cost went from %.2f to %.2f in %d iterations; stopped by %s.\n", summary.initial_cost,
           summary.final_cost, (int)summary.iterations, fl_solver_reason_name(summary.reason));
    return summary.reason == FL_SOLVER_NAN;
}
