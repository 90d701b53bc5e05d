"""W&B, offline, read back from its own files."""

import json
import struct

import pytest
import wandb
import yaml
from wandb.proto.wandb_internal_pb2 import Record

import fsreg
from fsreg.cli import run
from fsreg.runs.folder import RunFolder
from tests.helpers import QUICK, ROOT, logged

BLOCK, HEADER = 32768, 7


def records(path):
    """A `.wandb` file is a LevelDB log: blocks of fragments, each after a checksum, a length and a kind."""
    data, position, pending = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(data):
        if (left := BLOCK - position % BLOCK) < HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def fit(folder, *arguments):
    run(["fit", "--config=sines_nggp", *QUICK, "--trainer.max_steps=20", f"--run_dir={folder}", *arguments])


def test_without_a_login_an_offline_run_holds_the_metrics_config_figures_and_model(tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    start = wandb.init

    def start_offline_only(**options):
        assert options["mode"] == "offline"
        return start(**options)

    monkeypatch.setattr(wandb, "init", start_offline_only)
    fit(tmp_path, "--wandb.log_model=true")
    (path,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    stored = list(records(path))
    rows = [{"/".join(i.nested_key) or i.key: json.loads(i.value_json) for i in r.history.item} for r in stored]
    assert {row["step"]: row["val/loss"] for row in rows if "val/loss" in row} == logged(tmp_path, "val/loss")
    keys = {key for row in rows for key in row}
    assert {f"train/{name}" for name in ("loss", "gradient_norm", "noise", "jitter", "tasks_per_second")} <= keys
    for key in ("test/heldout/nll", "tasks", "figures/predictions", "figures/calibration", "figures/warp"):
        assert any(found.startswith(key) for found in keys)
    assert len(list(path.parent.glob("files/media/images/**/*.png"))) == 4
    config = {item.key: json.loads(item.value_json) for record in stored for item in record.run.config.update}
    assert config["model"]["class_path"] == "fsreg.NGGP"
    assert config["fingerprint"] == RunFolder(tmp_path).read_results()["source"]["fingerprint"]
    assert "commit" in config
    assert "model" in {record.artifact.type for record in stored}


def test_a_resumed_run_keeps_its_id(tmp_path, monkeypatch, no_figures):
    with monkeypatch.context() as patch:
        patch.setattr(fsreg.NGGP, "on_test_start", lambda self: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fit(tmp_path)
    fit(tmp_path)
    assert len({path.name for path in tmp_path.glob("wandb/offline-run-*/*.wandb")}) == 1
    assert RunFolder(tmp_path).read_results()["steps"] == 20


@pytest.mark.parametrize("target", ["wandb.init", "wandb.Run.log"])
def test_a_wandb_failure_never_ends_training(target, tmp_path, monkeypatch, caplog, no_figures):
    monkeypatch.setattr(target, lambda *args, **kwargs: 1 / 0)
    fit(tmp_path)
    assert RunFolder(tmp_path).read_results()["steps"] == 20
    assert caplog.text.count("W&B failed") == 1


def test_another_logger_is_one_line(tmp_path, no_figures):
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": str(tmp_path / "other")}}
    fit(tmp_path / "run", f"--trainer.logger={json.dumps(logger)}")
    (other,) = tmp_path.glob("other/**/metrics.csv")
    assert logged(other.parent, "val/loss") == logged(tmp_path / "run", "val/loss")
    assert not (tmp_path / "run" / "wandb").exists()


def test_the_sweep_files_command_runs_and_logs_its_metric_under_the_agents_id(tmp_path, monkeypatch, no_figures):
    sweep = yaml.safe_load((ROOT / "examples" / "sweep.yaml").read_text())
    chosen = [f"--{name}={space.get('min') or space['values'][0]}" for name, space in sweep["parameters"].items()]
    monkeypatch.setenv("WANDB_RUN_ID", "fromagent")
    wandb.teardown()  # so that W&B reads the environment again
    run([*sweep["command"][3:-1], *chosen, *QUICK, "--trainer.max_steps=3", f"--run_dir={tmp_path}"])
    wandb.teardown()
    assert RunFolder(tmp_path).read_config()["model"]["init_args"]["lr"] == sweep["parameters"]["model.lr"]["min"]
    assert list(logged(tmp_path, sweep["metric"]["name"])) == [1, 2, 3]
    assert [path.name for path in tmp_path.glob("wandb/offline-run-*/*.wandb")] == ["run-fromagent.wandb"]
