"""Build speed, beside bare SCons and beside Halide with CMake and Ninja."""
