"""Models that `onnx` and `torch.onnx` write, against what `onnx` reads."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import fatwood as fw
from support import assert_same, assert_same_state, normal, sample

WIDENED = {
    "INT4": np.int8,
    "INT2": np.int8,
    "UINT4": np.uint8,
    "UINT2": np.uint8,
    "FLOAT4E2M1": np.float32,
    "FLOAT6E2M3": np.float32,
    "FLOAT6E3M2": np.float32,
}
TYPES = [name for name in TensorProto.DataType.keys() if name not in ("UNDEFINED", "STRING")]  # noqa: SIM118


def model_of(initializers, nodes=(), **fields):
    return helper.make_model(helper.make_graph(nodes, "net", [], [], initializers), **fields)


def official(path):
    return {one.name: numpy_helper.to_array(one) for one in onnx.load(path).graph.initializer}


def values_of(name, shape):
    dtype = helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name))
    if name in WIDENED:
        bits = next(int(digit) for digit in name if digit.isdigit())
        return (sample(shape, "uint8") >> 8 - bits).view(dtype)
    if dtype.kind in "iub":
        return sample(shape, dtype.name)
    values = np.asarray(np.abs(normal(*shape)) if name == "FLOAT8E8M0" else normal(*shape))
    return np.asarray(values * (1 + 2j) if dtype.kind == "c" else values).astype(dtype)


@pytest.mark.parametrize("form", ["raw", "typed", "external"])
@pytest.mark.parametrize("name", TYPES)
def test_each_data_type(name, form, tmp_path):
    arrays = {str(shape): np.asarray(values_of(name, shape)) for shape in [(9, 7), (1,), (), (0, 3)]}
    kind, path = TensorProto.DataType.Value(name), tmp_path / "m.onnx"
    tensors = [
        helper.make_tensor(key, kind, array.shape, array) if form == "typed" else numpy_helper.from_array(array, key)
        for key, array in arrays.items()
    ]
    onnx.save(model_of(tensors), path, save_as_external_data=form == "external", size_threshold=0)
    expected = {key: array.astype(WIDENED.get(name, array.dtype)) for key, array in official(path).items()}
    assert_same_state(fw.load(path), expected)
    assert_same(fw.open(path)["(9, 7)"][2:5, ::3], expected["(9, 7)"][2:5, ::3])


@pytest.mark.parametrize("raw", [False, True])
def test_even_rows_of_float4_stay_packed(raw):
    values = values_of("FLOAT4E2M1", (3, 4))
    tensor = (
        numpy_helper.from_array(values, "w") if raw else helper.make_tensor("w", TensorProto.FLOAT4E2M1, (3, 4), values)
    )
    found = fw.load(model_of([tensor]).SerializeToString())["w"]
    assert (str(found.dtype), found.shape) == ("float4_e2m1fn_x2", (3, 2))
    assert np.asarray(found.view(fw.uint8)).tobytes() == numpy_helper.from_array(values).raw_data


def test_a_file_for_each_tensor_with_those_of_a_subgraph(tmp_path):
    state = {"inner": normal(30), "outer": normal(4, 5)}
    inner, outer = (numpy_helper.from_array(array, name) for name, array in state.items())
    loop = helper.make_node("Loop", [], ["y"], body=helper.make_graph([], "body", [], [], [inner]))
    options = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model_of([outer], [loop]), tmp_path / "m.onnx", **options)
    assert len(fw.open(tmp_path).files) == 3
    assert_same_state(fw.load(tmp_path, zero_copy=True), state)


def test_metadata():
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    texts = {"producer_name": "maker", "producer_version": "2", "domain": "org.net", "doc_string": "é"}
    model = model_of([], opset_imports=opsets, model_version=7, **texts)
    helper.set_model_props(model, {"labels": "cat,dog"})
    store = fw.open(model.SerializeToString())
    assert store.metadata == {"labels": "cat,dog"} | {f"onnx.{key}": text for key, text in texts.items()}
    numbers = {"ir_version": model.ir_version, "model_version": 7, "opset": 21, "opset.com.microsoft": 1}
    assert store.scalars == {f"onnx.{key}": number for key, number in numbers.items()}


@pytest.mark.filterwarnings("ignore")
def test_torchs_export_loads_back_into_the_model(tmp_path):
    def make():
        return torch.nn.Sequential(torch.nn.Conv1d(2, 3, 2), torch.nn.Flatten(), torch.nn.Linear(9, 4))

    model, again, path = make(), make(), tmp_path / "m.onnx"
    torch.onnx.export(model, (torch.ones(1, 2, 4),), path, dynamo=False)
    assert_same_state(fw.load(path), official(path))
    fw.torch.load_model(again, path)
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
