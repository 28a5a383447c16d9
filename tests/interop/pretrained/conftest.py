import pytest
import torch
import transformers


@pytest.fixture(autouse=True)
def _seeded_and_without_bars():
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    yield
    transformers.logging.enable_progress_bar()
