"""Real processes: several ranks, signals, kills, and jobs that start together."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch.testing import assert_close

import fsreg
from fsreg.cli import run
from fsreg.runs.folder import RunFolder
from tests.helpers import QUICK, ROOT, TRAIN, logged, run_process, weights

BARE = [*QUICK, "--trainer.accelerator=cpu", "--trainer.logger=false"]
SHARED = ["--trainer.max_steps=6", "--data.tasks_per_step=4", "--data.test_tasks=7", "--data.validation_tasks=1"]
RANK_CASES = {
    # Behind an RBF kernel a ReLU's bias can have a gradient of pure rounding error, which Adam turns into a full step.
    "dkt": ["--config=paper/sines_dkt", "--model.backbone.activation=tanh"],
    "nggp": ["--config=paper/sines_nggp", "--model.warp.loss_tolerance=1e-4", "--model.warp.width=8"],
    "tdgp": ["--config=sines_tdgp", "--restarts=1"],
    "poisoned": ["--config=sines_nggp", "--data=tests.cluster_job.OneBadTask"],
    "maml": ["--config=data/sines", "--config=baselines/maml"],
    "folds": ["--config=gebco_dkt", "--data.folds=2", "--data.support=20"],
}
PREDICT_CASES = ["dkt", "nggp", "tdgp", "maml"]
JOB = [sys.executable, "-m", "tests.cluster_job"]


def command(folder, *arguments):
    return ["fit", *arguments, *BARE, f"--run_dir={folder}"]


def slurm(tasks, rank=0):
    """The variables of one of the tasks that srun starts on a node."""
    job = {"JOB_ID": 4242, "JOB_NAME": "fsreg", "NODELIST": "127.0.0.1", "JOB_NUM_NODES": 1, "STEP_ID": 0, "NODEID": 0}
    task = {"NTASKS": tasks, "NTASKS_PER_NODE": tasks, "PROCID": rank, "LOCALID": rank}
    return {f"SLURM_{name}": str(value) for name, value in (job | task).items()}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def children(process):
    """The processes that `process` has started, by their command lines."""
    ids = [one for path in Path(f"/proc/{process.pid}/task").glob("*/children") for one in path.read_text().split()]
    return {Path(f"/proc/{one}/cmdline").read_text(): int(one) for one in ids}


def write_tables(root):
    """Tasks of unlike sizes, which are predicted in separate pieces. The last has no support."""
    for name, sizes in {"support": [2, 9, 40, 0], "query": [30, 1, 7, 3]}.items():
        x = np.random.default_rng(len(name)).uniform(-5, 5, sum(sizes)).round(4)
        frame = pd.DataFrame({"task": np.repeat(list("abcd"), sizes), "x": x, "y": np.sin(x)})
        frame.sample(frac=1, random_state=0).to_csv(root / f"{name}.csv", index=False)


def predict(root, case, output):
    tables = [f"--{name}={root / name}.csv" for name in ("support", "query")]
    return ["predict", f"--ckpt_path={RunFolder(root / case).best}", *tables, f"--output={root / case / output}.csv"]


@contextmanager
def started(*arguments, env=os.environ, **options):
    # An earlier test may have started W&B's service, which the process would share in place of having its own.
    options["env"] = {name: value for name, value in env.items() if name != "WANDB_SERVICE"}
    process = subprocess.Popen(
        list(map(str, arguments)), stderr=subprocess.PIPE, text=True, start_new_session=True, **options
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def exit_code(process):
    errors = process.communicate(timeout=240)[1]
    # When one torchrun leaves first, the other may log a traceback of its own.
    own = [line for line in errors.splitlines() if "distributed/elastic/agent" not in line]
    assert "Traceback" not in "".join(own), errors
    return process.returncode


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


def means(folder):
    test = RunFolder(folder).read_results()["test"]
    return {
        (name, k): v["mean"] if isinstance(v, dict) else v for name, scores in test.items() for k, v in scores.items()
    }


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    """Every case, trained and then used for predictions by two torchrun nodes on localhost."""
    root = tmp_path_factory.mktemp("nodes")
    commands = [
        " ".join([*command(root / name, *case), *SHARED, "--trainer.num_nodes=2"]) for name, case in RANK_CASES.items()
    ]
    write_tables(root)
    commands += [" ".join([*predict(root, case, "two"), "--trainer.num_nodes=2"]) for case in PREDICT_CASES]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    # as under `srun torchrun`, whose tasks are the nodes. SLURM's ranks are the wrong way round
    first_node, second_node = ({"cwd": ROOT, "env": os.environ | slurm(2, rank)} for rank in (1, 0))
    with (
        started(*torchrun, "--node-rank=0", *JOB[1:], *commands, **first_node) as first,
        started(*torchrun, "--node-rank=1", *JOB[1:], *commands, **second_node) as second,
    ):
        assert (exit_code(first), exit_code(second)) == (0, 0)
    return root


@pytest.mark.parametrize("case", RANK_CASES)
def test_two_ranks_train_and_score_as_one_does(case, two_nodes, tmp_path, no_figures):
    """Seven test tasks do not divide by two, and one validation task leaves a rank with none."""
    run([*command(tmp_path, *RANK_CASES[case]), *SHARED])
    assert_close(weights(two_nodes / case), weights(tmp_path), rtol=1e-3, atol=2e-4)
    assert means(two_nodes / case) == pytest.approx(means(tmp_path), rel=1e-3, abs=1e-3)
    if case != "folds":
        for column in ("val/loss", "train/loss", "train/gradient_norm", "train/skipped_steps"):
            assert logged(two_nodes / case, column) == pytest.approx(logged(tmp_path, column), rel=1e-3, abs=1e-4)
        assert logged(two_nodes / case, "train/skipped_steps") == {6: case == "poisoned"}


@pytest.mark.parametrize("case", PREDICT_CASES)
def test_two_nodes_predict_as_one_does(case, two_nodes):
    run(predict(two_nodes, case, "one"))
    pd.testing.assert_frame_equal(*(pd.read_csv(two_nodes / case / f"{name}.csv") for name in ("one", "two")))


def test_predict_starts_its_own_ranks_in_mixed_precision(two_nodes):
    run(predict(two_nodes, "nggp", "exact"))
    run_process(*TRAIN, *predict(two_nodes, "nggp", "mixed"), "--trainer.devices=2", "--trainer.precision=bf16-mixed")
    exact, mixed = (pd.read_csv(two_nodes / "nggp" / f"{name}.csv")["q95"] for name in ("exact", "mixed"))
    assert 0 < (exact - mixed).abs().max() < 0.1


LONG = [
    "--config=paper/sines_nggp",
    "--model.warp.width=8",
    "--model.warp.loss_tolerance=1e-6",
    "--trainer.max_steps=60",
    "--trainer.log_every_n_steps=2",
]


def test_a_run_killed_again_and_again_ends_bit_identical(tmp_path, no_figures):
    run(command(tmp_path / "whole", *LONG))
    killed = command(tmp_path / "killed", *LONG)
    for moment in ("step:15", "save:24", "save:60"):
        with started(*JOB, " ".join(killed), cwd=ROOT, env=os.environ | {"DIE_AT": moment}) as process:
            assert exit_code(process) == -signal.SIGKILL
    run(killed)
    for name in ("last", "best"):
        assert_close(weights(tmp_path / "killed", name), weights(tmp_path / "whole", name), rtol=0, atol=0)
    for column in ("train/loss", "val/loss"):
        assert logged(tmp_path / "killed", column) == logged(tmp_path / "whole", column)
    assert means(tmp_path / "killed") == means(tmp_path / "whole")


def test_ctrl_c_saves_and_the_run_resumes_bit_identical(tmp_path, no_figures):
    stochastic = [f"--config={name}" for name in ("data/sines", "baselines/cnp", "baselines/meta_regularized")]
    stochastic += ["--model.backbone.backbone=fsreg.nn.backbones.MLP", "--trainer.max_steps=60"]
    run(command(tmp_path / "whole", *stochastic))
    stopped = command(tmp_path / "stopped", *stochastic)
    with started(*JOB, " ".join(stopped), cwd=ROOT, env=os.environ | {"DIE_AT": "interrupt:14"}) as process:
        assert exit_code(process) == 128 + signal.SIGINT
    assert fsreg.load(RunFolder(tmp_path / "stopped").last).trained_steps == 15
    run(stopped)
    assert_close(weights(tmp_path / "stopped"), weights(tmp_path / "whole"), rtol=0, atol=0)
    assert logged(tmp_path / "stopped", "val/loss") == logged(tmp_path / "whole", "val/loss")


@pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")
@pytest.mark.parametrize("end", ["sigterm", "killed_rank"])
def test_a_job_of_one_slurm_task_uses_two_devices_keeps_others_out_and_ends_with_a_short_message(end, tmp_path):
    endless = ["--trainer.max_steps=1000000", "--trainer.val_check_interval=50", "--trainer.logger=true"]
    arguments = [*command(tmp_path, "--config=sines_dkt"), *endless]
    with started(*TRAIN, *arguments, "--trainer.devices=2", env=os.environ | slurm(1)) as process:
        wait_for(RunFolder(tmp_path).last, process)
        with pytest.raises(fsreg.InputError, match="another job is running"):
            run(arguments)
        others = children(process)
        if end == "sigterm":  # SLURM sends it to every process, W&B's too
            assert any("wandb-core" in line for line in others)
            for one in (*others.values(), process.pid):
                os.kill(one, signal.SIGTERM)
        else:
            os.kill(next(one for line, one in others.items() if "train.py" in line), signal.SIGKILL)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode != 0 and not RunFolder(tmp_path).results.exists()
    assert "Traceback" not in errors, errors
    assert "Devices: 2 × CPU, 2 ranks, precision 32-true" in errors
    if end == "sigterm":
        assert f"saved at step {fsreg.load(RunFolder(tmp_path).last).trained_steps}:" in errors
    else:  # Lightning looks every five seconds, and may notice first
        assert "another rank has ended" in errors or "terminated with code -9" in errors


@pytest.mark.parametrize(
    ("environment", "devices", "message"),
    [
        (slurm(4), 1, "SLURM has started 4 processes"),
        (slurm(2), 4, "SLURM has started 2 processes"),
        (slurm(1) | {"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "4"}, 1, "torchrun has started 4 processes"),
    ],
)
def test_a_job_is_refused_if_its_processes_are_not_its_devices(environment, devices, message, tmp_path, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(fsreg.InputError, match=message):
        run([*command(tmp_path, "--config=sines_dkt"), f"--trainer.devices={devices}"])


def test_two_identical_commands_started_together_both_succeed(tmp_path):
    arguments = [*TRAIN, "fit", "--config", "sines_dkt", *QUICK, "--trainer.max_steps=10"]
    with started(*arguments, cwd=tmp_path) as first, started(*arguments, cwd=tmp_path) as second:
        assert (exit_code(first), exit_code(second)) == (0, 0)
    one, other = (tmp_path / "runs" / "sines_dkt").iterdir()
    assert means(one) == means(other)


@pytest.mark.parametrize(("status", "requeued"), [(0, False), (143, True), (1, False)])
def test_the_sbatch_example_uses_the_projects_python_and_requeues_a_stopped_job_only(status, requeued, tmp_path):
    stubs = {
        "srun": '"$@"',
        "run": f'echo "$1" >> ran; [ "$1" = true ] || exit {status}',
        "scontrol": 'echo "$@" > called',
    }
    for name, body in stubs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "42"}
    job = subprocess.run(["bash", ROOT / "examples" / "train.sbatch"], env=environment, cwd=tmp_path)
    assert job.returncode == status and (tmp_path / "ran").read_text().split() == ["true", "python"]
    assert [path.read_text() for path in tmp_path.glob("called")] == ["requeue 42\n"] * requeued


def test_two_tasks_of_srun_are_the_ranks_of_the_slurm_overlay(tmp_path):
    arguments = command(tmp_path, "--config=sines_nggp", "--config=hardware/slurm", "--trainer.max_steps=3")
    environment = os.environ | {"MASTER_PORT": str(free_port())}
    with (
        started(*JOB, " ".join(arguments), cwd=ROOT, env=environment | slurm(2, 0)) as first,
        started(*JOB, " ".join(arguments), cwd=ROOT, env=environment | slurm(2, 1)) as second,
    ):
        assert (exit_code(first), exit_code(second)) == (0, 0)
    trainer = RunFolder(tmp_path).read_config()["trainer"]
    assert (trainer["devices"], trainer["num_nodes"], trainer["precision"]) == (2, 1, "bf16-mixed")
