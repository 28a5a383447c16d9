import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import fatwood as fw
from fatwood import nn
from fatwood.nn import functional as F
from support import assert_same, sample
from support.models import Holder, to_bytes

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
PACKED = ["float4_e2m1fn_x2", "float6_e2m3fn_packed", "float6_e3m2fn_packed"]
ALL = [*FLOAT8, *PACKED, "complex64", "complex128"]


def of(dtype):
    return fw.tensor(sample((2, 48), "uint8")).view(dtype)


def bits(tensor):
    return tensor.contiguous().view(fw.uint8).tolist()


@pytest.mark.parametrize("dtype", FLOAT8)
def test_every_code_of_an_8_bit_float_decodes_as_ml_dtypes_does(dtype):
    array = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, dtype))
    tensor = fw.from_numpy(array)
    assert tensor.dtype is getattr(fw, dtype)
    assert_same(tensor.numpy(), array)
    with np.errstate(invalid="ignore"):
        for decoded in (tensor.float(), tensor.double(), tensor.bfloat16().float(), tensor.tolist()):
            np.testing.assert_array_equal(decoded, array.astype(np.float32))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers_are_shared_with_numpy(dtype):
    array = sample((3, 20), dtype)
    tensor = fw.from_numpy(array)
    assert tensor.data_ptr() == np.from_dlpack(tensor).ctypes.data == np.asarray(memoryview(tensor)).ctypes.data
    assert_same(tensor.T.contiguous(), array.T)
    assert_same(tensor[1:].view(array.real.dtype), array[1:].view(array.real.dtype))
    assert repr(tensor) == f"tensor(<{dtype}>, shape=(3, 20))"


@pytest.mark.parametrize("dtype", ALL)
def test_a_storage_dtype_keeps_its_bits_when_copied_pickled_and_loaded(dtype):
    tensor = of(dtype)
    for same in (tensor.clone(), copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor))):
        assert (same.dtype, same.shape, bits(same)) == (dtype, tensor.shape, bits(tensor))
    assert pickle.loads(pickle.dumps(tensor[0, 0])).shape == ()
    model = Holder(scale=fw.Buffer(fw.zeros(tensor.shape, dtype=dtype)))
    model.load_state_dict({"scale": tensor})
    assert bits(model.half().scale) == bits(tensor)
    if dtype != "complex128":
        loaded = fw.load(to_bytes({"x": tensor}, format="safetensors"), dtype="float16")["x"]
        assert (loaded.dtype, bits(loaded)) == (dtype, bits(tensor))


@pytest.mark.parametrize("dtype", ALL)
def test_arithmetic_on_a_storage_dtype_and_casts_to_it_are_clear_errors(dtype):
    tensor, plain = of(dtype), fw.ones(of(dtype).shape)
    for operation in (
        lambda: tensor // 1,
        lambda: plain / tensor,
        lambda: tensor.sum(),
        lambda: tensor == tensor,
        lambda: plain @ tensor.T,
        lambda: F.embedding(fw.tensor([0]), tensor),
        lambda: plain.to(dtype),
        lambda: plain.sum(dtype=dtype),
        lambda: plain.cumsum(0, dtype=dtype),
        lambda: fw.ones(2, dtype=dtype),
        lambda: tensor.copy_(plain),
        lambda: fw.TensorSnapshot.from_tensor("x", plain).to(dtype),
        *([] if dtype in FLOAT8 else [tensor.float, tensor.tolist, tensor[0, 0].item]),
    ):
        with pytest.raises(TypeError, match=dtype):
            operation()


@pytest.mark.parametrize("dtype", ALL)
def test_burnpack_refuses_a_storage_dtype_and_names_the_tensor(dtype, path):
    with pytest.raises(TypeError, match=f'"odd": Burnpack has no {dtype}'):
        fw.save({"odd": of(dtype)}, path)
    assert not path.exists()


def test_8_bit_weights_are_not_taken_for_plain_ones_without_their_scales():
    data = to_bytes({"weight": of("float8_e5m2")}, format="safetensors")
    layer = nn.Linear(48, 2, bias=False)
    with pytest.raises(fw.ApplyError, match="found float8_e5m2"):
        layer.load(data)
    layer.load(data, from_adapter=lambda snapshot: snapshot.to("float32"))
    assert_same(layer.weight, of("float8_e5m2").float())


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda x: x[:, :3].view("int16"), "no whole number"),
        (lambda x: x.T.view("int16"), "not contiguous"),
        (lambda x: x[0, 0].view("int16"), "no dimension"),
        (lambda x: x[0, 1:5].view("int32"), "not aligned"),
    ],
)
def test_a_view_as_another_dtype_must_fit(view, message):
    with pytest.raises(ValueError, match=message):
        view(of("uint8"))
