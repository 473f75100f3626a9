"""The root of this package's errors."""


class CommandError(Exception):
    """A command cannot go on. The message says why, and is shown without a traceback."""
