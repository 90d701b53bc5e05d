from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Self

import torch
from torch import nn

from fsreg.blueprint import Recorded, describe
from fsreg.distributions import Predictive
from fsreg.episodes import Episodes, Points
from fsreg.errors import InputError
from fsreg.inference.cautions import support_cautions, warn_of
from fsreg.inference.checkpoint import FORMAT_VERSION, write_checkpoint
from fsreg.inference.prediction import Adapted, Prediction, as_points
from fsreg.inputs.labels import check_one_task, index_of
from fsreg.inputs.schema import Schema, Standardizer
from fsreg.nn.features import Features
from fsreg.nn.regressor import Posterior, Regressor

if TYPE_CHECKING:
    import pandas as pd

    from fsreg.inference.tables import AdaptedTable


class TrainedModel(Recorded, nn.Module):
    """A method's maths with its data's schema: all that predicting needs. `fsreg.models.base.Model` adds training.

    Args:
        training_options: Those of `Model`, which a checkpoint names too and prediction does not need.

    Attributes:
        posterior: For a model of a single task, what it has learned from its training rows.
        calibration: What the validation tasks said of its intervals. It is added to every posterior.
        config: The settings of the run that trained it.
    """

    schema: Schema
    standardizer: Standardizer

    def __init__(self, regressor: Regressor, **training_options: Any) -> None:
        super().__init__()
        self.regressor, self.trained_steps = regressor, 0
        self.posterior: Posterior | None = None
        self.calibration: Posterior = {}
        self.blueprint: dict[str, Any] | None = None
        self.config: dict[str, Any] = {}

    @property
    def is_built(self) -> bool:
        return hasattr(self, "schema")

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.empty(0)).device

    def _require_built(self) -> None:
        if not self.is_built:
            raise InputError("this model is not trained yet: call fsreg.fit(model, data), or fsreg.load(checkpoint)")

    def _require_support(self) -> None:
        if not self.regressor.conditions_on_support:
            raise InputError(f"{type(self).__name__} knows only the rows that it was trained on: give it no support")

    def build(self, schema: Schema) -> None:
        """Create the parameters for this data."""
        default = torch.get_default_dtype()
        try:
            torch.set_default_dtype(torch.float32)  # each part chooses its own precision: see `double`
            for module in self.modules():
                if isinstance(module, Features | nn.LazyLinear):
                    module.float()
            self.regressor.build(schema if self.regressor.reads_blocks else schema.without_blocks())
        except InputError:
            raise
        except (ValueError, RuntimeError) as error:
            raise InputError(f"the model's settings do not work on this data: {error}") from error
        finally:
            torch.set_default_dtype(default)
        self.schema, self.standardizer = schema, self._standardizer(schema)

    def _standardizer(self, schema: Schema) -> Standardizer:
        return Standardizer(
            schema, keep_blocks=self.regressor.reads_blocks, takes_censoring=self.regressor.takes_censoring
        )

    def double(self) -> Self:
        """Changes nothing: inputs, GPs and outputs are in float64 already, and networks always in float32."""
        return self

    def predict(
        self, support_x: Any = None, support_y: Any = None, query_x: Any = None, *, mask: Any = None
    ) -> Prediction:
        """The distribution of the targets at `query_x`, given a task's labelled support.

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
            check_one_task(self.schema.task_column, support_x, query_x)
        return adapted.predict(query_x)

    def predict_table(
        self,
        support: "pd.DataFrame | AdaptedTable | None",
        query: "pd.DataFrame",
        *,
        quantiles: Sequence[float] = (0.05, 0.95),
        prefix: str = "",
        **options: Any,
    ) -> "pd.DataFrame":
        """The rows of `query` with their `mean`, `std`, `median`, quantiles and `caution`.

        Each row is predicted from the support of its own task. `caution` is empty unless the row or that support is
        unlike the training data.

        Args:
            support: Labelled rows of any tasks, or the result of `adapt_table`, which serves many queries.
            quantiles: Their levels. 0.05 gives the column `q05`.
            prefix: Put before the names of the added columns.
            options: Those of `adapt_table`.
        """
        from fsreg.inference.tables import AdaptedTable

        adapted = support if isinstance(support, AdaptedTable) else self.adapt_table(support, **options)
        result = adapted.predict(query, quantiles, prefix)
        warn_of(result[f"{prefix}caution"].to_numpy())
        return result

    def suggest(
        self,
        support: "pd.DataFrame | None",
        candidates: "pd.DataFrame",
        *,
        goal: Literal["max", "min"],
        count: int = 1,
        prefix: str = "",
        **options: Any,
    ) -> "pd.DataFrame":
        """The `count` rows of `candidates` to measure next, with their predictions and `chance_to_beat_best`.

        Args:
            support: The rows of one task that are measured so far, if any. Candidates that repeat them are skipped.
            goal: Whether a high or a low target is sought.
            prefix: Put before the names of the added columns.
            options: Those of `adapt_table`.
        """
        from fsreg.inference.suggestions import suggest

        return suggest(self.adapt_table(support, **options), candidates, goal, count, prefix)

    def adapt_table(self, support: "pd.DataFrame | None", **options: Any) -> "AdaptedTable":
        """Read the support of many tasks once. `AdaptedTable` lists the options."""
        from fsreg.inference.tables import AdaptedTable  # only tables need pandas

        self._require_built()
        if support is not None:
            self._require_support()
        return AdaptedTable(self.eval(), support, **options)

    def adapt(self, support_x: Any = None, support_y: Any = None, *, mask: Any = None) -> Adapted:
        """Condition on a support set once, to `predict` many times.

        With no support, a model trained on tasks gives its prior, and one trained without tasks uses its training rows.
        """
        self._require_built()
        check_one_task(self.schema.task_column, support_x)
        if (support_x is None) != (support_y is None):
            raise InputError("give both support_x and support_y, or neither")
        if self.training:
            self.eval()
        if support_x is None and self.posterior is not None:
            return self._adapted(self.posterior)
        self._require_support()
        if support_x is None:
            return self.condition(Points(torch.zeros(1, 0, *self.schema.shape), torch.zeros(1, 0).double()))
        support, batched = as_points(self.schema, support_x, support_y, mask)
        adapted = self.condition(support, batched=batched)
        if not all(value.isfinite().all() for value in adapted.posterior.values()):
            raise InputError("conditioning on this support failed: are its values in the units of the training data?")
        index = None if batched else index_of(support_x)
        labels = index if index is not None and len(index) == support.size else range(support.size)
        outliers = self.regressor.outliers(adapted.posterior)
        adapted.cautions = support_cautions(self.schema, support, outliers, lambda _, point: f"row {labels[point]}")
        return adapted

    @torch.no_grad()
    def condition(self, support: Points, *, batched: bool = False) -> Adapted:
        """`adapt`, for points that are already encoded."""
        posterior = self.regressor.condition(self.standardizer.points(support.map(lambda part: part.to(self.device))))
        return self._adapted(posterior, len(support.y), batched, torch.promote_types(support.y.dtype, torch.float32))

    def condition_held_out(self, episodes: Episodes) -> Adapted:
        """Conditioned on the supports, so that each task is predicted only by members that never trained on it."""
        adapted = self.condition(episodes.support)
        if episodes.fold is not None:
            adapted.posterior = self.regressor.held_out(adapted.posterior, episodes.fold.to(self.device))
        return adapted

    def held_out(self, episodes: Episodes) -> Predictive:
        """The distribution by which the episodes' queries are scored."""
        return self.condition_held_out(episodes).distribution(episodes.query.x)

    def _adapted(self, posterior: Posterior, *details: Any) -> Adapted:
        posterior = {name: value.to(self.device) for name, value in (posterior | self.calibration).items()}
        return Adapted(self.regressor, self.schema, self.standardizer, posterior, *details)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a checkpoint for `fsreg.load`."""
        write_checkpoint({"state_dict": self.state_dict(), "fsreg": self.record()}, path)

    def record(self) -> dict[str, Any]:
        """What a checkpoint holds beside the weights."""
        self.blueprint = self.blueprint or describe(self)
        learned = {"posterior": self.posterior, "calibration": self.calibration, "steps": self.trained_steps}
        described = {"model": self.blueprint, "schema": self.schema.to_dict(), "config": self.config}
        return {"format": FORMAT_VERSION, **described, **learned}

    def take_record(self, record: dict[str, Any]) -> None:
        schema = Schema.from_dict(record["schema"])
        if not self.is_built:
            self.build(schema)
        self.schema, self.standardizer = schema, self._standardizer(schema)
        self.standardizer.to(self.device)
        self.posterior, self.calibration = record["posterior"], record["calibration"]
        self.config, self.trained_steps = record["config"], record["steps"]

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Take the schema and the weights of a checkpoint."""
        self.take_record(checkpoint["fsreg"])
        try:
            self.load_state_dict(checkpoint["state_dict"])
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()[:200]
            raise InputError(f"the checkpoint's weights do not fit a model with these settings: {cause}") from error
