"""What each operator means: an output index to a value. Nothing here names a back end."""
