"""Factories, views, and copies in another arrangement."""

import pytest
import torch

import fatwood as fw
from trials import compare, lines

VIEWS = lines("""
    x.select(dim, d.int(-d.extent, d.extent - 1))
    T.narrow(x, dim, 1, d.extent - 1)
    x.unfold(dim, d.int(1, d.extent), d.int(1, 3))
    T.movedim(x, dim, d.dims(1)[0])
    x.moveaxis(dims := d.dims(), d.dims(len(dims)))
    T.swapaxes(x, dim, 0).swapdims(-1, dim)
    T.unflatten(x, dim, (1, -1))
    T.broadcast_to(x, (2, *d.shape))
    x.view_as(d.like((1, *d.shape)))
    x.expand_as(d.like((2, *d.shape)))
    x.expand(size=(2, *d.shape))
    x.permute(dims=d.dims(x.ndim))
    x.squeeze(d.dims())
    T.squeeze(x, axis=dim)
    x.diagonal(d.int(-4, 4), *d.dims(2))
    T.detach(x)
    T.as_tensor(x)
    T.atleast_3d(x)
    T.tensor_split(x, d.int(1, 6), dim)[0]
""")


@pytest.mark.parametrize("expression", VIEWS)
def test_a_view_shows_torchs_elements_and_writes_through(expression):
    compare(expression)
    compare(f"(view := {expression})[(0,) * view.ndim].fill_(1)")


