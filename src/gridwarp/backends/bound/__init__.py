"""What OpenCL and OpenGL share: kernels are given memory objects in slots, not addresses."""
