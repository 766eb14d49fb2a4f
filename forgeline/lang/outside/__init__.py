"""Code that Forgeline does not compile itself: C functions, and functions and kernels written for numba-cuda."""
