import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.fake_data import write_fake_data
from tests.helpers import SEED

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test reads the user's cache or logins, or reaches the network."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("FSREG_CACHE", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "NETRC"):
            patch.setenv(name, str(home / name.lower()))
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.delenv("WANDB_API_KEY", raising=False)
        yield


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(SEED)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real benchmark files."""
    if "FSREG_DATA" not in os.environ:
        pytest.skip("set FSREG_DATA to run the tests on real data")
    return Path(os.environ["FSREG_DATA"]).resolve()


@pytest.fixture(scope="session")
def fake_data(tmp_path_factory):
    """Small generated files in each publisher's format."""
    root = tmp_path_factory.mktemp("fake_data")
    write_fake_data(root)
    return root


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("fsreg.callbacks.figures.FigureCallback._publish", lambda *args: None)
    monkeypatch.setattr("fsreg.runs.scoring.publish_figures", lambda *args: None)
