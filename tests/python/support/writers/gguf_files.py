"""GGUF files, put together field by field, so that any field can be wrong."""

import struct

import numpy as np

F32, Q8_0, Q4_K, IQ2_XS, Q1_0 = 0, 8, 12, 17, 41
UINT16, UINT32, INT32, FLOAT32, STRING, ARRAY = 2, 4, 5, 6, 8, 9
NUMBERS = {
    0: "B",
    1: "b",
    UINT16: "H",
    3: "h",
    UINT32: "I",
    INT32: "i",
    FLOAT32: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}


def string(text):
    data = text.encode() if isinstance(text, str) else text
    return struct.pack("<Q", len(data)) + data


def value(kind, content):
    """An array's content is its elements' type, and a list of them."""
    if kind == ARRAY:
        inner, items = content
        return struct.pack("<IQ", inner, len(items)) + b"".join(value(inner, item) for item in items)
    return string(content) if kind == STRING else struct.pack("<" + NUMBERS[kind], content)


def key(name, kind, content):
    return string(name) + struct.pack("<I", kind) + value(kind, content)


def info(name, kind, shape, offset):
    return string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), kind, offset)


def padded(data, alignment=32):
    return data + bytes(-len(data) % alignment)


def assemble(infos=(), keys=(), data=b"", version=3, alignment=32):
    head = b"GGUF" + struct.pack("<IQQ", version, len(infos), len(keys))
    return padded(head + b"".join(keys) + b"".join(infos), alignment) + data


def file(tensors, keys=(), alignment=32, version=3):
    """`tensors` maps names to float32 arrays, or to a type, a shape and bytes."""
    infos, data = [], b""
    for name, tensor in tensors.items():
        kind, shape, own = (F32, tensor.shape, tensor.tobytes()) if isinstance(tensor, np.ndarray) else tensor
        infos.append(info(name, kind, shape, len(data)))
        data = padded(data + own, alignment)
    return assemble(infos, keys, data, version, alignment)


def q8_0(*shape, seed=0):
    """A random tensor for `file`, and its values."""
    random = np.random.default_rng(seed)
    blocks = np.zeros(np.prod(shape) // 32, [("scale", "<f2"), ("codes", "i1", 32)])
    blocks["scale"] = random.uniform(-0.01, 0.01, len(blocks))
    blocks["codes"] = random.integers(-128, 128, (len(blocks), 32), np.int8)
    values = blocks["scale"].astype(np.float32)[:, None] * blocks["codes"]
    return (Q8_0, shape, blocks.tobytes()), values.reshape(shape)


def split_keys(position, count, tensors):
    return [
        key("split.no", UINT16, position),
        key("split.count", UINT16, count),
        key("split.tensors.count", INT32, tensors),
    ]


def parts(tensors, stem="net"):
    """A split model with one tensor in each part: its files by name."""
    count = len(tensors)
    return {
        f"{stem}-{position + 1:05}-of-{count:05}.gguf": file({name: tensor}, split_keys(position, count, count))
        for position, (name, tensor) in enumerate(tensors.items())
    }
