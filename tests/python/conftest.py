import hypothesis
import pytest

hypothesis.settings.register_profile("repeatable", deadline=None, derandomize=True, database=None, max_examples=300)
hypothesis.settings.load_profile("repeatable")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bpk"
