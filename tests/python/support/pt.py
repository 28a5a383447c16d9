"""PyTorch files made without torch. `tests/interop` has those that torch itself writes."""

import io
import pickle
import struct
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

    def view(self, shape, strides, offset=0):
        return Global("torch._utils", "_rebuild_tensor_v2")(self, offset, tuple(shape), tuple(strides), False, {})


def tensor(array):
    array = np.array(array, order="C")
    return Storage(array.ravel()).view(array.shape, [stride // array.itemsize for stride in array.strides])


class _Pickler(pickle._Pickler):
    def __init__(self, file, protocol):
        super().__init__(file, protocol)
        self.storages = {}

    def persistent_id(self, value):
        if not isinstance(value, Storage):
            return None
        key = self.storages.setdefault(value, str(len(self.storages)))
        return "storage", Global("torch", f"{CLASSES[value.array.dtype.name]}Storage"), key, "cpu", value.array.size

    def save(self, value, save_persistent_id=True):
        if isinstance(value, Global):
            self.write(f"c{value.module}\n{value.name}\n".encode())
        elif isinstance(value, Call) and id(value) not in self.memo:
            self.save_reduce(value.callee, value.arguments, value.state, obj=value)
        else:
            super().save(value, save_persistent_id)


def pickled(value, protocol=2):
    pickler = _Pickler(file := io.BytesIO(), protocol)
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
    text, storages = pickled(value, protocol)
    head = [pickle.dumps(part, protocol) for part in (0x1950A86A20F9469CFC6C, 1001, {})]
    data = [struct.pack("<q", array.size) + array.tobytes() for array in storages.values()]
    return b"".join([*head, text, pickle.dumps(list(storages), protocol), *data])
