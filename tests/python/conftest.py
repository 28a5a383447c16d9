import signal

import hypothesis
import pytest

hypothesis.settings.register_profile("repeatable", deadline=None, derandomize=True, database=None, max_examples=300)
hypothesis.settings.load_profile("repeatable")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bpk"


@pytest.fixture(autouse=True, scope="session")
def _hear_ctrl_c():
    """A shell starts a background job with SIGINT ignored, which the processes that tests interrupt would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
