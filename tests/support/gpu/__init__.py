"""A stand-in for an NVIDIA GPU: a driver below the real cuda-bindings, and two ways to run its kernels."""
