from typing import Any

from lightning import Callback


class LightCallback(Callback):
    """Lightning skips a hook that is None. Calling these, which do nothing, would add a tenth to a small step."""

    on_train_batch_start: Any = None
    on_before_zero_grad: Any = None
    on_before_backward: Any = None
    on_after_backward: Any = None
    on_before_optimizer_step: Any = None