@pytest.mark.parametrize(
    "expression",
    lines("""
    T.flip(x, d.dims()).fill_(1), x.flip(*d.dims()), x.flip(dims=d.dims()), x.flip([]), d.like(()).flip(0)
    x.roll(d.int(-9, 9)), T.roll(x, d.int(-9, 9), dim), x.roll(shifts=(1, -6), dims=(dim, 0))
    x.roll(0, dim).fill_(1)
    x.tile(*d.extents(d.int(1, 4), 0)), T.tile(x, d.extents(2)), x.tile(dims=(2,))
    x.repeat(repeats=d.extents(4))
    x.repeat_interleave(d.positions((d.extent,), 3), dim)
    T.repeat_interleave(x, d.positions((x.numel(),), 3))
    x.repeat_interleave(T.tensor([2]), dim=dim, output_size=2 * d.extent)
    x.diff(d.int(0, 3), dim)
    T.diff(x, 2, dim, prepend=d.like(d.resized(2)), append=d.like(d.resized(1)))
    T.diag(d.like(d.extents(d.int(1, 2))), d.int(-2, 2))
    x.diag_embed(d.int(-2, 2)), T.diag_embed(x, 1, 0, -1), T.diag_embed(x, 1, -1, 0)
    x.tensor_split(d.int(1, 6), dim), T.tensor_split(x, [d.int(-5, 5), d.int(-5, 5)], dim=dim)
    x.tensor_split(T.tensor([1, 3]), dim), x.tensor_split(T.tensor(2), dim), x.tensor_split([], dim)
    T.tensor_split(x, indices=(1,), dim=dim), x.tensor_split(sections=2)
    T.Tensor([1, 2]), T.Tensor(), T.Tensor(2, 3).fill_(1), T.Tensor(T.Size([2])).zero_(), T.Tensor(x.float())
    x.split_with_sizes([1, 0, d.extent - 1], dim), T.split(x, split_size_or_sections=2, dim=dim)
    x.chunk(2, axis=dim), x.unbind(axis=dim)
    T.concat([x, d.like(d.resized(2))], dim), T.concatenate((x, x), axis=dim), T.stack([x, x], axis=dim)
    T.hstack([x, d.like()]), T.vstack([x, d.like()]), T.hstack([d.like(()), d.like((2,))])
    T.atleast_1d(d.like(()), x), T.atleast_2d(x), T.atleast_2d([x]), T.atleast_3d(d.like(()))
    T.meshgrid(d.like((2,)), d.like((3,)), d.like(()), indexing=d.pick("ij", "xy"))
    T.meshgrid([d.like((d.extent,))], indexing="xy"), T.meshgrid((d.like((2,)), d.like((3,))))
    T.broadcast_tensors(d.like(d.broadcasting()), x), T.broadcast_shapes(d.broadcasting(), d.shape, 1)
    x.reshape_as(x.flatten()), x.reshape(shape=(-1,)), x.contiguous().view(size=(x.numel(),))
    x.clone().view(dtype=T.uint8).shape
    x.clone().as_strided((2, 2), (1, 2), 1), x.clone().flatten()[1:].as_strided((2, 3), (0, 1))
    x.squeeze_(dim)
    x.unsqueeze_(dim)
    x.transpose_(dim, 0)
    d.like((2, 3)).t_(), T.t(d.like((2, 3))), x.detach_()
    T.clone(x).fill_(1), T.numel(x), x.nelement(), x.ndimension()
    x.to(copy=True).fill_(1), x.to(x.dtype, non_blocking=True, memory_format=T.preserve_format) is x
    x.byte().dtype == T.uint8, x.short().dtype == T.int16, x.char().dtype == T.int8
    x.type(), x.type(T.float64), x.type(T.FloatTensor), x.type("torch.BoolTensor"), x.type(x.type()) is x
    (y := d.like((2, 3, 4, 5)).contiguous(memory_format=T.channels_last)), y.stride()
    d.like((2, 3, 4, 5)).to(memory_format=T.channels_last).to(memory_format=T.contiguous_format).stride()
    d.like((2, 3, 4, 5)).to(memory_format=T.channels_last).to(copy=True, memory_format=T.channels_last).stride()
    d.like((2, 3, 4, 5, 2)).to(memory_format=T.channels_last_3d).stride()
    x.clone(memory_format=T.contiguous_format).is_contiguous(), T.ones_like(x, memory_format=T.preserve_format)
    x.new_zeros(2, 3), x.new_ones((2,)), x.new_zeros(size=(1, 2), dtype=T.int32), x.new_full((2,), 1)
    x.new_tensor([[1, 0]]), x.new_empty(2, 0), x.new([1, 0]), x.new(), x.new(2, 3).shape
    T.empty(d.shape, dtype=x.dtype).fill_(1), T.empty_like(x).zero_(), T.empty(size=(2,)).dtype == T.float32
    T.zeros(size=d.shape, requires_grad=False), T.ones(2, requires_grad=True).requires_grad, T.arange(end=4)
    T.zeros(T.tensor(2), T.tensor(3)), T.arange(T.tensor(4)), x.unsqueeze(T.tensor(0)), x[: T.tensor(1)]
    T.eye(d.int(0, 3)), T.eye(d.int(0, 3), d.int(0, 3), dtype=x.dtype)
    T.linspace(d.int(-3, 3), 7.5, d.int(0, 9)), T.linspace(0, 1, steps=5, dtype=T.float64)
    T.linspace(-2.5, 9.7, d.int(0, 5), dtype=T.int64), T.logspace(-2, 1, d.int(0, 5), base=d.pick(2, 10))
    T.scalar_tensor(1), T.scalar_tensor(1, dtype=x.dtype)
    T.as_tensor([1, 2.5]), T.as_tensor(3, dtype=T.int8), T.as_tensor(x, dtype=T.float64), T.as_tensor(x) is x
    T.hann_window(d.int(0, 9), d.flag()), T.hamming_window(d.int(0, 9), d.flag()), T.hann_window(4, dtype=T.float64)
    T.kaiser_window(d.int(0, 9), d.flag(), d.pick(0.0, 4.5, 12.0))
    """),
)
def test_an_arrangement_matches_torch(expression):
    compare(expression)


def test_as_tensor_shares_the_memory_of_a_torch_tensor():
    theirs = torch.zeros(2)
    fw.as_tensor(theirs).fill_(3)
    assert theirs.tolist() == [3, 3]
