from collections.abc import Iterator
from typing import Any, Protocol

import torch
from lightning import LightningModule

from fsreg.datamodules.base import EvaluationSet, Splits
from fsreg.episodes import Episodes, Points
from fsreg.errors import InputError
from fsreg.evaluation.metrics import TaskScores, score_tasks
from fsreg.inference.model import TrainedModel
from fsreg.inference.prediction import Adapted
from fsreg.inputs.schema import Schema
from fsreg.nn.regressor import Regressor


class Data(Protocol):
    """What models and callbacks need of a data module. `fsreg.datamodules.EpisodicData` describes each part."""

    tasks_per_step: int
    query: int

    @property
    def schema(self) -> Schema: ...

    @property
    def splits(self) -> Splits: ...

    def hold_out_for(self, members: int) -> None: ...

    def sample(self) -> Points: ...

    def evaluation_batches(self, name: str) -> Iterator[Episodes]: ...


class ScoredModel(TrainedModel, LightningModule):
    """The part of a model that validates, tests and logs. None of it changes what the model predicts.

    Attributes:
        scores: Each task's scores, for each set of the last validation or test.
    """

    def __init__(self, regressor: Regressor) -> None:
        super().__init__(regressor)
        self.scores: dict[str, TaskScores] = {}
        self._known: Points | None = None

    @property
    def data(self) -> Data:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not hasattr(data, "evaluation_batches"):
            raise InputError("fsreg's models train on fsreg's data modules: call trainer.fit(model, datamodule=data)")
        return data

    def report(self, metrics: dict[str, float]) -> None:
        """Send `metrics` to loggers and callbacks. `self.log` would cost a quarter of a small step for each."""
        if self.trainer.state.fn != "fit":  # `validate` and `test` return only what goes this way
            self.log_dict(metrics | {"step": float(self.trained_steps)})
            return
        self.trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
        for logger in self.loggers:
            logger.log_metrics(metrics, step=self.trained_steps)

    def condition_held_out(self, episodes: Episodes) -> Adapted:
        """A single task's test, figures and report all condition on the rows that its `posterior` already holds."""
        support, known = episodes.support, self._known
        is_known = known is not None and torch.equal(support.x.cpu(), known.x) and torch.equal(support.y.cpu(), known.y)
        if is_known and self.posterior is not None:
            return self._adapted(self.posterior)
        return super().condition_held_out(episodes)

    def _start_scoring(self, sets: dict[str, EvaluationSet]) -> None:
        self._scoring: list[tuple[str, EvaluationSet, list[TaskScores]]] = [(*item, []) for item in sets.items()]

    def _criterion(self, evaluation: EvaluationSet) -> str:
        return evaluation.criterion if self.regressor.robust else "nll"

    def _costly(self, evaluation: EvaluationSet) -> list[str]:
        """In training, a costly score is taken only if it chooses the checkpoint or a callback monitors it."""
        trainer: Any = self.trainer
        used = {
            f"val/{self._criterion(evaluation)}",
            *(getattr(callback, "monitor", None) for callback in trainer.callbacks),
        }
        names = ("crps", "joint_nll") if evaluation.joint else ("crps",)
        return [name for name in names if trainer.state.fn != "fit" or f"val/{name}" in used]

    def _score(self, episodes: Episodes, batch_idx: int, dataloader_idx: int = 0) -> None:
        _, evaluation, batches = self._scoring[dataloader_idx]
        seed_device(self.device, episodes.seed)
        if episodes.query.size == 0:  # nothing is held out, so the training objective decides
            scores = {"loss": self.regressor.loss(self.standardizer(episodes))}
        else:
            distribution = self.held_out(episodes)
            options: dict[str, Any] = {"standardized": evaluation.standardized, "costly": self._costly(evaluation)}
            scores = score_tasks(distribution, episodes.query, self.schema, unit=evaluation.unit, **options)
            if evaluation.against_support:
                errors = (episodes.query.y - episodes.support.average(episodes.support.y)[:, None]) / evaluation.unit
                scores["r2"] = 1 - scores["mse"] / episodes.query.average(errors.square())
        batches.append(TaskScores.of(episodes, scores))

    validation_step = test_step = _score

    def _finish_scoring(self) -> dict[str, dict[str, float]]:
        gathered = {name: TaskScores.gather(batches) for name, _, batches in self._scoring}
        self.scores = {name: scores for name, scores in gathered.items() if len(scores.columns["task"])}
        if self._scoring[0][0] not in self.scores:
            raise InputError(f"no held-out row has a value of {self.schema.target!r}, so it cannot be scored")
        return {name: {k: v["mean"] for k, v in scores.summary().items()} for name, scores in self.scores.items()}

    def on_validation_epoch_start(self) -> None:
        self._start_scoring({"validation": self.data.splits.validation})

    def on_validation_epoch_end(self) -> None:
        means = self._finish_scoring()["validation"]
        means["loss"] = next(
            means[name] for name in (self._criterion(self.data.splits.validation), "mse", "loss") if name in means
        )
        if not self.trainer.sanity_checking:
            self.report({f"val/{name}": value for name, value in means.items()})

    def on_test_epoch_start(self) -> None:
        self._start_scoring(self.data.splits.test)
        self._known = self.data.splits.known

    def on_test_epoch_end(self) -> None:
        sets = self._finish_scoring()
        self.report({f"test/{name}/{key}": value for name, means in sets.items() for key, value in means.items()})


def seed_device(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` for one device only, which is a hundred times quicker."""
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    generator.manual_seed(seed)
