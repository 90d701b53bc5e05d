"""Errors that users can fix. The command line prints them without a traceback."""


class FsregError(Exception):
    """A problem whose message names the cause and the remedy."""

    exit_code = 1


class InputError(FsregError, ValueError):
    """A file, array or setting that fsreg cannot use."""


class TooFewToSplit(InputError):
    """A table that is too small to train on."""


class TrainingError(FsregError, RuntimeError):
    """A run that cannot go on."""


class CautionWarning(UserWarning):
    """Some rows, or their support, are unlike the training data."""


class Interrupted(FsregError):
    """A run stopped by the signal `number`."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + number
