from typing import Any

import torch

from fsreg.episodes import Episodes
from fsreg.errors import InputError
from fsreg.metrics import ScoreCollector, TaskScores, score_tasks
from fsreg.models.predictor import Predictor
from fsreg.nn.regressor import Regressor


class Evaluator(Predictor):
    """The part of a model that validates, tests and logs.

    Attributes:
        scores: Each task's, for each set of the last validation or test.
    """

    def __init__(self, regressor: Regressor) -> None:
        super().__init__(regressor)
        self.scores: dict[str, TaskScores] = {}
        self.trained_steps = 0

    @property
    def data(self) -> Any:
        """The data module. It is untyped because imports point from data modules to models, never back."""
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not hasattr(data, "schema"):
            raise InputError("fsreg's models train on fsreg's data modules: call trainer.fit(model, datamodule=data)")
        return data

    def report(self, metrics: dict[str, float]) -> None:
        """Send `metrics` to loggers and callbacks. `self.log` would cost a quarter of a small step for each."""
        self.trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
        for logger in self.loggers:
            logger.log_metrics(metrics, step=self.trained_steps)

    def _start_scoring(self, sets: dict[str, Any]) -> None:
        self._scoring = [(name, evaluation.unit, ScoreCollector()) for name, evaluation in sets.items()]

    def _score(self, episodes: Episodes, batch_idx: int, dataloader_idx: int = 0) -> None:
        _, unit, collector = self._scoring[dataloader_idx]
        seed_device(self.device, episodes.seed)
        if episodes.query.size == 0:  # nothing is held out, so the training objective decides
            scores = {"loss": self.regressor.loss(self.standardizer(episodes))}
        else:
            law = self.condition(episodes.support).law(episodes.query.x)
            scores = score_tasks(law, episodes.query, self.schema, unit=unit, thorough=self.trainer.state.fn != "fit")
        collector.update(scores, episodes)

    validation_step = test_step = _score

    def _finish_scoring(self) -> dict[str, dict[str, float]]:
        self.scores = {name: collector.gather() for name, _, collector in self._scoring}
        return {name: {k: v["mean"] for k, v in scores.summary().items()} for name, scores in self.scores.items()}

    def on_validation_epoch_start(self) -> None:
        if self.trainer.state.fn == "fit":
            self.regressor.calibrate(None)
        self._start_scoring({"validation": self.data.splits.validation})

    def on_validation_epoch_end(self) -> None:
        means = self._finish_scoring()["validation"]
        means["loss"] = next(means[name] for name in ("nll", "mse", "loss") if name in means)
        if not self.trainer.sanity_checking:
            self.report({f"val/{name}": value for name, value in means.items()})
        if self.trainer.state.fn == "fit":
            if coverage := self.scores["validation"].summary().get("coverage_90"):
                # A few validation tasks, which also chose the checkpoint, vouch for less than they show.
                self.regressor.calibrate(coverage["mean"] - (coverage["sem"] or 0))
            if (known := self.data.splits.known) is not None:
                self.posterior = self.condition(known).posterior

    def on_test_epoch_start(self) -> None:
        self._start_scoring(self.data.splits.test)

    def on_test_epoch_end(self) -> None:
        sets = self._finish_scoring()
        self.report({f"test/{name}/{key}": value for name, means in sets.items() for key, value in means.items()})


def seed_device(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` for one device only, which is a hundred times quicker."""
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    generator.manual_seed(seed)
