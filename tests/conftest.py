import os
import shutil
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
# The matrices are small, and parallel workers already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def _absent(reason):
    (pytest.fail if os.environ.get("GWSOURCE_FULL_TESTS") else pytest.skip)(reason)


def pytest_runtest_setup(item):
    if item.get_closest_marker("mf6") and shutil.which("mf6") is None:
        _absent("mf6 is not on PATH; install conda-forge's modflow6")


@pytest.fixture(scope="session")
def shared():
    """The folder of others' material beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        _absent("the outside material in ../shared is absent")
    return folder
