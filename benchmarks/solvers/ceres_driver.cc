// The same bundle adjustment in Ceres, behind one C function, for ctypes.

#include <ceres/ceres.h>
#include <ceres/rotation.h>

namespace {

// A camera is its rotation as an axis times an angle, its translation, its focal length, k1 and k2.
struct Reprojection {
    const double *pixel;

    template <typename T> bool operator()(const T *camera, const T *point, T *residual) const {
        T seen[3];
        ceres::AngleAxisRotatePoint(camera, point, seen);
        const T scale = -1.0 / (seen[2] + camera[5]);
        const T x = (seen[0] + camera[3]) * scale, y = (seen[1] + camera[4]) * scale, radius = x * x + y * y;
        const T zoom = camera[6] * (1.0 + radius * (camera[7] + radius * camera[8]));
        residual[0] = zoom * x - pixel[0];
        residual[1] = zoom * y - pixel[1];
        return true;
    }
};

struct StopAtCost : ceres::IterationCallback {
    double target;

    ceres::CallbackReturnType operator()(const ceres::IterationSummary &summary) override {
        const bool is_reached = summary.step_is_successful && summary.cost <= target;
        return is_reached ? ceres::SOLVER_TERMINATE_SUCCESSFULLY : ceres::SOLVER_CONTINUE;
    }
};

} // namespace

// `results` gets the first cost, the last, the iterations, and the seconds that it took, less those to state the
// problem.
extern "C" void solve(int camera_count, double *cameras, int point_count, double *points, int observations,
                      const unsigned *by_camera, const unsigned *by_point, const double *pixels, const char *method,
                      int is_explicit, int threads, double target_cost, double *results) {
    ceres::Problem problem;
    for (int i = 0; i < observations; i++) {
        auto *cost = new ceres::AutoDiffCostFunction<Reprojection, 2, 9, 3>(new Reprojection{pixels + 2 * i});
        problem.AddResidualBlock(cost, nullptr, cameras + 9 * by_camera[i], points + 3 * by_point[i]);
    }
    ceres::Solver::Options options;
    options.linear_solver_ordering = std::make_shared<ceres::ParameterBlockOrdering>();
    for (int i = 0; i < point_count; i++) options.linear_solver_ordering->AddElementToGroup(points + 3 * i, 0);
    for (int i = 0; i < camera_count; i++) options.linear_solver_ordering->AddElementToGroup(cameras + 9 * i, 1);
    ceres::StringToLinearSolverType(method, &options.linear_solver_type);
    options.preconditioner_type = ceres::SCHUR_JACOBI;
    options.use_explicit_schur_complement = is_explicit;
    options.num_threads = threads;
    options.logging_type = ceres::SILENT;
    StopAtCost stop;
    stop.target = target_cost;
    options.callbacks.push_back(&stop);
    ceres::Solver::Summary summary;
    ceres::Solve(options, &problem, &summary);
    results[0] = summary.initial_cost;
    results[1] = summary.final_cost;
    results[2] = double(summary.iterations.size()) - 1;
    results[3] = summary.total_time_in_seconds;
}
