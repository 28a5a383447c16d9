"""The public ways from a file to the values of its float32 matrix called "weight"."""

import copy
import pickle

import numpy as np

import fatwood as fw
from fatwood import nn
from fatwood.nn import functional as F

SHAPE = ROWS, COLUMNS = 320, 512
"""Two and a half chunks of 256 KiB."""


def _layer(*, is_made=False):
    layer = nn.Linear(COLUMNS, ROWS, bias=False)
    if is_made:
        layer.weight.data = fw.zeros(SHAPE)
    return layer


def _loaded(layer, load):
    load(layer)
    return layer.weight


def _from_package(path):
    return fw.BurnpackStore.from_static(path.read_bytes())["weight"].to_tensor()


def _from_file_object(path):
    with path.open("rb") as file:
        return fw.load(file)["weight"]


class _Copying:
    """A producer that exports a copy. NumPy 1 cannot ask for one."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options | {"copy": True})


def _resaved(save, path):
    save(new := path.with_name("new.safetensors"))
    return fw.load(new, verify=True)["weight"]


def _filled(change):
    def route(tensor):
        change(target := fw.zeros(SHAPE), tensor)
        return target

    return route


def _through_bytes(state):
    store = fw.BurnpackStore.from_bytes()
    store.collect_from(state)
    return fw.load(store.get_bytes(), verify=True)["weight"]


def _edited(tensor):
    tensor[1, 1] = 0
    return tensor.clone()


LOADS = {
    "load": lambda path: fw.load(path)["weight"],
    "load of bytes": lambda path: fw.load(path.read_bytes())["weight"],
    "load of a file object": _from_file_object,
    "static bytes": _from_package,
    "load that must map": lambda path: fw.load(path, zero_copy=True)["weight"],
    "load that copies": lambda path: fw.load(path, zero_copy=False)["weight"],
    "protected load": lambda path: fw.load(path, protect=True)["weight"],
    "load that casts": lambda path: fw.load(path, dtype="float64")["weight"].float(),
    "load of a store": lambda path: fw.load(fw.open(path), filter="weight")["weight"],
    "snapshot": lambda path: fw.open(path)["weight"].to_tensor(),
    "snapshot's slices": lambda path: fw.cat([(one := fw.open(path)["weight"])[:100], one[100:]]),
    "snapshot's columns": lambda path: fw.cat([(one := fw.open(path)["weight"])[:, :9], one[:, 9:]], 1),
    "snapshot's views": lambda path: fw.open(path)["weight"].transpose(0, 1).reshape(-1).to_tensor().view(-1, ROWS).T,
    "snapshot's map": lambda path: fw.open(path)["weight"].map(lambda tensor: tensor).to_tensor(),
    "snapshot's parts": lambda path: fw.TensorSnapshot.cat(fw.open(path)["weight"].split([20, ROWS - 20])).to_tensor(),
    "Module.load": lambda path: _loaded(_layer(), lambda layer: layer.load(path)),
    "apply_to": lambda path: _loaded(_layer(is_made=True), fw.open(path).apply_to),
    "load_state_dict": lambda path: _loaded(_layer(), lambda one: one.load_state_dict(fw.load(path), strict=False)),
    "load_state_dict of a store": lambda path: _loaded(
        _layer(is_made=True), lambda layer: layer.load_state_dict(fw.open(path), strict=False)
    ),
    "load_state_dict that assigns": lambda path: _loaded(
        _layer(), lambda layer: layer.load_state_dict(fw.load(path), strict=False, assign=True)
    ),
    "convert": lambda path: _resaved(lambda new: fw.convert(path, new, overwrite=True), path),
    "save of a store": lambda path: _resaved(lambda new: fw.save(fw.open(path), new, overwrite=True), path),
    "save_async": lambda path: _resaved(lambda new: fw.save_async(fw.load(path), new, overwrite=True).result(), path),
}
"""Each takes a path, and gives the matrix."""

VIEWS = {
    "itself": lambda tensor: tensor,
    "transposed twice": lambda tensor: tensor.T.detach().T,
    "as a parameter": fw.Parameter,
    "as other dtypes": lambda tensor: tensor.view("int32").view("float32"),
    "back from NumPy": lambda tensor: fw.from_numpy(tensor.numpy()),
    "back from DLPack": lambda tensor: fw.from_dlpack(np.from_dlpack(tensor)),
    "as a snapshot": lambda tensor: fw.TensorSnapshot.from_tensor("weight", tensor).to_tensor(),
}
"""Each gives the same matrix without reading it."""

_ALL_ROWS = np.arange(ROWS)

READS = {
    "clone": lambda tensor: tensor.clone(),
    "cast": lambda tensor: tensor.double(),
    "contiguous": lambda tensor: tensor.T.contiguous(),
    "reshape that copies": lambda tensor: tensor.T.reshape(-1),
    "fw.tensor": fw.tensor,
    "deepcopy": copy.deepcopy,
    "pickle": lambda tensor: pickle.loads(pickle.dumps(tensor)),
    "save": lambda tensor: _through_bytes({"weight": tensor}),
    "save of a view": lambda tensor: _through_bytes({"weight": tensor.T}),
    "save of an array": lambda tensor: _through_bytes({"weight": tensor.numpy()}),
    "from_data": lambda tensor: fw.TensorSnapshot.from_data("w", tensor.numpy(), "float32", SHAPE).to_tensor(),
    "copy_": _filled(lambda target, tensor: target.copy_(tensor)),
    "assignment": _filled(lambda target, tensor: target.__setitem__(..., tensor)),
    "assignment by positions": _filled(lambda target, tensor: target.__setitem__(_ALL_ROWS, tensor)),
    "add_": _filled(lambda target, tensor: target.add_(tensor)),
    "tolist": lambda tensor: np.array(tensor.tolist()),
    "rows one by one": lambda tensor: fw.stack(list(tensor)),
    "np.array": np.array,
    "np.copy": np.copy,
    "np.concatenate": lambda tensor: np.concatenate([tensor, tensor]),
    "bytes": lambda tensor: np.frombuffer(bytes(tensor), np.uint8),
    "DLPack copy": lambda tensor: np.from_dlpack(_Copying(tensor)),
    "unary": lambda tensor: -tensor,
    "binary": lambda tensor: 2 * tensor + tensor,
    "where": lambda tensor: fw.where(fw.ones(SHAPE).bool(), tensor, 0),
    "masked_fill": lambda tensor: tensor.masked_fill(fw.zeros(SHAPE).bool(), 0),
    "sum": lambda tensor: tensor.sum(0),
    "cumsum": lambda tensor: tensor.cumsum(1),
    "sort": lambda tensor: tensor[:, ::16].sort(1).values,
    "softmax": lambda tensor: tensor.softmax(1),
    "cat": lambda tensor: fw.cat([tensor, tensor]),
    "repeat": lambda tensor: tensor.repeat(1, 2),
    "repeat_interleave": lambda tensor: tensor.repeat_interleave(2, 0),
    "tril": lambda tensor: tensor.tril(COLUMNS),
    "pad": lambda tensor: F.pad(tensor, (1, 1)),
    "matmul": lambda tensor: fw.ones(1, ROWS) @ tensor,
    "linear": lambda tensor: F.linear(fw.ones(2, COLUMNS), tensor),
    "conv1d": lambda tensor: F.conv1d(fw.ones(1, COLUMNS, 1), tensor.unsqueeze(2)),
    "conv_transpose1d": lambda tensor: F.conv_transpose1d(fw.ones(1, ROWS, 1), tensor.unsqueeze(2)),
    "interpolate": lambda tensor: F.interpolate(tensor[None], 7),
    "grid_sample": lambda tensor: F.grid_sample(tensor[None, :, None], fw.zeros(1, 1, 1, 2)),
    "unfold": lambda tensor: F.unfold(tensor[None], 1),
    "pixel_shuffle": lambda tensor: F.pixel_shuffle(tensor[:, None], 2),
    "embedding_bag": lambda tensor: F.embedding_bag(_ALL_ROWS.reshape(-1, 4), tensor),
    "recurrent cell": lambda tensor: fw.rnn_relu_cell(
        fw.ones(1, COLUMNS), fw.zeros(1, ROWS), tensor, fw.zeros(ROWS, ROWS)
    ),
    "pooling": lambda tensor: F.avg_pool1d(tensor, 2),
    "layer_norm": lambda tensor: F.layer_norm(fw.arange(ROWS * COLUMNS).float().view(SHAPE), SHAPE, tensor),
    "attention": lambda tensor: F.scaled_dot_product_attention(fw.ones(1, 1), fw.ones(ROWS, 1), tensor),
    "embedding": lambda tensor: F.embedding(_ALL_ROWS, tensor),
    "embedding of few rows": lambda tensor: fw.cat([F.embedding(rows, tensor) for rows in _ALL_ROWS.reshape(-1, 4)]),
    "index_select": lambda tensor: tensor.index_select(1, np.arange(COLUMNS)),
    "gather": lambda tensor: tensor.gather(0, np.broadcast_to(_ALL_ROWS[:, None], SHAPE)),
    "positions": lambda tensor: tensor[_ALL_ROWS[::-1].copy()],
    "mask": lambda tensor: tensor[fw.ones(SHAPE).bool()],
    "flip": lambda tensor: tensor.flip(0),
    "roll": lambda tensor: tensor.roll(1, 1),
    "einsum": lambda tensor: fw.einsum("i,ij", fw.ones(ROWS), tensor),
    "scatter of values": lambda tensor: fw.zeros(SHAPE).scatter(0, np.broadcast_to(_ALL_ROWS[:, None], SHAPE), tensor),
    "index_add_": _filled(lambda target, tensor: target.index_add_(0, _ALL_ROWS, tensor)),
    "index_fill": lambda tensor: tensor.index_fill(0, _ALL_ROWS[:1], 0),
    "masked_scatter": lambda tensor: fw.zeros(SHAPE).masked_scatter(fw.ones(SHAPE).bool(), tensor),
    "take": lambda tensor: tensor.take(fw.arange(ROWS * COLUMNS)),
    "complex product": lambda tensor: fw.view_as_real(fw.view_as_complex(tensor.view(-1, 2)) * 2),
    "quantize": lambda tensor: tensor.quantize(8).dequantize(),
}
"""Each reads from every chunk of the matrix."""

WRITES = {
    "mul_": lambda tensor: tensor.mul_(2),
    "clamp_": lambda tensor: tensor.clamp_(-1e30, 1e30),
    "relu in place": lambda tensor: F.relu(tensor, inplace=True),
    "one element": _edited,
    "index_put_ that adds": lambda tensor: tensor.index_put_((_ALL_ROWS,), fw.ones(1), accumulate=True),
}
"""Each changes the matrix in place, and gives a result that depends on what was stored."""
