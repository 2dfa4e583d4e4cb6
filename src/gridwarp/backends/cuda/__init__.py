"""The CUDA back end: NVRTC and the driver API, through cuda-bindings."""
