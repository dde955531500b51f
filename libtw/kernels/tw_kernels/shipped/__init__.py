"""The kernels that libtw ships, with a module or a folder for each operator."""
