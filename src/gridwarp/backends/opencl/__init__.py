"""Any OpenCL 1.2 device, through pyopencl."""
