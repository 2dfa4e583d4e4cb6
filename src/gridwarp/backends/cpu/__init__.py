"""The CPU back end: LLVM through llvmlite, explicit vectors and a native worker pool."""
