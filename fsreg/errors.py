"""Errors that users can fix. The command line prints them without a traceback."""


class FsregError(Exception):
    """A problem whose message names the cause and the remedy."""


class InputError(FsregError, ValueError):
    """A file, array or setting that fsreg cannot use."""


class TrainingError(FsregError, RuntimeError):
    """A run that cannot go on."""
