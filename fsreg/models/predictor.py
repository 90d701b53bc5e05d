from os import PathLike
from typing import Any

import torch
from lightning import LightningModule

from fsreg.blueprint import Recorded, describe
from fsreg.checkpoint import FORMAT_VERSION, write_checkpoint
from fsreg.episodes import Points
from fsreg.errors import InputError
from fsreg.nn.regressor import Posterior, Regressor
from fsreg.prediction import Adapted, Prediction, as_points
from fsreg.schema import Schema, Standardizer


class Predictor(Recorded, LightningModule):
    """The part of a model that needs no Trainer: sizing itself, predicting, and filling a checkpoint.

    Attributes:
        posterior: In ordinary regression, the model conditioned on its training rows.
        config: The settings of the run that trained it.
    """

    schema: Schema
    standardizer: Standardizer

    def __init__(self, regressor: Regressor) -> None:
        super().__init__()
        self.regressor = regressor
        self.posterior: Posterior | None = None
        self.blueprint: dict[str, Any] | None = None
        self.config: dict[str, Any] = {}

    @property
    def is_built(self) -> bool:
        return hasattr(self, "schema")

    def _require_built(self) -> None:
        if not self.is_built:
            raise InputError("this model is not trained yet: call fsreg.fit(model, data), or fsreg.load(checkpoint)")

    def build(self, schema: Schema) -> None:
        """Create the parameters for this data."""
        try:
            self.regressor.build(schema)
        except InputError:
            raise
        except (ValueError, RuntimeError) as error:
            raise InputError(f"the model's settings do not work on this data: {error}") from error
        self.schema, self.standardizer = schema, Standardizer(schema)

    def predict(
        self, support_x: Any = None, support_y: Any = None, query_x: Any = None, *, mask: Any = None
    ) -> Prediction:
        """The law of the targets at `query_x`, given a task's labelled support.

        Args:
            support_x: `(n, features)`: an array, tensor or data frame; or images. Each argument may have a leading
                task dimension. `predict(query_x)` uses no support: see `adapt`.
            support_y: `(n,)`.
            query_x: `(m, features)`.
            mask: False where a task's support is padding, `(tasks, n)`.
        """
        if support_y is None and query_x is None:
            support_x, query_x = None, support_x
        if query_x is None:
            raise InputError("query_x is missing: call predict(support_x, support_y, query_x) or predict(query_x)")
        adapted = self.adapt(support_x, support_y, mask=mask)
        if support_x is not None:
            _check_one_task(self.schema, support_x, query_x)
        return adapted.predict(query_x)

    def adapt(self, support_x: Any = None, support_y: Any = None, *, mask: Any = None) -> Adapted:
        """Condition on a support set once, to `predict` many times.

        With no support, a model trained on tasks gives its prior, and one trained without tasks uses its training rows.
        """
        self._require_built()
        _check_one_task(self.schema, support_x)
        if (support_x is None) != (support_y is None):
            raise InputError("give both support_x and support_y, or neither")
        if self.training:
            self.eval()
        if support_x is None and self.posterior is not None:
            posterior = {name: value.to(self.device) for name, value in self.posterior.items()}
            return Adapted(self.regressor, self.schema, self.standardizer, posterior)
        if not self.regressor.conditions_on_support:
            raise InputError(f"{type(self).__name__} knows only the rows that it was trained on: give it no support")
        if support_x is None:
            return self.condition(Points(torch.zeros(1, 0, *self.schema.shape), torch.zeros(1, 0).double()))
        support, batched = as_points(self.schema, support_x, support_y, mask)
        adapted = self.condition(support, batched=batched)
        if not all(value.isfinite().all() for value in adapted.posterior.values()):
            raise InputError("conditioning on this support failed: are its values in the units of the training data?")
        return adapted

    @torch.no_grad()
    def condition(self, support: Points, *, batched: bool = False) -> Adapted:
        """`adapt`, for points that are already encoded."""
        posterior = self.regressor.condition(self.standardizer.points(support.map(lambda part: part.to(self.device))))
        dtype = torch.promote_types(support.y.dtype, torch.float32)
        return Adapted(self.regressor, self.schema, self.standardizer, posterior, len(support.y), batched, dtype)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a checkpoint for `fsreg.load`."""
        checkpoint = {"state_dict": self.state_dict()}
        self.on_save_checkpoint(checkpoint)
        write_checkpoint(checkpoint, path)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.blueprint = self.blueprint or describe(self)
        checkpoint["fsreg"] = {
            "format": FORMAT_VERSION,
            "model": self.blueprint,
            "schema": self.schema.to_dict(),
            "posterior": self.posterior,
            "config": self.config,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint["fsreg"]
        schema = Schema.from_dict(stored["schema"])
        if not self.is_built:
            self.build(schema)
        self.schema, self.standardizer = schema, Standardizer(schema).to(self.device)
        self.posterior, self.config = stored["posterior"], stored["config"]

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Take the schema and the weights of a checkpoint."""
        self.on_load_checkpoint(checkpoint)
        try:
            self.load_state_dict(checkpoint["state_dict"])
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()[:200]
            raise InputError(f"the checkpoint's weights do not fit a model with these settings: {cause}") from error


def _check_one_task(schema: Schema, *frames: Any) -> None:
    """Data frames that still have their task column must not be pooled into one task by accident."""
    column = schema.task_column
    tasks = {
        str(task) for frame in frames if column in getattr(frame, "columns", ()) for task in frame[column].unique()
    }
    if len(tasks) > 1:
        raise InputError(
            f"the column {column!r} names {len(tasks)} tasks, and a support set serves one: "
            "call this for each task, or use the `predict` command"
        )
