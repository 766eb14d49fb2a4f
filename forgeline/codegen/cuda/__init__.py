"""GPU kernels: as PTX and cubins, or as host functions for the emulated device."""
