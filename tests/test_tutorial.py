import re
import shlex

import numpy as np
import torch

from fsreg.cli import run
from tests.helpers import QUICK, ROOT


def test_the_tutorial_runs_and_its_predictions_follow_the_new_cell(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            _, *argv = shlex.split(code.replace("\\\n", ""))
            run(argv + ([*QUICK, "--trainer.max_steps=300", "--trainer.logger=false"] if argv[0] == "fit" else []))
    new, predictions = names["new"], names["predictions"]
    assert (predictions["median"] - new["capacity"]).abs().mean() < 0.2 * new["capacity"].std()
    assert names["inside"].mean() > 0.7
    np.testing.assert_allclose(predictions["mean"], names["cell"].predict(new).mean, rtol=1e-6)
    assert names["curves"].shape == (100, 49)
    torch.testing.assert_close(names["reloaded"].predict(new).median, names["own"].predict(new).median)
    assert (tmp_path / "predictions.png").read_bytes().startswith(b"\x89PNG")
