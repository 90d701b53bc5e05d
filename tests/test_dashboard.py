"""W&B, read back from its own files. It runs offline, or against a server on this machine."""

import json
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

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


def stored_in(folder):
    (path,) = folder.glob("wandb/*run-*/*.wandb")
    return list(records(path))


def values(items):
    return {"/".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items}


def summary(folder):
    return values(item for record in stored_in(folder) for item in record.summary.update)


class Server(BaseHTTPRequestHandler):
    """Knows any key, and nothing else."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.dumps({"data": {"viewer": {"id": "1", "entity": "me", "username": "me"}}}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def fresh(tmp_path, monkeypatch, caplog):
    """W&B as it is in a new process of a user with no settings, whose host is a port that nothing answers."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.chdir(tmp_path)
        caplog.set_level("INFO", "fsreg")
        wandb.teardown()
        yield
        wandb.teardown()


@pytest.fixture
def modes(fresh, tmp_path, monkeypatch):
    """The modes in which runs are asked to start, for a user who has logged in. They all start offline."""
    asked, start = [], wandb.init
    monkeypatch.setattr(wandb, "init", lambda mode, **rest: asked.append(mode) or start(mode="offline", **rest))
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        host = f"127.0.0.1:{server.server_port}"
        monkeypatch.setenv("WANDB_BASE_URL", f"http://{host}")
        (tmp_path / "netrc").write_text(f"machine {host}\n  login user\n  password {'0' * 40}\n")
        yield asked
        server.shutdown()


def test_a_login_is_found_and_the_mode_is_said_once(modes, tmp_path, caplog, no_figures):
    fit(tmp_path / "run", "--restarts=2")
    assert modes == ["online"] * 3 and caplog.text.count("W&B: online, since you are logged in to http://127") == 1


def test_wandb_offline_beats_a_login(modes, tmp_path, caplog, no_figures):
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/settings").write_text("[default]\nmode = offline\n")
    fit(tmp_path / "run")
    assert modes == ["offline"] and "W&B: offline, since your W&B settings say so" in caplog.text


def test_a_node_that_cannot_reach_the_host_tries_once(fresh, tmp_path, monkeypatch, caplog, no_figures):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("WANDB_HTTP_TIMEOUT", "1")
    monkeypatch.setattr(wandb, "login", login := Mock(wraps=wandb.login))
    fit(tmp_path / "run", "--restarts=2")
    assert login.call_count == 1 and "cannot be reached" in caplog.text
    assert len(list(tmp_path.glob("run/**/offline-run-*/*.wandb"))) == 3


def test_without_a_login_an_offline_run_holds_the_metrics_config_figures_and_model(fresh, tmp_path, caplog):
    fit(tmp_path, "--wandb.log_model=true")
    assert "W&B: offline, since you are not logged in" in caplog.text
    (path,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    stored = list(records(path))
    rows = [values(record.history.item) for record in stored]
    losses = {row["trainer/global_step"]: row["val/loss"] for row in rows if "val/loss" in row}
    assert losses == logged(tmp_path, "val/loss")
    assert summary(tmp_path)["val/loss"] == pytest.approx(min(losses.values()))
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


def test_a_resumed_offline_run_keeps_its_id_and_asks_to_be_appended(tmp_path, monkeypatch, no_figures):
    with monkeypatch.context() as patch:
        patch.setattr(fsreg.NGGP, "on_test_start", lambda self: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fit(tmp_path)
    fit(tmp_path)
    first, second = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert first.name == second.name
    assert all(any(record.run.resume for record in records(path)) for path in (first, second))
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


def test_a_sweeps_trial_is_one_run_whose_score_is_the_folds_mean_of_the_best_restarts(
    fresh, tmp_path, monkeypatch, no_figures
):
    sweep = yaml.safe_load((ROOT / "examples" / "sweep.yaml").read_text())
    chosen = [f"--{name}={space.get('min') or space['values'][0]}" for name, space in sweep["parameters"].items()]
    monkeypatch.setenv("WANDB_RUN_ID", "fromagent")
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    short, folder, metric = [*chosen, *QUICK, "--trainer.max_steps=3"], tmp_path / "folds", sweep["metric"]["name"]
    run([*sweep["command"][3:-1], *short, "--run_dir=plain"])
    assert RunFolder(tmp_path / "plain").read_config()["model"]["init_args"]["lr"] == 0.0003
    assert summary(tmp_path / "plain")[metric] == pytest.approx(min(logged(tmp_path / "plain", metric).values()))
    folds = ["--config=gebco_dkt", "--data.folds=2", "--data.points=40", "--restarts=2"]
    run(["fit", *folds, *QUICK, "--trainer.max_steps=3", f"--run_dir={folder}"])
    assert [path.name for path in folder.rglob("offline-run-*/*.wandb")] == ["run-fromagent.wandb"]
    best = [
        min(min(logged(child, metric).values()) for child in fold.glob("restart_*")) for fold in folder.glob("fold_*")
    ]
    assert summary(folder)[metric] == pytest.approx(sum(best) / 2)
