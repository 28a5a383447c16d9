"""Torch's spellings that need no kernel, beside torch's own."""

import pytest
import torch

import fatwood as fw

FLOATS = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 complex64 complex128".split()


@pytest.mark.parametrize("name", FLOATS)
def test_finfo_is_torchs(name):
    expected = torch.finfo(getattr(torch, name))
    for dtype in (getattr(fw, name), getattr(torch, name)):
        found = vars(fw.finfo(dtype))
        assert found == {field: getattr(expected, field) for field in found}


@pytest.mark.parametrize("name", "int8 int16 int32 int64 uint8 uint16 uint32 uint64".split())
def test_iinfo_is_torchs(name):
    found, expected = vars(fw.iinfo(name)), torch.iinfo(getattr(torch, name))
    assert found == {field: getattr(expected, field) for field in found}


@pytest.mark.parametrize("kind", "Bool Byte Char Short Int Long BFloat16 Half Float Double".split())
def test_typed_tensors_have_torchs_dtypes(kind):
    ours, theirs = getattr(fw, f"{kind}Tensor"), getattr(torch, f"{kind}Tensor")
    torch.testing.assert_close(ours([1, 0]).torch(), theirs([1, 0]))
    assert isinstance(theirs([1]), ours)


def test_modes_reach_torchs_tensors():
    weight = torch.ones(1, 1, requires_grad=True)
    with fw.no_grad():
        assert not (weight * 2).requires_grad
        with fw.enable_grad():
            assert (weight * 2).requires_grad
    with fw.set_grad_enabled(False):
        assert not (weight * 2).requires_grad
    assert fw.inference_mode(lambda: weight * 2)().is_inference()
    assert (weight * 2).requires_grad
    with torch.no_grad():
        assert not fw.is_grad_enabled()
    with torch.autocast("cpu", torch.bfloat16):
        assert fw.is_autocast_enabled("cpu")
        with fw.autocast("cpu", enabled=False):
            assert (weight @ weight).dtype == torch.float32


def test_sync_batch_norm_is_a_batch_norm_that_refuses_to_train_beside_other_processes(monkeypatch):
    x, layer = torch.randn(2, 3, 4, 2), fw.nn.SyncBatchNorm(3)
    torch.testing.assert_close(layer(x.numpy()).torch(), torch.nn.SyncBatchNorm(3)(x))
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda group: 2)
    with pytest.raises(ValueError, match="cannot share statistics"):
        layer(x.numpy())
    assert layer.eval()(x.numpy()).shape == x.shape


def test_zero_grad_is_refused_where_it_would_leave_gradients():
    layer = fw.nn.Linear(1, 1)
    layer.zero_grad()
    wrapped = fw.torch.wrap(layer)
    wrapped(torch.ones(1)).backward()
    with pytest.raises(ValueError, match="call zero_grad"):
        layer.zero_grad()
    wrapped.zero_grad()
    assert wrapped.weight.grad is None


def test_cosine_similarity_of_variables_is_torchs():
    x, y = torch.randn(2, 3, 4)
    found = fw.nn.CosineSimilarity(0)(*(fw.autograd.Variable(fw.from_dlpack(one)) for one in (x, y)))
    torch.testing.assert_close(found.torch(), torch.nn.CosineSimilarity(0)(x, y))
