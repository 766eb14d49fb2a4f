// Memory and a clock for both sides of the benchmark, on the default stream. Any error ends the process.

#include <cstdio>
#include <cstdlib>

static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(status));
    exit(1);
}

static cudaEvent_t start, stop;

extern "C" void *upload(const void *host, size_t bytes) {
    void *device;
    check(cudaMalloc(&device, bytes));
    check(cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice));
    return device;
}

extern "C" void download(void *host, const void *device, size_t bytes) {
    check(cudaMemcpy(host, device, bytes, cudaMemcpyDeviceToHost));
}

extern "C" void release(void *device) {
    check(cudaFree(device));
}

extern "C" void start_clock() {
    if (!start) check(cudaEventCreate(&start));
    if (!stop) check(cudaEventCreate(&stop));
    check(cudaEventRecord(start));
}

extern "C" double stop_clock() {
    float milliseconds;
    check(cudaGetLastError());
    check(cudaEventRecord(stop));
    check(cudaEventSynchronize(stop));
    check(cudaEventElapsedTime(&milliseconds, start, stop));
    return milliseconds / 1000;
}
