"""Telling a constant from a signal, when arithmetic has left its rounding errors in the values."""

import numpy as np


def is_constant(values: np.ndarray) -> bool:
    """Whether finite values differ by no more than rounding, as 0.3 and 0.1 + 0.2 do."""
    low, high = float(values.min()), float(values.max())
    spread, size = high - low, max(-low, high)
    if spread <= 1e-14 * size:
        return True
    if spread <= 5e-7 * size:  # single precision leaves a few neighbouring fractions; a clock leaves many
        return size < 2**20 and len(np.unique(values)) <= 8
    # What is left when equal numbers cancel is tiny, and has only a few binary digits.
    return size < 1e-12 and not (np.frexp(values)[0] * 2**10 % 1).any()
