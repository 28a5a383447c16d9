"""`fatwood.safetensors` on a GPU. No torch runs on the stand-in, so these call what lies beneath its conversion."""

import pytest

import driver
import fatwood as fw
from driver import noise, stand_in_only
from fatwood.safetensors.numpy import save, save_file
from support import assert_same, flip

STATE = {f"t{number:02}": noise((100, 50 + number), seed=number) for number in range(40)}


@pytest.fixture
def opened(path):
    save_file(STATE, path)
    return lambda: fw._native.SafetensorsFile.open(path, True, False, "cuda:0")


def test_tensors_and_slices_arrive_on_the_gpu(opened):
    file = opened()
    for name, tensor in file.tensors().items():
        assert tensor.is_cuda
        assert_same(tensor.cpu(), STATE[name])
    for key in [..., slice(10, 60), (slice(None), slice(3, 40, 2)), (None, -1)]:
        part = file.slice_for_torch("t07", key)
        assert part.is_cuda
        assert_same(part.cpu(), STATE["t07"][key])


@stand_in_only
@pytest.mark.parametrize("fetch", [lambda file, name: file.tensor(name), lambda file, name: file.slice(name, ...)])
def test_a_loop_over_the_keys_shares_its_reads(fetch, opened):
    file = opened()
    driver.reset()
    tensors = {name: fetch(file, name) for name in STATE}
    assert driver.counts()["cuStreamSynchronize"] == 2
    for name, tensor in tensors.items():
        assert_same(tensor.cpu(), STATE[name])


def test_damage_is_found_on_the_way(opened, path):
    flip(path, -1)
    with pytest.raises(fw.ChecksumError, match="t39"):
        opened().tensor("t39")


def test_tensors_on_the_gpu_are_saved_as_those_on_the_host():
    assert save({name: fw.from_numpy(array).cuda() for name, array in STATE.items()}) == save(STATE)
