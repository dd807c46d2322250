"""Errors whose messages are written for users: what was found, where, and what to do."""


class UnspeckError(Exception):
    """The base of every error that a user can remedy."""


class InputError(UnspeckError, ValueError):
    """Data, a file or an option that cannot be used."""


class OutputError(UnspeckError, OSError):
    """A place that cannot or may not be written to."""
