"""Random launches of the shipped kernels, which the simulator runs and NumPy checks."""
