"""Lightning's messages and errors, as fsreg's users should meet them."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from fsreg.errors import InputError

_LEVELS = {
    "lightning.pytorch": logging.WARNING,
    "lightning.fabric": logging.WARNING,
    "lightning.pytorch.profilers": logging.INFO,  # their reports
    "lightning.fabric.strategies.launchers": logging.INFO,  # which rank has died
}


@contextmanager
def naming_trainer_errors() -> Iterator[None]:
    try:
        yield
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"trainer: {error}") from error


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's banners, and its advice on data loaders and epochs, which does not apply to episodes."""
    loggers = [logging.getLogger(name) for name in _LEVELS]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings(action="ignore", category=PossibleUserWarning):
        warnings.filterwarnings("ignore", ".*(LeafSpec|all_gather is deprecated|Be aware that when using `ckpt_path`)")
        for logger in loggers:
            logger.setLevel(_LEVELS[logger.name])
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
