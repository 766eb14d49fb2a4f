"""A script that prints the compute capability of each visible GPU, one a line, as in `90`."""

import ctypes

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


def _print_capabilities() -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    count, device, major, minor = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return
    for ordinal in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        print(major.value * 10 + minor.value)


if __name__ == "__main__":
    _print_capabilities()
