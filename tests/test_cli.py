"""The commands, run in this process."""

import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from unittest.mock import Mock

import pytest
import torch
import yaml

import fsreg
from fsreg.cli import main, run
from fsreg.datamodules import Sines
from fsreg.errors import Interrupted
from fsreg.runs.folder import RunFolder
from tests.helpers import QUICK, ROOT, TRAIN, full_disk, logged

SHORT = [*QUICK, "--trainer.max_steps=23", "--trainer.logger=false"]


def fit(folder, *arguments, config="sines_nggp"):
    run(["fit", "--config", config, f"--run_dir={folder}", *SHORT, *arguments])
    return RunFolder(folder)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("run"), "--seed_everything=3")


def test_a_run_leaves_a_complete_folder(finished):
    results = finished.read_results()
    assert (results["config"], results["data"], results["model"]) == ("sines_nggp", "sines", "NGGP")
    assert (results["seed"], results["steps"]) == (3, 23)
    assert results["train_seconds"] > 0
    metrics = {"mse", "nll", "joint_nll", "crps", "coverage_90", "calibration_error"}
    for name in ("heldout", "out_of_range"):
        assert set(results["test"][name]) == {"tasks", "distinct_tasks", "support", "min_support", *metrics}
    figures = {path.stem for path in (finished.path / "figures").glob("*.png")}
    assert figures == {"predictions", "densities", "calibration", "warp"}
    validation = logged(finished.path, "val/loss")
    assert list(validation) == [*range(3, 23, 3), 23]
    assert results["best_step"] == min(validation, key=validation.get) == fsreg.load(finished.best).trained_steps
    assert torch.load(finished.last, weights_only=True)["global_step"] == 23


def test_test_needs_only_the_checkpoint(finished, tmp_path, capsys, no_figures):
    run(["test", f"--ckpt_path={finished.best}", f"--run_dir={tmp_path}", "--trainer.logger=false"])
    assert RunFolder(tmp_path).read_results()["test"] == finished.read_results()["test"]
    assert "out_of_range" in capsys.readouterr().out


def test_validate_scores_the_validation_tasks_and_flags_beat_the_checkpoint(finished, tmp_path, no_figures):
    arguments = ["validate", f"--ckpt_path={finished.best}", "--trainer.logger=false"]
    run([*arguments, f"--run_dir={tmp_path / 'same'}"])
    run([*arguments, f"--run_dir={tmp_path / 'more'}", "--data.validation_tasks=9"])
    same, more = (RunFolder(tmp_path / name).read_results()["validation"]["validation"] for name in ("same", "more"))
    assert same["nll"]["mean"] == pytest.approx(min(logged(finished.path, "val/loss").values()))
    assert (same["tasks"], more["tasks"]) == (4, 9)


def test_the_saved_config_repeats_the_run(finished, tmp_path, no_figures):
    run(["fit", f"--config={finished.config}", f"--run_dir={tmp_path}"])
    assert RunFolder(tmp_path).read_results()["test"] == finished.read_results()["test"]


def test_a_finished_run_is_never_overwritten(finished):
    def contents():
        return {path: path.read_bytes() for path in finished.path.rglob("*") if path.is_file()}

    before = contents()
    fit(finished.path, "--seed_everything=3")
    with pytest.raises(fsreg.InputError, match=r"model\.lr = 0\.003, not 0\.5"):
        fit(finished.path, "--seed_everything=3", "--model.lr=0.5")
    with pytest.raises(fsreg.InputError, match="already holds a run"):
        run(["test", f"--ckpt_path={finished.best}", f"--run_dir={finished.path}"])
    assert contents() == before


def test_interpolations_follow_overrides(tmp_path, no_figures):
    config = {"extends": "sines_dkt", "data": {"init_args": {"query": "${data.init_args.support}"}}}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(config))
    folder = fit(tmp_path / "run", "--data.support=7", config=str(tmp_path / "mine.yaml"))
    assert folder.read_config()["data"]["init_args"]["query"] == 7


