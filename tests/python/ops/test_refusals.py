"""Bad arguments get an error that names the operation and the cause, and change nothing."""

import contextlib
import inspect
import random

import numpy as np
import pytest

import fatwood as fw
from fatwood._native import ops
from fatwood.nn import functional as F

REFUSALS = {
    "x.scatter_(1, index + 2, 0)": r"scatter_\(\): index 3 is out of range",
    "x.scatter_(1, index, x[:1])": "does not fit in a source",
    "x.scatter(1, index)": "either src or value",
    "x.scatter_(1, index, x, reduce='sum')": "reduce is None",
    "x.long().scatter_add(1, index, x)": "float32 cannot be written to a tensor of int64",
    "x.scatter_reduce_(1, index, x, 'median')": r"scatter_reduce_\(\): reduce is",
    "x.index_add_(0, fw.tensor([0, 2]), x)": "index 2 is out of range",
    "x.index_copy_(0, index[0], x[:, :1])": r"must have shape \[2, 3\], not \[2, 1\]",
    "x.long().index_add(0, index[0], x.long(), alpha=0.5)": "alpha must be an integer",
    "x[:1].expand(2, 3).index_fill_(0, index[0], 1)": "share one location",
    "x.masked_scatter_(x >= 0, x[0])": "set in 6 places, but the source has only 3",
    "x.masked_select(x)": "must hold bools",
    "x.put_(index, x)": "index has 4 elements",
    "x.take_along_dim(index[0], 0)": "equally many dimensions",
    "x.slice_scatter(x[0])": "source must have shape",
    "F.one_hot(index, 1)": "class 1 is out of range for 1 classes",
    "F.one_hot(-index)": "must be from 0",
    "F.one_hot(index[:0])": "number of classes",
    "index.add(1, alpha=0.5)": "alpha must be an integer",
    "index.sqrt_()": "cannot replace int64",
    "x << 1": "takes integers",
    "index.fmod(0)": "divided by zero",
    "fw.where(x > 0, x)": "both input and other",
    "x.flip(0, -2)": "twice",
    "x.roll((1, 2), 0)": "one shift for each",
    "x.unfold(1, 4, 1)": "do not fit",
    "x.diagonal(0, 1, 1)": "twice",
    "x.as_strided((2, 4), (3, 1))": "reaches outside its memory",
    "x.repeat_interleave(index[0], 1)": "do not fit",
    "x.repeat_interleave(2, 0, output_size=3)": "the repeats give 4",
    "x.sum(0, axis=1)": "dim or axis",
    "x.softmax()": "needs dim",
    "x.contiguous(memory_format=fw.channels_last)": "needs 4 dimensions",
    "fw.meshgrid(x)": "takes vectors",
    "fw.Tensor((2, 3))": "whether a tuple is a shape or values",
    "fw.einsum('ij,jk', x, x)": "j stands for both 3 and 2",
    "fw.einsum('ij,jk', x)": "2 terms, but there are 1",
    "fw.einsum('i', x)": r"does not fit shape \[2, 3\]",
    "fw.einsum('ii', x)": "both 2 and 3",
    "fw.einsum('ij->k', x)": "no operand has",
    "fw.einsum('i.j', x)": "at most one ellipsis",
    "fw.mm(x, x[0])": "2 and 2 dimensions",
    "fw.addmm(x, x, x.T)": "does not broadcast",
    "fw.searchsorted(x, x[:1])": "do not fit",
    "fw.histc(x / 0)": "no finite range",
    "fw.linalg.norm(x, 2)": "not 2 for 2",
    "fw.view_as_complex(x)": "two parts",
    "fw.polar(x, x) / 2": "complex64",
    "fw.stft(x[0], 2, 1)": "return_complex",
    "fw.randint(3, 3, (1,))": "low must be less than high",
    "fw.randint(300, (1,), dtype=fw.uint8)": "does not hold every integer",
    "fw.randn(2, generator=1)": "manual_seed",
    "x.uniform_(1, 0)": "no range",
    "x.normal_(0, -1)": "standard deviation",
    "x.bernoulli()": "probability must be from 0 to 1",
    "(-x).multinomial(1)": "weights must be",
    "x.multinomial(4)": "cannot draw 4 of 3",
}


@pytest.mark.parametrize("call", REFUSALS)
def test_a_bad_call_is_refused_and_writes_nothing(call):
    x, index = fw.arange(6.0).view(2, 3), fw.tensor([[0, 1], [1, 0]])
    with pytest.raises(fw.Error, match=REFUSALS[call]):
        eval(call, {"fw": fw, "F": F, "x": x, "index": index})
    assert (x.tolist(), index.tolist()) == ([[0, 1, 2], [3, 4, 5]], [[0, 1], [1, 0]])


def test_a_scatter_gives_a_read_only_buffer_its_own_memory_but_refuses_a_plain_tensor():
    stored = fw.from_numpy(np.frombuffer(bytes(8), np.float32))
    assert fw.Buffer(stored).index_fill_(0, fw.tensor([1]), 5).tolist() == [0, 5]
    with pytest.raises(ValueError, match="read-only"):
        stored.index_fill_(0, fw.tensor([1]), 5)
    assert stored.tolist() == [0, 0]


def odd_arguments():
    """Sizes are either small, or too large to allocate at all."""
    huge = 2**62
    tensors = [
        fw.tensor(data, dtype)
        for data in (1, [], [[]], [1], [1, 0], [[1, 0], [0, 1]], [[[0, 1, 1]]])
        for dtype in ("float32", "int64", "bool")
    ]
    tensors += [fw.tensor([2**63 - 1, -(2**63)]), fw.tensor([2**64 - 1]), fw.tensor([np.nan, np.inf]).half()]
    tensors += [fw.zeros(0, 2**60), fw.ones(2, 2).quantize(), fw.zeros(2, dtype="complex64")]
    numbers = [0, 0, 1, 1, -1, 2, huge, 2**63 - 1, -(2**63), 0.5, np.nan, True]
    return tensors, [*numbers, *numbers, (), (0,), (1, 0), (2, 2), (huge, huge), (0, huge), "sum", "i,i", None]


NAMES = sorted({*ops.__all__, *(f"Tensor.{name}" for name in vars(fw.Tensor) if name.endswith("_") and name[0] != "_")})


@pytest.mark.parametrize("name", [*NAMES, "Tensor.unfold"])
def test_odd_arguments_never_cause_a_panic(name):
    function = getattr(fw.Tensor, name[7:]) if "." in name else getattr(fw, name)
    parameters = [one for one in inspect.signature(function).parameters.values() if one.kind <= one.VAR_POSITIONAL]
    draw, (tensors, others) = random.Random(name), odd_arguments()
    plain = "dim start end n m size shift step offset len chunks k bins low high p axis stride sections".split()
    for _ in range(150):
        count = draw.randint(sum(one.default is one.empty for one in parameters), len(parameters))
        pools = [
            others if one.name.startswith(tuple(plain)) == (draw.random() < 0.85) else tensors for one in parameters
        ]
        with contextlib.suppress(fw.Error, TypeError, OverflowError, MemoryError):
            function(*map(draw.choice, pools[:count]))
