import os
import re
import tempfile

import pytest
from hypothesis import settings

from benchmarks.shared_data import SHARED_DATA

pytest_plugins = ["tests.browser"]

# Several test processes share few cores, and BLAS threads would only fight over them.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI sets the variable wherever the public data is present."""
    report = yield
    if os.environ.get("RMO_TESTS_NEED_DATA") and report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
        if re.search(r"\bdata\b", reason):
            report.outcome, report.longrepr = "failed", f"The public data is there. {reason}"
    return report


def pytest_collection_modifyitems(items):
    """By default, the virtual clock idles for 42 turns of the event loop before each jump."""
    for item in items:
        if item.get_closest_marker("looptime"):
            item.add_marker(pytest.mark.looptime(noop_cycles=0))


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public data in ../shared/data")
    return SHARED_DATA


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "AZURE_OPENAI_")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True, scope="session")
def own_temporary_folder(tmp_path_factory):
    """A failed run with no journal leaves one there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("t")))
        yield
