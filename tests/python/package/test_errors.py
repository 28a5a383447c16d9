"""Errors carry their file, tensor, values and remedy as data, and word the remedy in Python's syntax."""

import pickle

import numpy as np
import pytest

import fatwood as fw
from fatwood import nn
from support import flip, normal
from support.models import to_bytes

FIELDS = ["file", "tensor", "expected", "found", "remedy"]


def raised(kind, attempt):
    """The exception of `attempt`, after checking that a pickle keeps all of it."""
    with pytest.raises(kind) as caught:
        attempt()
    error, copy = caught.value, pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
    return error


def linear_state(prefix=""):
    return {f"{prefix}weight": fw.ones(2, 3), f"{prefix}bias": fw.ones(2)}


def test_what_is_unknown_is_none():
    for error in (fw.Error("made by hand"), raised(ValueError, lambda: fw.zeros(-1))):
        assert [getattr(error, field) for field in FIELDS] == [None] * 5


def test_damage_names_the_file_the_tensor_and_the_remedy(path):
    fw.save({"x": normal(3)}, path)
    flip(path, -1)
    error = raised(fw.ChecksumError, lambda: fw.verify(path))
    assert (error.file, error.tensor, error.remedy.name) == (str(path), "x", "fetch_again")
    assert str(error).endswith("checksum; get the file again")


def test_a_truncated_file_gives_both_lengths(path):
    fw.save({"x": normal(100)}, path)
    whole = path.read_bytes()
    path.write_bytes(whole[:-7])
    error = raised(fw.FormatError, lambda: fw.load(path))
    assert (error.file, error.expected, error.found) == (str(path), len(whole), len(whole) - 7)


def test_shapes_are_tuples():
    part = fw.TensorSnapshot.from_tensor("x", fw.ones(2, 3))
    error = raised(ValueError, lambda: fw._native.fill([(part, [0, 0], fw.zeros(4, 3))]))
    assert (error.tensor, error.expected, error.found) == ("x", (4, 3), (2, 3))


def test_formats_are_names(path):
    error = raised(ValueError, lambda: fw.save({}, path, format="safetensors"))
    assert (error.expected, error.found) == ("burnpack", "safetensors")


def test_an_os_error_has_its_remedy_in_strerror_and_as_data(path):
    fw.save({}, path)
    error = raised(FileExistsError, lambda: fw.save({}, path))
    assert error.strerror.endswith("; pass overwrite=True to replace it")
    assert (error.filename, error.remedy.name, error.remedy.arguments) == (str(path), "overwrite", {})


def test_a_remedy_is_a_value_with_arguments():
    file = to_bytes({"model.a": fw.ones(1), "ema.a": fw.ones(1)})
    first, again, other = (raised(ValueError, lambda key=key: fw.load(file, key=key)) for key in ("x", "x", "y"))
    assert first.remedy.name == "choose_key"
    assert first.remedy.arguments == {"given": "x", "candidates": ("model", "ema")}
    assert str(first.remedy) == 'instead of key="x", choose among ["model", "ema"]'
    assert str(first).endswith(f"no tensor lies under that key; {first.remedy}")
    assert len({first.remedy, again.remedy, other.remedy}) == 2


@pytest.mark.parametrize(
    ("attempt", "name", "wording"),
    [
        (lambda: fw.ones(2, 2).quantize().numpy(), "dequantize", "dequantize() it first"),
        (lambda: fw.ones(2, dtype="int64").softmax(0), "cast_to_float", "float() casts it"),
        (lambda: fw.ones(2)[fw.ones(2, dtype="uint8")], "cast_index", "call bool() or long()"),
        (lambda: fw.from_numpy(np.frombuffer(bytes(8))).zero_(), "write_to_copy", "clone() gives a writable copy"),
        (lambda: fw.from_numpy(np.ones(1, complex)) / 2, "export_to_library", "torch() and numpy() share it"),
        (lambda: to_bytes({}, max_shard_size=1), "omit_shard_size", "leave out max_shard_size="),
        (
            lambda: fw.load(to_bytes({"x": fw.ones(1)}), dtype="float16", zero_copy=True),
            "allow_copy",
            "leave out zero_copy=True",
        ),
    ],
)
def test_the_message_ends_with_the_remedy_in_pythons_syntax(attempt, name, wording):
    error = raised(fw.Error, attempt)
    assert (error.remedy.name, str(error.remedy)) == (name, wording)
    assert str(error).endswith(f"; {wording}")


@pytest.mark.parametrize(
    ("attempt", "name", "arguments", "hint"),
    [
        (
            lambda: nn.Linear(3, 2).load(to_bytes({"weight": fw.ones(2, 3)})),
            "allow_partial",
            {},
            "allow_partial=True loads the tensors that are there",
        ),
        (
            lambda: nn.Linear(3, 2).load_state_dict({**linear_state(), "more": fw.ones(1)}),
            "allow_unmatched",
            {},
            "strict=False loads the tensors whose names match",
        ),
        (
            lambda: nn.Linear(3, 2).load(to_bytes(linear_state("module."))),
            "strip_prefix",
            {"prefix": "module."},
            'the stored names start with "module."; select them with key="module", '
            r'or remove that with remap={r"^module\.": ""}',
        ),
        (
            lambda: nn.Sequential(nn.Linear(3, 2)).load(to_bytes(linear_state())),
            "add_prefix",
            {"prefix": "0."},
            'the module\'s names start with "0."; add that with remap={"^": "0."}',
        ),
        (
            lambda: nn.Sequential(nn.Linear(3, 2)).load(to_bytes(linear_state("0.Dense."))),
            "drop_variant",
            {"variant": "Dense"},
            '"Dense" looks like a variant of a Burn enum; drop it with remap=KeyRemapper().drop_variants("Dense")',
        ),
    ],
)
def test_a_refused_load_ends_its_report_with_the_remedy(attempt, name, arguments, hint):
    error = raised(fw.ApplyError, attempt)
    assert (error.remedy.name, error.remedy.arguments) == (name, arguments)
    assert str(error).splitlines()[-1] == f"hint: {hint}"
    assert repr(pickle.loads(pickle.dumps(error.result))) == repr(error.result) == str(error)


def test_a_refused_load_names_its_file(path):
    fw.save({}, path)
    assert raised(fw.ApplyError, lambda: nn.Linear(3, 2).load(path)).file == str(path)


def test_a_failed_closure_names_its_tensor():
    error = raised(fw.SnapshotError, fw.TensorSnapshot.from_closure("a", lambda: 1 / 0, "float32", 1).to_tensor)
    assert (error.tensor, error.kind, error.file, error.remedy) == ("a", "data", None, None)


def test_a_value_that_is_no_tensor_is_named():
    assert raised(TypeError, lambda: to_bytes({"step": 3})).tensor == "step"


def test_data_survives_when_a_tensors_name_is_put_before_the_message():
    class Quantized:
        def __array__(self):
            return fw.ones(2, 2).quantize().numpy()

    error = raised(TypeError, lambda: to_bytes({"x": Quantized()}))
    assert str(error).startswith('tensor "x": ')
    assert (error.tensor, error.remedy.name) == ("x", "dequantize")
