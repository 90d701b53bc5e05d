import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real benchmark files."""
    if "FSREG_DATA" not in os.environ:
        pytest.skip("set FSREG_DATA to run the tests on real data")
    return Path(os.environ["FSREG_DATA"]).resolve()
