from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """Keep float32 work out of autocast and TF32. Float64 work needs no such care: neither touches it."""
    if device.type == "cpu" and not torch.is_autocast_enabled("cpu"):
        yield  # switching costs as much as a dozen small operations
        return
    matmul = torch.backends.cuda.matmul
    previous, matmul.fp32_precision = matmul.fp32_precision, "ieee"
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        matmul.fp32_precision = previous
