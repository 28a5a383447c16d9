"""Real weights, against safetensors' own reading of them."""

import pytest
import safetensors.numpy
from huggingface_hub import hf_hub_download

import fatwood as fw
from support import assert_same


@pytest.fixture(scope="module")
def weights():
    return safetensors.numpy.load_file(hf_hub_download("openai-community/gpt2", "model.safetensors"))


@pytest.mark.parametrize(("durable", "zero_copy"), [(True, False), (False, True)])
def test_gpt2_round_trips_bit_for_bit(weights, tmp_path, durable, zero_copy):
    path = tmp_path / "gpt2.bpk"
    fw.save(weights, path, durable=durable)
    state = fw.load(path, zero_copy=zero_copy, verify=True)
    path.unlink()
    assert list(state) == list(weights)
    for name, array in weights.items():
        assert_same(state[name], array)
