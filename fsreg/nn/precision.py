from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fsreg.errors import InputError

_NETWORK_DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def network_dtype(precision: str) -> torch.dtype:
    """The type in which backbones run under one of Lightning's precisions, such as `bf16-mixed` or just `bf16`."""
    for name, dtype in _NETWORK_DTYPES.items():
        if precision in (name, name.partition("-")[0]):
            return dtype
    raise InputError(
        f"precision {precision} is not supported: kernels and factorisations always run in float64, "
        f"and backbones in one of {', '.join(_NETWORK_DTYPES)}"
    )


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
