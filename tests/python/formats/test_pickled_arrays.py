"""NumPy's arrays and scalars inside a PyTorch file, as NumPy itself pickles them."""

import zipfile

import ml_dtypes
import numpy as np
import pytest

import fatwood as fw
from support import DTYPES, assert_same, assert_same_state, normal, pt, sample
from support.damage import flips, refusals
from support.pt import Global, tensor

WRITERS = {
    "zip": pt.file,
    "deflated": lambda value, protocol: pt.file(value, protocol, zipfile.ZIP_DEFLATED),
    "legacy": pt.legacy,
}


@pytest.fixture(params=[(way, protocol) for way in WRITERS for protocol in (2, 3, 4, 5)], ids=str)
def write(request):
    way, protocol = request.param
    return lambda value: WRITERS[way](value, protocol)


def test_arrays_of_every_dtype_and_order_load_bit_for_bit(write, path):
    grid = sample((3, 4, 5))
    state = {dtype: sample((2, 3), dtype) for dtype in [*DTYPES, "complex64", "complex128", "float8_e4m3fn"]}
    state |= {"fortran": grid.T, "axes": grid.transpose(1, 2, 0), "stepped": grid[::2, ::-1], "grid": grid}
    state |= {"one": sample(()), "none": sample((0, 3)), "long": sample((50_000,)), "again": grid}
    swapped = {f"big {name}": state[name] for name in ("int16", "float64", "complex64", "fortran")}
    big = {name: array.byteswap().view(array.dtype.newbyteorder(">")) for name, array in swapped.items()}
    path.write_bytes(write(state | big))
    for options in ({}, {"zero_copy": False}, {"verify": True}):
        assert_same_state(loaded := fw.load(path, **options), state | swapped)
        assert loaded["again"] is loaded["grid"]
    assert_same(fw.open(path)["fortran"][1:, 2], grid.T[1:, 2])
    fw.convert(path, converted := path.with_name("new.safetensors"), filter="^(?:axes|big int16)$")
    assert_same(fw.load(converted)["axes"], state["axes"])
    assert fw.open(path).ignored == {}


@pytest.mark.parametrize("module", [b"numpy.core.", b"numpy._core."], ids=["NumPy 1", "NumPy 2"])
def test_each_numpy_names_its_modules_in_its_own_way(module):
    text = pt.pickled({"w": normal(2, 3), "loss": np.float32(0.5)})[0]
    text = text.replace(b"numpy._core.", b"numpy.core.").replace(b"numpy.core.", module)
    assert module in text
    store = fw.open(pt.zipped({"a/data.pkl": text}))
    assert_same_state(fw.load(store), {"w": normal(2, 3)})
    assert store.scalars == {"loss": 0.5}


def test_scalars_and_strings_become_labels_and_names(write):
    scalars = {"loss": np.float64(0.1), "half": np.float16(1.5), "step": np.int64(-3), "done": np.True_}
    store = fw.open(write(scalars | {"name": np.str_("é😀"), "model": {np.str_("w"): normal(2)}}))
    assert store.scalars == {name: value.item() for name, value in scalars.items()}
    assert (store.metadata, list(store), store.ignored) == ({"name": "é😀"}, ["model.w"], {})


def test_arrays_that_no_tensor_can_hold_are_listed(write):
    others = {
        "ragged": np.array([normal(2), normal(3)], dtype=object),
        "names": np.array(["a", "b"]),
        "records": np.zeros(2, [("x", "f4")]),
        "dates": np.zeros(2, "M8[s]"),
        "nibbles": np.zeros(2, ml_dtypes.int4),
        "masked": np.ma.array(normal(2), mask=[True, False]),
        "generator": np.random.RandomState(0),
    }
    store = fw.open(write(others | {"w": normal(2)}))
    assert (list(store), list(store.ignored)) == (["w"], list(others))
    assert "Python objects" in store.ignored["ragged"]


def test_a_tensor_from_a_tpu_has_the_dtype_that_it_had_there(write):
    grid = normal(2, 3).T
    state = fw.load(write({"same": pt.from_tpu(grid), "narrow": pt.from_tpu(grid, "bfloat16")}))
    assert_same_state(state, {"same": grid, "narrow": grid.astype(ml_dtypes.bfloat16)})
    with pytest.raises(fw.FormatError, match=r'"w".*would cast'):
        fw.load(write({"w": pt.from_tpu(grid, "int8")}))


def test_an_array_beside_tensors_does_not_stop_their_mapping(path):
    path.write_bytes(pt.file({"w": tensor(normal(2)), "rng": np.arange(3)}))
    assert [value.storage_kind for value in fw.load(path, zero_copy=True).values()] == ["mapped", "owned"]
    with pytest.raises(ValueError, match="takes a copy"):
        fw.load(pt.file({"w": normal(2)}), zero_copy=True)


def test_an_array_gives_way_to_a_tensor_of_the_same_name():
    store = fw.open(pt.file({"a": {"b": np.arange(3)}, "a.b": tensor(normal(2))}))
    assert_same_state(fw.load(store), {"a.b": normal(2)})
    assert list(store.ignored) == ["a.b"]


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_no_flipped_bit_gives_a_wrong_array(compression):
    data = pt.file(state := {"w": normal(3)}, compression=compression)
    assert fw.verify(data).verified == ["w"]
    assert refusals(flips(data), state) > len(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (bytes(7), "should take 8 bytes"),
        (Global("_codecs", "encode")("é" * 7, "latin1"), "does not spell"),
        (Global("_codecs", "encode")("a" * 9, "latin1"), "does not spell"),
        (Global("_codecs", "encode")("Ā" * 8, "latin1"), "does not spell"),
    ],
)
def test_an_array_whose_bytes_do_not_fit_its_shape_is_refused(data, message):
    array = Global("numpy.core.multiarray", "_reconstruct")(np.ndarray, state=(1, (2,), np.dtype("f4"), False, data))
    with pytest.raises(fw.FormatError, match=message):
        fw.load(pt.file({"w": array}, 3))


@pytest.mark.parametrize("write", [pt.file, pt.legacy])
def test_arrays_do_not_count_toward_the_limit_of_a_pickle(write):
    state = fw.load(write({"large": np.ones(129 << 20, np.uint8), "w": normal(2)}, 4), filter="w")
    assert_same_state(state, {"w": normal(2)})
