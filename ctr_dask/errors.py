"""The errors that a user can mend."""


class InputError(ValueError):
    """Data or settings that cannot be used. The message names the cause and the remedy.

    The command line prints it without a traceback and exits with 2.
    """


class DivergedError(InputError):
    """Training blew up. A search drops such a candidate, and goes on with the others."""
