"""Random pipelines with random schedules, run by the interpreter, compiled code, CUDA and Halide."""
