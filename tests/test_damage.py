"""Damaged files, failed writes, and writers that meet."""

import errno
import fcntl
import os
import random
import resource
import shutil
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from torch.testing import assert_close

import fsreg
from fsreg.datamodules import Arrays, Sines
from fsreg.files import replacing
from fsreg.inference.checkpoint import read_checkpoint, upgrade
from fsreg.runs.folder import RunFolder
from fsreg.runs.lock import owning
from tests.helpers import ROOT, full_disk, logged, weights

pytestmark = pytest.mark.usefixtures("no_figures")


def fit(folder):
    data = Sines(validation_tasks=2, test_tasks=2)
    return fsreg.fit(fsreg.DKT(), data, max_steps=20, run_dir=folder, logger=False, enable_progress_bar=False)


def flip(path, position, bit=0):
    content = bytearray(path.read_bytes())
    content[position] ^= 1 << bit
    path.write_bytes(content)


def test_a_flipped_bit_is_refused_or_changes_nothing(tmp_path):
    path = Path(shutil.copy(ROOT / "tests/stored/format_1/cnp.ckpt", tmp_path))
    whole, choose, refused = read_checkpoint(path), random.Random(0), 0
    for _ in range(300):
        place = choose.randrange(path.stat().st_size), choose.randrange(8)
        flip(path, *place)
        try:
            read = read_checkpoint(path)
            assert_close(read["state_dict"], whole["state_dict"], rtol=0, atol=0)
            assert read["fsreg"] == whole["fsreg"]
        except fsreg.InputError:
            refused += 1
        flip(path, *place)
    assert refused > 100


def test_after_a_full_disk_and_a_damaged_last_checkpoint_a_run_resumes_from_its_best(tmp_path, monkeypatch, caplog):
    whole, stopped = RunFolder(tmp_path / "whole"), RunFolder(tmp_path / "stopped")
    fit(whole.path)
    step = fsreg.DKT.training_step

    def fill_the_disk(model, *args):
        if model.global_step == 5:
            patch.setattr(os, "fsync", full_disk)
            patch.setattr("fsreg.runs.loggers.replace_text", lambda *args: None)
        return step(model, *args)

    with monkeypatch.context() as patch, pytest.raises(fsreg.TrainingError, match="No space left"):
        patch.setattr(fsreg.DKT, "training_step", fill_the_disk)
        fit(stopped.path)
    assert fsreg.load(stopped.last).trained_steps == 4
    assert set(stopped.checkpoints.iterdir()) == {stopped.best, stopped.last}
    flip(stopped.last, 500)
    flip(stopped.best, 500)
    with pytest.raises(fsreg.InputError, match="damaged: delete"):
        fit(stopped.path)
    flip(stopped.best, 500)
    fit(stopped.path)
    assert "resumes from its best" in caplog.text
    assert_close(weights(stopped.path), weights(whole.path), rtol=0, atol=0)
    assert logged(stopped.path, "val/loss") == logged(whole.path, "val/loss")


def test_patience_goes_on_from_where_a_run_of_format_1_stopped():
    checkpoint = torch.load(ROOT / "tests/stored/format_1/stopped/checkpoints/last.ckpt", weights_only=True)
    checkpoint["fsreg"]["config"]["patience"], stopping = 5, EarlyStopping("val/loss")
    stopping.load_state_dict(upgrade(checkpoint, "")["callbacks"][stopping.state_key])
    assert (stopping.wait_count, stopping.patience, stopping.best_score) == (1, 5, pytest.approx(0.93592, abs=1e-5))


def test_a_missing_permission_is_not_called_damage(tmp_path, monkeypatch):
    def forbid(*args):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(Path, "open", forbid)
    with pytest.raises(fsreg.InputError, match=r"cannot read .*: Permission denied"):
        fsreg.load(tmp_path / "best.ckpt")


def test_two_writers_of_one_file_never_mix_or_swap(tmp_path):
    path = tmp_path / "out.csv"
    with replacing(path) as slow:
        slow.write(b"slow, ")
        slow.flush()
        with replacing(path) as quick:
            quick.write(b"quick")
        assert path.read_text() == "quick"
        slow.write(b"and whole")
    assert path.read_text() == "slow, and whole" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_only_the_requeued_job_takes_over_a_killed_jobs_folder(code, tmp_path, monkeypatch):
    def unsupported(*args):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setenv("SLURM_JOB_ID", "42")
    with owning(tmp_path / "running"):
        shutil.copytree(tmp_path / "running", tmp_path / "killed")
    assert not (tmp_path / "running/.owner").exists()
    for job in ("42", "4"):
        monkeypatch.setenv("SLURM_JOB_ID", job)
        with pytest.raises(fsreg.InputError, match=r"another job .* delete"):
            fit(tmp_path / "killed")
    monkeypatch.setenv("SLURM_JOB_ID", "42")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert fit(tmp_path / "killed")["steps"] == 20


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_table_too_large_for_the_memory_allowed_is_refused_before_training(tmp_path):
    x = torch.rand(11_500, 2, generator=torch.Generator().manual_seed(0))
    in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + 15 * 10**8, before[1]))
    try:
        with pytest.raises(fsreg.InputError, match=r"needs 2\.3 GB more"):
            fsreg.fit("table_dkt", Arrays(x, x.sum(1)), run_dir=tmp_path, logger=False)
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
