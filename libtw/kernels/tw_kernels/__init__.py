"""The language of libtw's GPU kernels, its CUDA printer, and the kernels that libtw ships.

libtw's build runs this package, so it imports only the standard library. Users reach it through
``tw.kernels``, which adds the simulator and launches.
"""
