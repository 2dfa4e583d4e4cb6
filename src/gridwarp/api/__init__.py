"""The public functions: checking arguments, reading arrays, and caching prepared calls."""