def test_any_gpytorch_kernel_and_any_module_work_by_class_path(tmp_path, no_figures):
    options = {
        "period_length_constraint": {"class_path": "gpytorch.constraints.GreaterThan", "init_args": {"lower_bound": 3}},
        "lengthscale_prior": {"class_path": "gpytorch.priors.NormalPrior", "init_args": {"loc": 1, "scale": 2}},
    }
    periodic = {"class_path": "gpytorch.kernels.PeriodicKernel", "init_args": options}
    kernel = {"class_path": "gpytorch.kernels.ScaleKernel", "init_args": {"base_kernel": periodic}}
    backbone = {"class_path": "torch.nn.LazyLinear", "init_args": {"out_features": 3}}
    folder = fit(tmp_path, f"--model.kernel={json.dumps(kernel)}", f"--model.backbone={json.dumps(backbone)}")
    assert "PeriodicKernel" in repr(model := fsreg.load(folder.best))
    assert model.predict([0.0], [1.0], [2.0]).mean.isfinite().all()
    run(["test", f"--ckpt_path={folder.best}", f"--run_dir={tmp_path / 'again'}", "--trainer.logger=false"])
    assert folder.child("again").read_results()["test"] == folder.read_results()["test"]


def test_patience_stops_a_run_that_no_longer_improves(tmp_path, no_figures, monkeypatch):
    report = fsreg.DKT.report
    monkeypatch.setattr(fsreg.DKT, "report", lambda self, m: report(self, m | {"val/loss": float(self.global_step)}))
    results = fit(tmp_path, "--patience=2").read_results()
    assert (results["best_step"], results["steps"]) == (3, 9)


def test_restarts_keep_the_best_child(tmp_path, no_figures):
    folder = fit(tmp_path, "--restarts=3")
    losses = [min(logged(tmp_path / f"restart_{number}", "val/loss").values()) for number in range(3)]
    assert len(set(losses)) == 3
    assert folder.best.read_bytes() == folder.child(f"restart_{losses.index(min(losses))}").best.read_bytes()


def test_folds_are_pooled_and_each_checkpoint_is_tested_on_its_own(tmp_path, fake_data, no_figures):
    folder = fit(
        tmp_path / "run", f"--data.path={fake_data}/abalone", "--data.subsets=false", "--data.folds=2", config="uci_dkt"
    )
    folds = [folder.child(f"fold_{number}") for number in range(2)]
    scores = [fold.read_results()["test"]["heldout"] for fold in folds]
    pooled = folder.read_results()["test"]["heldout"]
    assert pooled["tasks"] == 2
    assert pooled["standardized_nll"]["mean"] == pytest.approx(sum(s["standardized_nll"]["mean"] for s in scores) / 2)
    run(["test", f"--ckpt_path={folds[1].best}", f"--run_dir={tmp_path / 'again'}", "--trainer.logger=false"])
    assert RunFolder(tmp_path / "again").read_results()["test"]["heldout"] == scores[1]
    assert fsreg.load(folds[1].best).posterior["features"].shape[1] == scores[1]["support"]


def test_a_split_that_could_hold_training_rows_is_not_scored(tmp_path, fake_data, no_figures):
    folder = fit(tmp_path / "run", f"--data.path={fake_data}/abalone", config="uci_dkt")
    with pytest.raises(fsreg.InputError, match="may have been trained on"):
        run(["test", f"--ckpt_path={folder.best}", "--data.seed=1", f"--run_dir={tmp_path / 'again'}"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model.objective=predictive", "--data.query=0"], "trains on query points"),
        (["--model.kernel=fsreg.nn.kernels.RBF", "--model.kernel.lengthscale=0"], "must be positive"),
        (
            ['--model.kernel={"class_path": "gpytorch.kernels.RBFKernel", "init_args": {"ard_num_dims": 3}}'],
            "ard_num_dims",
        ),
    ],
)
def test_a_model_that_does_not_fit_the_data_is_refused_and_its_folder_stays_usable(
    arguments, message, tmp_path, no_figures
):
    with pytest.raises(fsreg.InputError, match=message):
        fit(tmp_path, *arguments)
    assert fit(tmp_path).read_results()["steps"] == 23


@pytest.mark.parametrize("hook", ["on_validation_epoch_end", "on_test_batch_start"])
def test_sigterm_at_the_last_validation_or_in_the_test_is_not_a_success(hook, tmp_path, monkeypatch, no_figures):
    original = getattr(fsreg.NGGP, hook)

    def signalling(model, *args):
        if model.trained_steps == 23:
            signal.raise_signal(signal.SIGTERM)
        original(model, *args)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(fsreg.NGGP, hook, signalling)
        fit(tmp_path)
    assert not RunFolder(tmp_path).results.exists()
    assert fit(tmp_path).read_results()["steps"] == 23


