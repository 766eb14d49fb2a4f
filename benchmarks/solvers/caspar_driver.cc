// Caspar's generated solver behind a few C functions, for ctypes.

#include "solver.h"

using caspar::GraphSolver;

extern "C" {

GraphSolver *create(int cameras, int points, int observations, const unsigned *by_camera, const unsigned *by_point,
                    const float *pixels) {
    auto *solver = new GraphSolver(caspar::SolverParams<double>(), cameras, points, observations);
    solver->SetReprojectionCameraIndicesFromHost(by_camera, observations);
    solver->SetReprojectionPointIndicesFromHost(by_point, observations);
    solver->SetReprojectionPixelDataFromStackedHost(pixels, 0, observations);
    solver->finish_indices();
    return solver;
}

void restart(GraphSolver *solver, int camera_count, const float *cameras, int point_count, const float *points) {
    solver->SetCameraNodesFromStackedHost(cameras, 0, camera_count);
    solver->SetPointNodesFromStackedHost(points, 0, point_count);
    cudaDeviceSynchronize();
}

// `results` gets the first cost, the last, the iterations, those of conjugate gradients, and the bytes allocated.
void solve(GraphSolver *solver, int iterations, int linear_iterations, double linear_tolerance, double damping,
           double target_cost, double *results) {
    caspar::SolverParams<double> params;
    params.solver_iter_max = iterations;
    params.pcg_iter_max = linear_iterations;
    params.pcg_rel_error_exit = linear_tolerance;
    params.diag_init = damping;
    params.diag_exit_value = 1e30;
    params.score_exit_value = target_cost;
    solver->set_params(params);
    const caspar::SolveResult result = solver->solve(false, true);
    results[0] = result.initial_score;
    results[1] = result.final_score;
    results[2] = double(result.iterations.size());
    results[3] = 0;
    for (const auto &iteration : result.iterations) results[3] += iteration.pcg_iter + 1;
    results[4] = double(solver->get_allocation_size());
}

void destroy(GraphSolver *solver) {
    delete solver;
}
}
