"""Options that do nothing, and options that a stored run does not know."""

import pytest

import fsreg
from fsreg.datamodules import Sines, Synthetic
from fsreg.nn.kernels import Constant
from fsreg.nn.warps import SplineWarp
from fsreg.runs.comparison import differences, settings
from tests.helpers import train


@pytest.mark.parametrize(
    ("make", "data", "idle"),
    [
        (lambda: fsreg.DKT(warp_lr=0.1), Sines, ["warp_lr"]),
        (lambda: fsreg.NGGP(warp_lr=0.1, gp_lr=0.1, weight_decay=0.1), Sines, []),
        (lambda: fsreg.MAML(gp_lr=0.1), Sines, ["gp_lr"]),
        (lambda: fsreg.NGGP(warp=SplineWarp(conditional=False, width=8)), Sines, ["width"]),
        (lambda: fsreg.TDGP(three_phases=True, schedule="constant", lr=0.5), Sines, ["lr", "schedule"]),
        (lambda: fsreg.TDGP(tasks=5, draws=2), lambda: Synthetic(validation_tasks=3), ["tasks", "validation_tasks"]),
    ],
)
def test_an_option_that_does_nothing_is_named(make, data, idle, caplog):
    train(make(), data(), 1, limit_val_batches=0)
    assert [record.args[0] for record in caplog.records if "does nothing" in record.msg] == idle


@pytest.mark.parametrize(("given", "expected"), [([40, 40], []), ([8], ["model.backbone.widths"])])
def test_a_run_from_before_an_option_has_its_default(given, expected):
    def config(**options):
        backbone = {"class_path": "fsreg.nn.backbones.MLP", "init_args": options}
        return settings({"model": {"class_path": "fsreg.DKT", "init_args": {"backbone": backbone}}})

    assert differences([config(), config(widths=given)]) == expected


def test_validating_changes_no_prediction():
    model, data = fsreg.DKT(kernel=Constant(), recalibrate=True), Sines(validation_tasks=20)
    before = train(model, data, 1).predict([0.0]).std
    assert model.calibration["inflation"] > 2
    model.trainer.validate(model, datamodule=Sines(validation_tasks=1, seed=1), verbose=False)
    assert model.predict([0.0]).std == before
