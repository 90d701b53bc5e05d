"""Warnings about options that would do nothing."""

import logging
from typing import Any

from lightning.pytorch.utilities import rank_zero_only

from fsreg.blueprint import Recorded, defaults

log = logging.getLogger(__name__)


@rank_zero_only
def warn_of_idle_options(part: Any, idle: dict[str, str] | None = None) -> None:
    """Name each option that `part` was given and has no use for.

    Args:
        part: A model, a module or a data module.
        idle: Its options that do nothing as it is set up, each with the reason. By default, its `idle_options()`.
    """
    if isinstance(part, Recorded):
        for name, reason in (part.idle_options() if idle is None else idle).items():
            if name in part.arguments[1] and part.arguments[1][name] != defaults(type(part))[name]:
                log.warning("The option %s of %s does nothing here, since %s.", name, type(part).__name__, reason)
