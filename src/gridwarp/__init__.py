"""Fast resampling, compiled at run time."""
