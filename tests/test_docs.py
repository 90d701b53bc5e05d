"""The manual's code runs as written, and its links lead somewhere."""

import re
import shlex
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import xarray
from PIL import Image

from fsreg.cli import run
from fsreg.runs.report import find_runs
from tests.helpers import QUICK, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.S | re.M)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", ["python.md", "architecture.md"])
def test_python_blocks(page, tmp_path):
    exec("\n".join(blocks(page, "python")), {"__name__": "example"})
    assert list(tmp_path.glob("runs/**/results.json"))


def test_configuration_commands_and_file(tmp_path, capsys):
    for line in "".join(blocks("configuration.md", "bash")).splitlines():
        with pytest.raises(SystemExit, match="0") if "help" in line else nullcontext():
            run(shlex.split(line)[1:] + (QUICK if "--config" in line else []))
    (tmp_path / "mine.yaml").write_text(blocks("configuration.md", "yaml")[0])
    run(["fit", "--config=mine.yaml", "--trainer.max_steps=2", *QUICK])
    assert len(list(tmp_path.glob("runs/**/results.json"))) == 5
    assert "neighbor_features" in capsys.readouterr().out


def write_users_files():
    """The files that the manual's commands name."""
    random = np.random.default_rng(0)
    cells = pd.DataFrame({"cell": np.repeat(range(8), 6), "cycle": random.random(48), "capacity": random.random(48)})
    for name in ("cells", "support", "query"):
        cells.to_csv(f"{name}.csv", index=False)
    Image.fromarray(random.integers(0, 256, (8, 8), np.uint8)).save("part.png")
    parts = {"part": cells["cell"], "photo": "part.png", "wear": cells["capacity"]}
    pd.DataFrame(parts).to_csv("parts.csv", index=False)
    axes = {"lat": np.linspace(40, 50, 100), "lon": np.linspace(0, 20, 100)}
    xarray.Dataset({"elevation": (("lat", "lon"), random.random((100, 100)))}, axes).to_netcdf("GEBCO_2024.nc")


@pytest.mark.parametrize("page", ["../README.md", "own-data.md", "tdgp.md"])
def test_commands_run_for_two_steps(page, tmp_path, fake_data):
    write_users_files()
    commands = [shlex.split(line, comments=True) for line in "".join(blocks(page, "bash")).splitlines()]
    for command in commands:
        arguments = command[2:] if command[0] == "python" else command[1:]
        if arguments[0] == "fit":
            arguments += [*QUICK, "--trainer.max_steps=2", "--trainer.logger=false"]
            arguments += ["--data.size=28"] if "images_nggp" in command else []
            arguments += [f"--data.path={fake_data / 'uci'}"] if "uci_tdgp" in command else []
        run(arguments)
    outputs = [*tmp_path.glob("out.csv"), *find_runs(tmp_path)]
    assert len(outputs) == len(commands) > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_architecture_page_lists_every_module_and_no_other():
    rows = re.findall(r"^\| `([\w/]+)/` \|[^|]+\|(.+)\|$", (ROOT / "docs/architecture.md").read_text(), re.M)
    listed = {f"{folder}/{name}.py" for folder, names in rows for name in re.findall(r"`(\w+)`", names)}
    files = [path for folder in ("fsreg", "callbacks", "datamodules") for path in (ROOT / folder).rglob("[!_]*.py")]
    assert listed == {path.resolve().relative_to(ROOT.resolve()).as_posix() for path in files}