def test_fit_from_python_leaves_the_model_at_its_best_checkpoint(tmp_path, no_figures):
    model, data = fsreg.NGGP(), Sines(validation_tasks=4, test_tasks=4)
    results = fsreg.fit(model, data, max_steps=20, run_dir=tmp_path, logger=False, enable_progress_bar=False)
    assert results.items() > RunFolder(tmp_path).read_results().items()
    task = ([0.0, 1.0], [1.0, 2.0], [3.0])
    assert torch.equal(model.predict(*task).mean, fsreg.load(results["checkpoint"]).predict(*task).mean)
    with pytest.raises(fsreg.InputError, match="already trained"):
        fsreg.fit(model, data, run_dir=tmp_path / "again")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit --config sines_ngp", "did you mean sines_nggp"),
        ("fit --config sines_nggp --model.learning_rate 1", "learning_rate"),
        ("fit --config sines_nggp --trainer.max_step 1", "max_step"),
        ("fit --config sines_nggp --data.support five", "support"),
        ("fit --config sines_nggp --model.kernel fsreg.nn.kernels.Matirn", "Matirn"),
        ("fit --config sines_nggp --model.lr nan", "lr"),
        ("fit --config sines_nggp --data.tasks_per_step 0", "tasks_per_step must be at least 1"),
        ("fit --config sines_nggp --trainer.precision bf16-true", "bf16-true is not supported"),
        ("fit --config sines_nggp --trainer.max_epochs 3", "max_steps"),
        ("fit --config pose_nggp --data.path nowhere", "nowhere"),
        ("fit --config typo.yaml", "suport"),
        ("fit --config broken.yaml", "broken.yaml is not valid YAML"),
        ("fit --config data/sines", "model"),
        ("test", "--ckpt_path"),
        ("test --ckpt_path missing.ckpt", "missing.ckpt"),
        ("test --ckpt_path truncated.ckpt", "truncated.ckpt is truncated"),
        ("fit --config sines_nggp --ckpt_path last.ckpt", "--run_dir"),
        ("fit --config sines_nggp --seed_everything -1", "seed_everything"),
        ("fit --config sines_nggp --data.query ${data.nope}", "nope"),
        ("fit --config sines_nggp --model.warp.bins 0", "bins"),
        ("fit --config sines_nggp --trainer.limit_test_batches 0", "data.test_tasks"),
        ("fit --config sines_nggp --data.test_support -1", "negative"),
        ("fit --config sines_nggp --data.tasks_per_step 1000000000", "data.tasks_per_step is 1,000,000,000"),
        ("fit --config paper/sines_dkt --model.backbone.widths [8,1000000000]", "widths is"),
        ("fit --config qmul_dkt --data.size 100000", "data.size is"),
        ("fit --config sines_nggp --restarts 1000000000", "restarts"),
        ("fit --config sines_nggp --trainer.devices 1000000", "trainer.devices"),
        ("fit --config sines_nggp --trainer.gradient_clip_val -1", "gradient_clip_val"),
        ("fit --config diamond_30.yaml", "extends more than 100 files"),
        ("fit --config aliases.yaml", "more than 100,000 values"),
        ("train", "no command 'train'"),
    ],
)
def test_mistakes_get_a_short_error_that_names_them(arguments, message, finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.yaml").write_text("extends: sines_dkt\ndata:\n  init_args:\n    suport: 3\n")
    for n in range(31):
        (tmp_path / f"diamond_{n}.yaml").write_text(f"extends: {[f'diamond_{n - 1}.yaml'] * 2 if n else 'sines_dkt'}")
    (tmp_path / "aliases.yaml").write_text("name: &a [*a, *a]")
    (tmp_path / "broken.yaml").write_text("model: [")
    (tmp_path / "truncated.ckpt").write_bytes(finished.best.read_bytes()[:5000])
    with pytest.raises(fsreg.FsregError, match=message) as caught:
        run(arguments.split())
    assert arguments == "train" or len(str(caught.value)) < 350
    assert not (tmp_path / "runs").exists()


def test_an_error_exits_non_zero_without_a_traceback():
    process = subprocess.run([*TRAIN, "report", "nowhere"], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (1, "fsreg: nowhere is not a folder\n")


class Calls(torch.nn.Module):
    def __init__(self, action: Callable):
        action("made")


@pytest.mark.parametrize(
    "backbone",
    [
        {"class_path": "os.mkdir", "args": ["made"], "init_args": {"path": "made"}},
        {"class_path": "pathlib.Path"},
        {"class_path": "fsreg.__main__.main"},
        {"class_path": "tests.test_cli.Calls", "init_args": {"action": "os.mkdir"}},
        {"class_path": "fsreg.nn.backbones.Torchvision", "init_args": {"name": "${oc.env:HOME}"}},
    ],
)
def test_a_checkpoint_can_call_nothing_but_modules(backbone, finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint = torch.load(finished.best, weights_only=True)
    checkpoint["fsreg"]["model"]["init_args"]["backbone"] = backbone
    torch.save(checkpoint, "named.ckpt")
    with pytest.raises(fsreg.InputError) as refusal:
        run(["test", "--ckpt_path=named.ckpt"])
    assert os.environ["HOME"] not in str(refusal.value)
    if "action" in str(backbone):
        refusal.match("names a function")
    else:
        with pytest.raises(fsreg.InputError):
            fsreg.load("named.ckpt")
    assert list(tmp_path.iterdir()) == [tmp_path / "named.ckpt"]


def test_a_checkpoint_holds_no_objects_and_makes_only_encoders(finished, tmp_path):
    checkpoint = torch.load(finished.best, weights_only=True)
    torch.save(checkpoint | {"object": tmp_path}, tmp_path / "pickled.ckpt")
    checkpoint["fsreg"]["schema"]["encoder"] = {"kind": "inputs.base.import_module", "name": "this"}
    torch.save(checkpoint, tmp_path / "encoder.ckpt")
    for name in ("pickled.ckpt", "encoder.ckpt"):
        with pytest.raises(fsreg.InputError):
            fsreg.load(tmp_path / name)


def test_fast_dev_run_scores_a_step_and_leaves_nothing_and_the_profiler_reports(tmp_path, monkeypatch, caplog, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "propagate", True)
    monkeypatch.setattr(logging.getLogger("lightning"), "propagate", True)
    monkeypatch.setattr("fsreg.evaluation.figures.figures", lambda *args: 1 / 0)
    flags = ["--trainer.fast_dev_run=true", "--trainer.profiler=simple", "--trainer.enable_progress_bar=true"]
    run(["fit", "--config=sines_dkt", *QUICK, *flags, "--run_dir=mine"])
    printed = capsys.readouterr()
    assert "heldout" in printed.out and "1/1" in printed.err and not any(tmp_path.iterdir())
    assert "FIT Profiler Report" in caplog.text and "A figure failed" in caplog.text


def test_a_class_in_the_current_folder_works_from_the_installed_program(tmp_path, monkeypatch, no_figures):
    (tmp_path / "my_nets.py").write_text("import torch\nclass Net(torch.nn.Tanh): ...")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    main_with(monkeypatch, "fit", "--config=sines_dkt", *SHORT, "--model.backbone=my_nets.Net", "--run_dir=run")
    assert "Net()" in repr(fsreg.load("run/checkpoints/best.ckpt"))


def test_a_full_disk_is_named_with_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(SystemExit, match=r"^fsreg: .*/config\.yaml: No space left on device$"):
        main_with(monkeypatch, "fit", "--config=sines_dkt", *SHORT, f"--run_dir={tmp_path}")


def main_with(monkeypatch, *argv):
    """`main`, without its lasting changes to the process."""
    monkeypatch.setattr(sys, "argv", ["fsreg", *argv])
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr("fsreg.cli.logging", Mock())
    monkeypatch.setattr("fsreg.cli.gc", Mock())
    main()


def test_a_models_help_fits_in_a_few_screens(capsys):
    with pytest.raises(SystemExit):
        run(["fit", "--model.help", "fsreg.NGGP"])
    text = capsys.readouterr().out
    assert len(text.splitlines()) < 160 and "--model.warp_lr" in text and "SplineWarp" in text


def test_a_table_of_format_1_is_tested_on_its_own_split_only(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(stored := ROOT / "tests/stored/format_1")
    arguments = [f"--ckpt_path={stored}/stopped_table/checkpoints/best.ckpt", "--data.path=cells.csv", *SHORT]
    run(["test", *arguments, f"--run_dir={tmp_path / 'same'}"])
    for stage, other in [("test", "--data.seed=1"), ("validate", "--data.held_out=0.3")]:
        with pytest.raises(fsreg.InputError, match="may have been trained on"):
            run([stage, *arguments, other, f"--run_dir={tmp_path / 'other'}"])


def test_generated_tasks_can_be_scored_with_any_seed(finished, tmp_path, no_figures):
    run(["test", f"--ckpt_path={finished.best}", f"--run_dir={tmp_path}", "--trainer.logger=false", "--data.seed=1"])
    assert RunFolder(tmp_path).read_results()["test"] != finished.read_results()["test"]
