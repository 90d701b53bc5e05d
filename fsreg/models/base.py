import math
from itertools import filterfalse
from os import PathLike
from typing import Any, Self

import torch
from lightning import Callback, Trainer
from torch import Tensor

from fsreg.distributions.linalg import check_room
from fsreg.episodes import Episodes
from fsreg.errors import InputError, TrainingError
from fsreg.inference.checkpoint import read_checkpoint, upgrade
from fsreg.inference.loading import rebuild
from fsreg.inputs.widening import continue_schema
from fsreg.models.optimizer import GuardedAdam, Method, Schedule, is_matrix, rate_factor, sort_parameters
from fsreg.models.options import warn_of_idle_options
from fsreg.models.scoring import ScoredModel, seed_device
from fsreg.models.transfer import StartingModel
from fsreg.nn.backbones import MetaRegularized, Torchvision
from fsreg.nn.circular import CircularGP
from fsreg.nn.gp import GaussianProcess
from fsreg.nn.precision import network_dtype
from fsreg.nn.regressor import Regressor

_VALIDATIONS = 10
_SOLVER_CHECK_INTERVAL = 25
_MAX_FAILURES_IN_A_ROW = 20
_CLAIMED_ROWS = 30


class Model(ScoredModel):
    """Trains a regressor on the episodes of an fsreg data module.

    Args:
        regressor: The method's maths.
        lr: The learning rate of the backbone and other networks.
        gp_lr: The learning rate of the GP's own parameters. By default, `lr`.
        warp_lr: The learning rate of the warp. By default, `lr`.
        schedule: How the learning rates change: `cosine` and `linear` warm up, then decay to the end of the run.
        optimizer: With `muon`, the networks' weight matrices take orthogonalised steps, of which they need fewer.
        weight_decay: AdamW's weight decay, on the networks.
    """

    start: StartingModel | None = None
    skipped_steps: Tensor
    failures_in_a_row: Tensor

    def __init__(
        self,
        regressor: Regressor,
        *,
        lr: float = 3e-3,
        gp_lr: float | None = None,
        warp_lr: float | None = None,
        schedule: Schedule = "cosine",
        optimizer: Method = "adam",
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(regressor)
        self.rates = {"network": lr, "gp": lr if gp_lr is None else gp_lr, "warp": lr if warp_lr is None else warp_lr}
        if not all(0 <= value < math.inf for value in (*self.rates.values(), weight_decay)):
            raise InputError("lr, gp_lr, warp_lr and weight_decay must be finite and not negative")
        self.schedule, self.method, self.weight_decay = schedule, optimizer, weight_decay
        self.register_buffer("skipped_steps", torch.zeros(()), persistent=False)
        self.register_buffer("failures_in_a_row", torch.zeros(()), persistent=False)

    def __setattr__(self, name: str, value: Any) -> None:
        """Lightning notes each hook's name here, fifty times a step, and a module would search its parts for each."""
        if isinstance(value, str | None) and name in vars(self):
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | PathLike[str], map_location: torch.device | str | None = None, **arguments: Any
    ) -> Self:
        """What `fsreg.load` gives, as a LightningModule."""
        checkpoint = read_checkpoint(checkpoint_path)
        arguments = {name: value for name, value in arguments.items() if name not in ("strict", "weights_only")}
        model = rebuild(checkpoint, checkpoint["fsreg"]["model"]["class_path"], arguments)
        if not isinstance(model, cls):
            raise InputError(f"{checkpoint_path} holds a {type(model).__name__}, not a {cls.__name__}: use fsreg.load")
        return model.to(map_location or "cpu")

    def idle_training_options(self) -> dict[str, str]:
        kinds, users = sort_parameters(self.regressor), dict.fromkeys(("lr", "weight_decay", "optimizer"), "network")
        users |= {"gp_lr": "gp", "warp_lr": "warp"}
        idle = {option: f"the model has no {kind}" for option, kind in users.items() if kind not in kinds}
        if any(self.rates[kind] == self.rates["network"] for kind in kinds):  # the other rates default to it
            idle.pop("lr", None)
        return idle

    def configure_callbacks(self) -> list[Callback]:
        """Episodes never end an epoch, so validation goes by steps. Callbacks read that before `setup` is called."""
        trainer = self.trainer
        interval = getattr(trainer, "val_check_interval", None)
        if isinstance(interval, float) and interval == 1 and trainer.max_steps > 0:  # Lightning's default
            trainer.val_check_interval = -(-trainer.max_steps // _VALIDATIONS) * trainer.accumulate_grad_batches
            trainer.check_val_every_n_epoch = None
        return []

    def setup(self, stage: str) -> None:
        check_hardware(self.trainer)
        data = self.data
        data.hold_out_for(self.regressor.members)
        if stage == "fit":
            self._check_training()
        if not self.is_built:
            self.build(data.schema if self.start is None else continue_schema(self.start.schema, data.schema))
            self.config.setdefault("fingerprint", data.splits.fingerprint)
            for module in self.modules():
                if isinstance(module, Torchvision) and self.start is None:
                    module.load_weights()
            self.regressor.initialize(self.standardizer.points(data.sample()))
            if self.start is not None:
                self.start.give_weights(self)
            is_exact = any(isinstance(module, GaussianProcess) for module in self.modules())
            if is_exact and (known := data.splits.known) is not None:
                check_room(known.size, "the support set")  # now, and not at the first validation
            warn_of_idle_options(self, self.idle_training_options())
            for part in (*self.modules(), data):
                warn_of_idle_options(part)
        elif not self.schema.encoder.matches(data.schema.encoder):
            raise InputError("this data's inputs are not those that the model was trained on")

    def _check_training(self) -> None:
        splits = self.data.splits
        if self.trainer.max_steps < 1:
            raise InputError("episodes have no epochs: set the length of the run with trainer.max_steps")
        if splits.table is not None and splits.period is not None and not isinstance(self.regressor, CircularGP):
            raise InputError("this model would take 359° and 1° to be far apart: for an angle, use table_circular")
        if self.regressor.trains_on_query and 0 in (self.data.query, splits.validation.query):
            raise InputError(
                "this model trains on query points: set --data.support and --data.query, and in single-task "
                "regression --data.validation_fraction"
            )
        if not self.regressor.conditions_on_support and splits.known is None:
            raise InputError(
                "a doubly stochastic GP fits one table and cannot learn from a task's support. On episodes, use "
                "SparseGP, or TDGP in closed form: depth 1, no kernel, and stochastic off"
            )

    def configure_optimizers(self) -> GuardedAdam:
        groups: list[dict[str, Any]] = [
            {"params": parameters, "name": kind, "lr": self.rates[kind]}
            | ({"weight_decay": self.weight_decay} if kind == "network" else {})
            | ({"betas": (0.9, 0.99)} if self.method == "muon" else {})
            for kind, parameters in sort_parameters(self.regressor).items()
        ]
        for network in [group for group in groups if group["name"] == "network" and self.method == "muon"]:
            groups.append(network | {"params": list(filter(is_matrix, network["params"])), "muon": True})
            network["params"] = list(filterfalse(is_matrix, network["params"]))
        return GuardedAdam(groups)

    def on_train_start(self) -> None:
        self.train()
        self.trained_steps, self.posterior, self.calibration = self.global_step, None, {}
        self._finishes: dict[int, dict[str, Any]] = {}
        self._regularized = [module for module in self.modules() if isinstance(module, MetaRegularized)]
        with_priors: list[Any] = [module for module in self.modules() if hasattr(module, "named_priors")]  # GPyTorch's
        self._priors = list(dict.fromkeys(entry[1:4] for module in with_priors for entry in module.named_priors()))
        self._losses: list[Tensor] = []

    def training_step(self, episodes: Episodes, batch_idx: int) -> Tensor:
        seed_device(self.device, episodes.seed)
        episodes = self.standardizer(episodes)
        if self.global_step % _SOLVER_CHECK_INTERVAL == 0 and not self._losses:
            self.regressor.control_solver(episodes, self.trainer.strategy.reduce)
        loss = self.regressor.loss(episodes).mean()
        for module in self._regularized:
            loss = loss + module.penalty()
        for owner, prior, read in self._priors:  # the loss is per point, and a prior counts once for all of them
            loss = loss - prior.log_prob(read(owner)).sum() / self.schema.training_points
        self._losses.append(loss.detach())
        return loss

    def _step_loss(self) -> Tensor:
        """The mean over all ranks and accumulated batches."""
        return self.trainer.strategy.reduce(torch.stack(self._losses).mean())

    def rate_factor(self, progress: float) -> float:
        return rate_factor(self.schedule, progress)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.trained_steps = self.global_step + 1
        factor = self.rate_factor(self.global_step / self.trainer.max_steps)
        for group in optimizer.param_groups:
            group["lr"] = factor * self.rates[group["name"]]

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        self._gradient_norm, failed = optimizer.inspect(gradient_clip_val)
        if (scaler := getattr(self.trainer.precision_plugin, "scaler", None)) is not None:
            # The fp16 scaler finds its scale by overflowing, which is no failure until the scale has collapsed.
            bad_loss = self._step_loss().isfinite().logical_not()
            failed = failed & (bad_loss | (scaler.get_scale() < 1))
        self.skipped_steps.add_(failed)
        self.failures_in_a_row.add_(1).mul_(failed)

    def on_train_batch_end(self, outputs: Any, batch: Episodes, batch_idx: int) -> None:
        step, trainer = self.global_step, self.trainer
        if len(self._losses) < trainer.accumulate_grad_batches:
            return
        if step == trainer.max_steps:
            trainer.should_stop = True  # which makes Lightning validate at the last step too
        if step % trainer.log_every_n_steps == 0 or step == trainer.max_steps:  # type: ignore[attr-defined]
            self._report_step()
        self._losses.clear()

    def _report_step(self) -> None:
        if self.failures_in_a_row >= _MAX_FAILURES_IN_A_ROW:
            raise TrainingError(
                f"the last {self.failures_in_a_row:.0f} steps had a loss or gradient that is not finite, and were "
                "skipped. Lower --model.lr and --model.gp_lr, set --trainer.gradient_clip_val, or use 32-bit precision"
            )
        values = {
            "loss": self._step_loss(),
            "gradient_norm": self._gradient_norm,
            "lr": self.trainer.optimizers[0].param_groups[0]["lr"],
            "skipped_steps": self.skipped_steps,
        }
        self.report({f"train/{name}": float(value) for name, value in (values | self.regressor.diagnostics()).items()})

    def _finish(self) -> dict[str, Any]:
        """The `posterior` and `calibration` that the model would have if training ended now."""
        if self.trained_steps not in self._finishes:
            known, validation, training = self.data.splits.known, self.scores.get("validation"), self.training
            self._finishes = {}  # a large posterior must not be held twice
            scores, calibration = validation.summary() if validation else {}, {}
            if coverage := scores.get("coverage_90"):
                mse = scores["mse"]["mean"] * (self.data.splits.validation.unit / self.schema.y_std) ** 2
                held, rows = coverage["mean"], self.data.splits.validation.query
                if coverage["sem"] is None:  # one task's few rows say little against what the model claims
                    held = (rows * held + _CLAIMED_ROWS * 0.9) / (rows + _CLAIMED_ROWS)
                calibration = self.regressor.calibration(held, coverage["sem"] or 0, mse)
            posterior = None if known is None else self.eval().condition(known).posterior
            self._finishes = {self.trained_steps: {"posterior": posterior, "calibration": calibration}}
            self.train(training)
        return self._finishes[self.trained_steps]

    def on_train_end(self) -> None:
        vars(self).update(self._finish(), _finishes={})

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        so_far = self._finish() if self.trainer.state.fn == "fit" and not self.trainer.state.finished else {}
        checkpoint["fsreg"] = self.record() | so_far | {"skipped_steps": int(self.skipped_steps)}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.take_record(upgrade(checkpoint, "the checkpoint")["fsreg"])
        self.skipped_steps.fill_(checkpoint["fsreg"].get("skipped_steps", 0))


def check_hardware(trainer: Trainer) -> None:
    """Refuse a device or a precision in which the maths cannot run."""
    network_dtype(str(trainer.precision))
    if trainer.strategy.root_device.type == "mps":
        raise InputError("Apple's GPUs have no float64, which a GP needs: set the trainer's accelerator to cpu")
