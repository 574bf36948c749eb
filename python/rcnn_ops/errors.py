class InputError(ValueError):
    """A file, folder or option that the user can put right. The commands print it without a trace."""
