"""PyTorch files made without torch. `tests/interop` has those that torch itself writes."""

import collections
import io
import pickle
import struct
import tarfile
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np

CLASSES = {"float32": "Float", "float64": "Double", "int64": "Long", "int16": "Short", "uint8": "Byte", "bool": "Bool"}


@dataclass(eq=False)
class Global:
    module: str
    name: str

    def __call__(self, *arguments, state=None):
        return Call(self, arguments, state)


@dataclass(eq=False)
class Call:
    callee: Global
    arguments: tuple
    state: Any = None


@dataclass(eq=False)
class Storage:
    array: np.ndarray
    # Until torch 0.4, a storage could be a view of another, its root.
    root: "Storage | None" = None
    first: int = 0

    def part(self, first, count):
        return Storage(self.array[first : first + count], self, first)

    def torch_class(self, suffix="Storage"):
        return Global("torch", CLASSES[self.array.dtype.name] + suffix)

    def view(self, shape, strides, offset=0):
        return Global("torch._utils", "_rebuild_tensor_v2")(self, offset, tuple(shape), tuple(strides), False, {})


def tensor(array):
    array = np.array(array, order="C")
    return Storage(array.ravel()).view(array.shape, [stride // array.itemsize for stride in array.strides])


class _Pickler(pickle._Pickler):
    def __init__(self, file, protocol, is_legacy=False):
        super().__init__(file, protocol)
        self.storages, self.is_legacy = {}, is_legacy

    def persistent_id(self, value):
        if not isinstance(value, Storage):
            return None
        root = value.root or value
        key = self.storages.setdefault(root, str(len(self.storages)))
        view = value.root and (f"{key}+{value.first}+{value.array.size}", value.first, value.array.size)
        return "storage", value.torch_class(), key, "cpu", root.array.size, *[view] * self.is_legacy

    def save(self, value, save_persistent_id=True):
        if isinstance(value, Global):
            self.write(f"c{value.module}\n{value.name}\n".encode())
        elif isinstance(value, Call) and id(value) not in self.memo and self.persistent_id(value) is None:
            self.save_reduce(value.callee, value.arguments, value.state, obj=value)
        else:
            super().save(value, save_persistent_id)


def pickled(value, protocol=2, is_legacy=False):
    pickler = _Pickler(file := io.BytesIO(), protocol, is_legacy)
    pickler.dump(value)
    return file.getvalue(), {key: storage.array for storage, key in pickler.storages.items()}


def zipped(members, compression=zipfile.ZIP_STORED):
    """A zip archive whose members are aligned as torch aligns them."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            member = zipfile.ZipInfo(name)
            padding = -(file.tell() + 34 + len(name)) % 64
            member.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
            archive.writestr(member, data, compression)
    return file.getvalue()


def file(value, protocol=2, compression=zipfile.ZIP_STORED, order="little"):
    text, storages = pickled(value, protocol)
    swapped = {key: array.byteswap() if order == "big" else array for key, array in storages.items()}
    members = {
        "data.pkl": text,
        "byteorder": order,
        **{f"data/{key}": array.tobytes() for key, array in swapped.items()},
    }
    return zipped({f"archive/{name}": data for name, data in members.items()}, compression)


def legacy(value, protocol=2):
    text, storages = pickled(value, protocol, is_legacy=True)
    head = [pickle.dumps(part, protocol) for part in (0x1950A86A20F9469CFC6C, 1001, {})]
    data = [struct.pack("<q", array.size) + array.tobytes() for array in storages.values()]
    return b"".join([*head, text, pickle.dumps(list(storages), protocol), *data])


class _TarPickler(_Pickler):
    """Replaces each tensor and storage with a number."""

    def persistent_id(self, value):
        is_tensor = isinstance(value, Call) and value.callee.name == "_rebuild_tensor_v2"
        return str(self.number(value)) if is_tensor or isinstance(value, Storage) else None

    def number(self, value):
        if isinstance(value, Call):
            self.number(value.arguments[0])
        elif value.root:
            self.number(value.root)
        return self.storages.setdefault(value, (1 << 40) + len(self.storages))


def tar_members(value):
    pickler = _TarPickler(body := io.BytesIO(), 2)
    pickler.dump(value)
    numbers, tensors, storages, views = pickler.storages, [], [], []
    for item, number in numbers.items():
        if isinstance(item, Call):
            storage, offset, shape, strides, *_ = item.arguments
            record = pickled((number, numbers[storage], storage.torch_class("Tensor")))[0]
            tensors.append(
                record + struct.pack(f"<i4s{2 * len(shape) + 1}q", len(shape), b"junk", *shape, *strides, offset)
            )
        elif item.root:
            views.append((number, numbers[item.root], item.first, item.array.size))
        else:
            record = pickled((number, "cpu", item.torch_class()))[0]
            storages.append(record + struct.pack("<q", item.array.size) + item.array.tobytes())
    return {
        "sys_info": pickle.dumps({"protocol_version": 1000, "little_endian": True}, 2),
        "pickle": body.getvalue(),
        "tensors": b"".join([pickle.dumps(len(tensors), 2), *tensors]),
        "storages": b"".join([pickle.dumps(len(storages), 2), *storages, pickle.dumps(views, 2)]),
    }


def tarred(members, mtime=1.5):
    """A tar archive. A fractional `mtime` brings the pax headers that torch's files have."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), mtime
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def tar(value, mtime=1.5):
    return tarred(tar_members(value), mtime)


def from_tpu(array, dtype=None):
    dtype = Global("torch", dtype or array.dtype.name)
    return Global("torch._utils", "_rebuild_device_tensor_from_numpy")(array, dtype, "xla:0", False)


def scripted(kind, /, **attributes):
    """An instance of one of a TorchScript archive's classes."""
    return Global("__torch__", kind)(state=attributes)


def script_class(name, parameters=(), buffers=(), rest=""):
    """The code of a module's class. Early versions of torch declared no `buffers`, which `None` stands for."""
    lists = {"parameters": parameters} | ({} if buffers is None else {"buffers": buffers})
    lines = [f"  __{kind}__ = [" + "".join(f'"{name}", ' for name in names) + "]\n" for kind, names in lists.items()]
    return f"class {name}(Module):\n{''.join(lines)}{rest}"


def script_members(module, code, constants=()):
    members = {"code/__torch__.py": code}
    for name, value in {"data": module, "constants": constants}.items():
        members[f"{name}.pkl"], storages = pickled(value)
        members |= {f"{name}/{key}": array.tobytes() for key, array in storages.items()}
    return {f"archive/{name}": data for name, data in members.items()}


_SIZE = Global("torch", "Size")


class Distributed:
    """A distributed checkpoint in the making. Its `shards` are the contents of its files, by name."""

    def __init__(self):
        self.leaves, self.locations, self.paths, self.shards = {}, {}, {}, collections.defaultdict(bytes)

    @staticmethod
    def _record(kind, /, **attributes):
        return Global("torch.distributed.checkpoint.metadata", kind)(state=attributes or None)

    def store(self, name, offsets, data, shard, /, **changes):
        key = self._record("MetadataIndex", fqn=name, offset=None if offsets is None else _SIZE(offsets))
        place = {"relative_path": shard, "offset": len(self.shards[shard]), "length": len(data)}
        self.locations[key] = self._record("_StorageInfo", **place | changes)
        self.shards[shard] += data

    def declare(self, name, shape, boxes, dtype="float32"):
        """Lists a tensor, with the offsets and the shape of each of its chunks."""
        chunks = [self._record("ChunkStorageMetadata", offsets=_SIZE(at), sizes=_SIZE(sizes)) for at, sizes in boxes]
        properties = Global("torch", "TensorProperties")(state=(Global("torch", dtype), None, False, 0, False))
        self.leaves[name] = self._record(
            "TensorStorageMetadata", properties=properties, size=_SIZE(shape), chunks=chunks
        )
        self.paths[name] = tuple(name.split("."))

    def tensor(self, name, array, *boxes, shard=None, **changes):
        """Saves each of `boxes` of `array`, or else the whole, as one rank would."""
        boxes = boxes or [((0,) * array.ndim, array.shape)]
        self.declare(name, array.shape, boxes, array.dtype.name)
        for rank, (offsets, sizes) in enumerate(boxes):
            part = array[tuple(slice(start, start + size) for start, size in zip(offsets, sizes, strict=True))]
            self.store(name, offsets, file(tensor(part)), shard or f"__{rank}_0.distcp", **changes)
        return self

    def value(self, name, value, shard="__0_0.distcp"):
        self.leaves[name], self.paths[name] = self._record("BytesStorageMetadata"), tuple(name.split("."))
        self.store(name, None, file(value), shard)
        return self

    def metadata(self):
        parts = {"state_dict_metadata": self.leaves, "planner_data": self.paths, "storage_data": self.locations}
        return pickled(self._record("Metadata", **parts), 4)[0]

    def write(self, folder, name=".metadata"):
        folder.mkdir(exist_ok=True)
        for path, data in {**self.shards, name: self.metadata()}.items():
            (folder / path).write_bytes(data)
        return folder
