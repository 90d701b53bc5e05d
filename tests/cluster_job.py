"""`python -m tests.cluster_job COMMAND...` runs fsreg commands in one process, and dies where DIE_AT says."""

import os
import signal
import sys
from contextlib import contextmanager

import torch

from fsreg.callbacks.figures import FigureCallback
from fsreg.cli import run
from fsreg.datamodules import Sines
from fsreg.errors import Interrupted
from fsreg.files import replacing
from fsreg.inference import checkpoint
from fsreg.models.base import Model


class OneBadTask(Sines):
    """The last task of the third step, which only the last rank sees, is not finite."""

    def training_batch(self, step, rank=0, ranks=1):
        episodes = super().training_batch(step, rank, ranks)
        if step == 2 and rank == ranks - 1:
            episodes.query.y[-1, 0] = torch.nan
        return episodes


def arrange_death(moment, step):
    training_step, reached = Model.training_step, []

    def step_or_die(model, episodes, batch_idx):
        reached.append(model.global_step)
        if moment != "save" and model.global_step == step:
            os.kill(os.getpid(), signal.SIGKILL if moment == "step" else signal.SIGINT)
        return training_step(model, episodes, batch_idx)

    @contextmanager
    def write_or_die(path):
        with replacing(path) as file:
            yield file
            if moment == "save" and reached[-1] + 1 == step and path.name == "last.ckpt":
                file.truncate(1000)
                os.kill(os.getpid(), signal.SIGKILL)

    Model.training_step, checkpoint.replacing = step_or_die, write_or_die


if __name__ == "__main__":
    FigureCallback._publish = lambda *args: None
    if "DIE_AT" in os.environ:
        moment, step = os.environ["DIE_AT"].split(":")
        arrange_death(moment, int(step))
    try:
        for line in sys.argv[1:]:
            run(line.split())
    except Interrupted as stop:
        sys.exit(stop.exit_code)
