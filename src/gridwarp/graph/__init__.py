"""From a graph of operators to kernels: what is fused, what is stored, and where."""
