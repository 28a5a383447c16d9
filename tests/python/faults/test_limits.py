import pytest

from support import counts_memory, extremes, linux_only

pytestmark = [linux_only, counts_memory]


@pytest.mark.parametrize("make", extremes.PAST_A_LIMIT.values(), ids=extremes.PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused_under_a_cap_of_1_gib(make, path):
    path.write_bytes(make())
    outcome, _, _ = extremes.loading(path)
    path.unlink()
    assert "limit of" in outcome


@pytest.mark.parametrize("form", ["burnpack", "safetensors", "pt", "npz", "shards"])
def test_each_tensor_takes_a_bounded_amount_of_memory(form, tmp_path):
    count, _, peak = extremes.loading(extremes.many(20_000, form, tmp_path))
    assert count == 20_000
    assert peak < 20_000 * 2500 + (8 << 20)
