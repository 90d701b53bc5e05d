"""The manual's code runs as written, and its links lead somewhere."""

import re
import shlex
from contextlib import nullcontext

import pytest

from fsreg.cli import run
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
