"""OpenGL 4.3 compute shaders, through moderngl and EGL, with no window."""
