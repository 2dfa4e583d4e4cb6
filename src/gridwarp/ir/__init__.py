"""Typed expressions, statements and storage descriptors: the language kernels are written in."""
