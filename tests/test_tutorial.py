import re
import shlex

import numpy as np
import pandas as pd

from fsreg.cli import run
from tests.helpers import ROOT, SEED


def test_the_tutorial_runs_and_its_predictions_follow_the_new_cell(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            _, *argv = shlex.split(code.replace("\\\n", ""))
            run(argv + ([f"--seed_everything={SEED}", "--trainer.logger=false"] if argv[0] == "fit" else []))
    truth, predictions = names["new"]["capacity"][6:].to_numpy(), names["predictions"]
    assert np.abs(predictions["median"] - truth).mean() < 0.25 * truth.std()
    assert names["inside"].mean() > 0.6
    assert np.abs(names["table"]["median"] - predictions["median"]).mean() < 0.1 * truth.std()
    assert names["curves"].shape == (100, 48)
    assert pd.read_csv("next.csv")["celsius"].between(10, 40).tolist() == [True, True]
    assert (tmp_path / "predictions.png").read_bytes().startswith(b"\x89PNG")
