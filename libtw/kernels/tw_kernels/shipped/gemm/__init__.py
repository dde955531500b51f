"""The kernels for matrix products."""
