class InputError(ValueError):
    """A file, folder or option that the user can put right. Commands print it as one line."""
