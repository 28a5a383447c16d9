"""Reading and writing at positions, by subscripts and by functions."""

import random

import numpy as np
import pytest
import torch

import fatwood as fw
from trials import INTEGERS, WIDE, assert_same, compare, lines

INDEX = "(index := d.positions(d.resized(d.int(0, 5)), d.extent))"
UNIQUE_INDEX = "(index := d.like(dtype='float64').argsort(dim))"
SLICES = "(index := d.positions((d.int(0, 5),), d.extent)), d.like(d.resized(len(index)))"


@pytest.mark.parametrize("suffix", ["", "_"])
@pytest.mark.parametrize(
    "call",
    lines(f"""
    scatter(dim, {UNIQUE_INDEX}, d.like([extent + 1 for extent in d.shape]))
    scatter(dim, {INDEX}, 1)
    scatter(dim, {INDEX}[..., :1], value=1)
    scatter(dim, {INDEX}, d.like(index.shape), reduce=d.pick("add", "multiply"))
    scatter_add(dim, {INDEX}, d.like(index.shape))
    scatter_reduce(dim, {INDEX}, d.like(index.shape), "sum", include_self=d.flag())
    scatter_reduce(dim, {INDEX}, d.like(index.shape), "prod", include_self=d.flag())
    scatter_reduce(dim, {INDEX}, d.like(index.shape), "mean", include_self=d.flag())
    scatter_reduce(dim, {INDEX}, d.like(index.shape), reduce="amax", include_self=d.flag())
    scatter_reduce(dim, {INDEX}, d.like(index.shape), reduce="amin", include_self=d.flag())
    index_add(dim, {SLICES})
    index_add(dim, {SLICES}, alpha=2)
    index_copy(dim, (index := d.distinct(d.extent)), d.like(d.resized(len(index))))
    index_fill(dim, d.positions((3,), d.extent, -d.extent), d.pick(1, d.like(())))
    index_put((d.distinct(d.shape[0]),), d.like(d.shape[1:]))
    index_put([d.positions((5,), extent, -extent) for extent in d.shape], d.like((5,)), accumulate=True)
    index_put((d.mask(),), d.like((1,)), d.flag())
    masked_scatter(d.mask(d.broadcasting()), d.like((2, *d.shape)))
    put((index := d.distinct(x.numel())), d.like(index.shape))
    put(d.positions((2, 3), x.numel(), -x.numel()), d.like((6,)), accumulate=True)
    """),
)
def test_a_write_matches_torch(call, suffix):
    compare("x." + call.replace("(", f"{suffix}(", 1), slack=4)


@pytest.mark.parametrize(
    "expression",
    lines("""
    d.coarse().nonzero(), T.nonzero(d.coarse(), as_tuple=True), T.argwhere(d.coarse()), T.where(d.mask())
    d.coarse(()).nonzero(), d.coarse(()).nonzero(as_tuple=True)
    x.masked_select(d.mask(d.broadcasting())), T.masked_select(d.like(d.broadcasting()), d.mask())
    T.masked_scatter(d.like(d.broadcasting()), d.mask(), x)
    x.take(d.positions((2, 3), x.numel(), -x.numel()))
    T.take_along_dim(x, d.positions([d.pick(1, extent) for extent in d.resized(5)], d.extent), dim)
    x.take_along_dim(d.positions((2, 2), x.numel()))
    x.select_scatter(d.like().select(dim, 0), dim, -1)
    T.slice_scatter(x, d.like(d.resized(d.extent // 2)), dim, 1, None, 2)
    d.like(()).scatter(0, T.tensor(0), d.like(())), d.like(()).index_add(0, T.tensor([0]), d.like(()))
    d.like((3,)).index_copy(0, T.tensor(1), d.like(())), d.like(()).masked_scatter(d.mask(()), x)
    F.one_hot(d.positions(d.shape, 5)), F.one_hot(d.positions((), 5), num_classes=7)
    F.one_hot(d.positions(d.shape, 5), 5)
    x[[slice(None), None]], x[[..., d.positions((2,), d.shape[-1])]]
    """),
)
def test_a_lookup_matches_torch(expression):
    compare(expression)


@pytest.mark.parametrize("dtypes", [WIDE, INTEGERS])
def test_a_write_may_read_its_own_target(dtypes):
    compare("x.index_add_(0, T.arange(len(x)).flip(0), x if T.__name__ == 'fatwood' else x.clone())", dtypes)


def random_key(draw, shape):
    """A subscript of NumPy arrays and plain values. Its arrays broadcast, and pick no element twice."""
    key, dim, count = [], 0, draw.randint(1, min(shape))
    gap = draw.randint(0, len(shape))
    while dim < len(shape):
        if dim == gap:
            key.append(...)
            dim, gap = dim + draw.randint(0, len(shape) - dim), None
            continue
        extent, kind = shape[dim], draw.choice("int 0-d slice slice none true list array column mask".split())
        positions = np.array([one - extent * draw.randint(0, 1) for one in draw.sample(range(extent), count)])
        mask = np.zeros(shape[dim : dim + draw.randint(1, 2)], bool)
        mask.flat[draw.sample(range(mask.size), count)] = True
        choices = {
            "int": int(positions[0]),
            "0-d": np.array(positions[0]),
            "slice": slice(draw.choice([None, 1, -2]), draw.choice([None, 9, -1]), draw.choice([None, 2])),
            "none": None,
            "true": True,
            "list": positions.tolist(),
            "array": positions.astype(draw.choice(["int32", "int64"])),
            "column": positions[:, None],
            "mask": mask,
        }
        key.append(choices[kind])
        dim += {"none": 0, "true": 0, "mask": mask.ndim}.get(kind, 1)
    return tuple(key if gap is None else key[: draw.randint(1, len(key))])


def test_random_subscripts_read_and_write_what_torchs_do():
    for seed in range(1000):
        draw = random.Random(seed)
        shape = tuple(draw.randint(2, 4) for _ in range(draw.randint(1, 4)))
        key, theirs = random_key(draw, shape), torch.arange(float(np.prod(shape))).reshape(shape)
        ours = fw.tensor(theirs)
        our_key, their_key = (
            tuple(convert(entry) if isinstance(entry, np.ndarray) else entry for entry in key)
            for convert in (fw.tensor, torch.tensor)
        )
        picked = theirs[their_key]
        assert_same(ours[our_key], picked)
        value = draw.choice([-1, -picked, -picked[None], -torch.arange(float(picked.shape[-1] if picked.ndim else 1))])
        theirs[their_key], ours[our_key] = value, value
        assert_same(ours, theirs)
        theirs[their_key] += 1
        ours[our_key] += 1
        assert_same(ours, theirs)
