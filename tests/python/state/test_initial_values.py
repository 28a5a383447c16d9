import copy
import pickle

import numpy as np
import pytest

import fatwood as fw
from fatwood import nn
from support import FLOATS, assert_same, counts_memory, linux_only, run_python


def build(seed=0):
    fw.manual_seed(seed)
    return nn.Sequential(nn.Embedding(300, 70), nn.Linear(70, 70), nn.Linear(70, 70), nn.BatchNorm1d(70))


def assert_same_state(found, expected):
    for name, tensor in expected.state_dict().items():
        assert_same(found.state_dict()[name], tensor)


def test_a_model_too_large_for_any_memory_can_be_built_and_handled():
    model = nn.Sequential(nn.Linear(2**25, 2**25), nn.LayerNorm(2**48))
    twin = copy.deepcopy(model).half().eval().requires_grad_(False)
    assert [tensor.nbytes for tensor in twin.state_dict().values()] == [2**51, 2**26, 2**49, 2**49]
    assert twin.collect()[0].shape == (2**25, 2**25)
    assert "in_features=33554432" in repr(twin)
    with pytest.raises(MemoryError):
        twin[0].weight.numpy()


@linux_only
@counts_memory
def test_building_and_loading_neither_allocates_nor_fills(path):
    fw.save({"weight": fw.zeros(4096, 4096), "bias": fw.zeros(4096)}, path)
    code = """
        import sys, fatwood as fw
        def peaks():
            return [int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(("VmPeak", "VmHWM"))]
        before = peaks()
        model = fw.nn.Linear(4096, 4096)
        model.load(sys.argv[1])
        print(*(after - before for after, before in zip(peaks(), before)))
    """
    addresses, resident = map(int, run_python(code, path).split())
    assert addresses < 2.5 * path.stat().st_size / 1024  # A file with checksums is mapped twice.
    assert resident < 8192


def test_a_seed_gives_the_same_values_in_any_order_and_on_any_threads():
    forwards, backwards, threads = build(), build(), fw.get_num_threads()
    for tensor in forwards.state_dict().values():
        tensor.numpy()
    fw.manual_seed(99)
    fw.set_num_threads(3)
    try:
        for tensor in reversed(backwards.state_dict().values()):
            tensor.numpy()
    finally:
        fw.set_num_threads(threads)
    assert_same_state(backwards, forwards)
    assert (forwards[1].weight != forwards[2].weight).float().mean() > 0.99
    assert (forwards[0].weight != build(1)[0].weight).float().mean() > 0.99


def test_only_a_seeded_run_repeats_in_another_process():
    code = "import sys, fatwood as fw; sys.argv[1:] and fw.manual_seed(5); print(fw.nn.Linear(2, 2).weight.tolist())"
    assert run_python(code, "seeded") == run_python(code, "seeded")
    assert run_python(code) != run_python(code)


@pytest.mark.parametrize(
    "change",
    [copy.deepcopy, lambda model: model.bfloat16().double(), lambda model: pickle.loads(pickle.dumps(model))],
)
def test_it_makes_no_difference_whether_values_were_read_before(change):
    read, unread = build(), build()
    for tensor in read.state_dict().values():
        tensor.numpy()
    assert_same_state(change(unread), change(read))


def test_handles_taken_before_the_first_read_share_its_memory():
    layer = nn.Linear(3, 3)
    state, twin = layer.state_dict(), copy.deepcopy(layer)
    state["weight"].fill_(5)
    layer.load_state_dict({"bias": fw.full((3,), 7.0)}, strict=False)
    assert (layer.weight.sum().item(), state["bias"].tolist()) == (45, [7, 7, 7])
    assert max(twin.weight.max(), twin.bias.max()) < 1


def test_a_copy_into_one_parameter_leaves_another_with_the_same_initial_value_alone():
    model = nn.ParameterList([fw.rand(4)])
    model.append(fw.Parameter(model[0]))
    model.load_state_dict({"0": fw.full((4,), 7.0)}, strict=False)
    assert (model[0].tolist(), bool(model[1].max() < 1)) == ([7] * 4, True)


def test_unread_values_are_saved_with_their_ties_and_survive_a_failed_load(path):
    model = build()
    model[2].weight = model[1].weight
    model.save(path)
    saved = fw.load(path)
    assert saved["1.weight"].is_same(saved["2.weight"])
    assert_same(saved["1.weight"], build()[1].weight)

    other = build(1)
    with pytest.raises(fw.ApplyError):
        other.load_state_dict({**saved, "3.bias": fw.zeros(1)})
    assert_same_state(other, build(1))


@pytest.mark.parametrize("dtype", FLOATS)
def test_random_values_follow_their_distributions(dtype):
    fw.manual_seed(0)
    unit, normal = (make(200_001, dtype=dtype).double().numpy() for make in (fw.rand, fw.randn))
    levels = [0.02275, 0.15866, 0.5, 0.84134, 0.97725]
    assert 0 <= unit.min() <= unit.max() < 1
    np.testing.assert_allclose(np.quantile(unit, levels), levels, atol=0.01)
    np.testing.assert_allclose(np.quantile(normal, levels), [-2, -1, 0, 1, 2], atol=0.03)
    for lag in (1, 2**14):
        assert abs(np.corrcoef(normal[lag:], normal[:-lag])[0, 1]) < 0.01


def test_random_integers_are_refused():
    with pytest.raises(TypeError, match="floating-point"):
        nn.Linear(2, 2, dtype=fw.int32)
