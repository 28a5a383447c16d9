"""Small valid files for each parser, to mutate: `python -m support.seeds FOLDER` writes them for the fuzzer."""

import argparse
import collections
import io
import json
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import fatwood as fw
from fatwood.safetensors.numpy import save_file
from support import FIXTURES, normal, pt, written
from support.models import to_bytes
from support.writers import gguf_files as gg
from support.writers import onnx_files as ox


def _state():
    tied = fw.tensor(normal(2, 4))
    return {
        "a.weight": tied,
        "b.weight": tied,
        "flags": fw.tensor([True, False]),
        "none": fw.zeros(0, 2),
        "id": fw.Parameter(fw.tensor(3)),
    }


def _tree(format):
    tree = {"w": normal(2, 3).T, 1: [np.array(1j), (None, 2**70, 0.5)], "c": collections.Counter("ab"), b"s": {True}}
    fw.save_tree(tree, file := io.BytesIO(), format=format)
    return file.getvalue()


def burnpack():
    quantized = {
        "q8": fw.tensor(normal(4, 8)).quantize(block=4),
        "q4": fw.tensor(normal(4, 8)).quantize(4, burn="0.22"),
    }
    ours = to_bytes(_state() | quantized, scalars={"step": 1, "loss": 0.5}, bool_store="u32")
    return [
        ours,
        _tree("burnpack"),
        *(path.read_bytes() for path in sorted(FIXTURES.glob("*/*.bpk")) if path.stat().st_size < 20_000),
    ]


def safetensors():
    odd = {dtype: fw.zeros(2, 3, dtype=dtype) for dtype in ("float8_e5m2", "float6_e2m3fn_packed", "complex64")}
    with tempfile.TemporaryDirectory() as folder:
        save_file(_state(), path := Path(folder, "padded"))
        padded = path.read_bytes()
    return [
        *(to_bytes(state, format="safetensors", scalars={"step": 1}) for state in (_state(), odd)),
        padded,
        _tree("safetensors"),
    ]


def pickle():
    storage, utils = pt.Storage(normal(12)), lambda name: pt.Global("torch._utils", f"_rebuild_{name}")
    view, raw = storage.view((2, 3), (1, 4), 1), pt.Storage(np.arange(8, dtype=np.uint8))
    members = {
        "_parameters": collections.OrderedDict(w=utils("parameter")(view, True, {})),
        "_buffers": {"b": view},
        "_modules": {},
    }
    value = {
        "model": pt.Global("nets", "Net")(state={**members, "_non_persistent_buffers_set": {"b"}}),
        "list": [storage.view((3,), (0,)), (storage, None), utils("sparse_tensor")(view)],
        "typed": utils("tensor_v3")(raw, 1, (2,), (1,), False, {}, pt.Global("torch", "uint16")),
        "args": argparse.Namespace(mean=view),
        "best": np.float32(1),
        7: 2**70,
    }
    small = {"w": view}
    zips = [pt.file(value), pt.file(small, order="big"), pt.file(small, compression=zipfile.ZIP_DEFLATED)]
    return [*zips, pt.legacy(value), pt.legacy(value, 4), *_arrays_in_pickles(), *_old_formats(storage)]


def _arrays_in_pickles():
    arrays = {
        "turned": normal(2, 3).T,
        "axes": normal(2, 1, 2, 2).transpose(2, 1, 0, 3),
        "big": np.arange(3, dtype=">i2"),
        "tpu": pt.from_tpu(normal(2), "bfloat16"),
        "objects": np.array([None, 1]),
        np.str_("key"): np.str_("text"),
    }
    return [pt.legacy(arrays), pt.legacy(arrays, 5), pt.file(arrays, 3), pt.file(arrays, 2, zipfile.ZIP_DEFLATED)]


def _old_formats(storage):
    part = storage.part(2, 8)
    value, none = {"bare": part, "w": part.view((2, 2), (1, 2), 1)}, pt.Storage(normal(0))
    members = pt.tar_members(value | {"none": none.view((), ())})
    # Most mutations are near the start, so each member gets its turn there.
    tars = [pt.tarred({first: members[first]} | members, mtime=1) for first in ("pickle", "tensors", "storages")]
    value["none"] = pt.Global("torch._utils", "_rebuild_tensor")(none, 0, (), ())
    value["set"] = part.torch_class("Tensor")(state=(part, 1, (2,), (3,)))
    # The zeros that pad an archive need no mutating.
    return [pt.legacy(value) * 2, *(tar.rstrip(b"\0") + bytes(32) for tar in [*tars, pt.tarred(members)])]


def numpy():
    arrays = {"a": normal(2, 3).T, "b": np.arange(3, dtype=">i2"), "c": np.zeros(1, [("x", "f4")])}
    return [
        written(np.savez, **arrays),
        written(np.savez_compressed, **arrays),
        *(written(np.save, one) for one in arrays.values()),
    ]


def gguf():
    keys = [
        gg.key("general.alignment", gg.UINT32, 32),
        gg.key("text", gg.STRING, "é"),
        gg.key("lists", gg.ARRAY, (gg.ARRAY, [(gg.STRING, ["a", b"\xff"]), (gg.FLOAT32, [0.5])])),
    ]
    blocks = {
        "q8": gg.q8_0(2, 64)[0],
        "q4": (gg.Q4_K, (1, 256), normal(36).tobytes()),
        "iq": (gg.IQ2_XS, (256,), bytes(74)),
    }
    big_endian = b"GGUF" + struct.pack(">IQQQ1sIQIQ", 3, 1, 0, 1, b"w", 1, 4, gg.F32, 0) + bytes(32)
    return [gg.file({"w": normal(2, 3)}, keys), gg.file(blocks), big_endian, gg.file({}, gg.split_keys(0, 2, 1))]


def onnx():
    typed = [
        ox.tensor("f", (2,), ox.FLOAT, ox.field(ox.FLOAT_DATA, bytes(4)), b"\x25" + bytes(4)),
        ox.tensor("i", (1, 2), ox.INT64, ox.field(ox.INT64_DATA, ox.varint(-1) + ox.varint(300))),
        ox.tensor("n", (3,), ox.INT4, ox.field(ox.INT32_DATA, b"\x21\x03")),
        ox.tensor("s", (3,), ox.FLOAT6E2M3, ox.field(ox.RAW_DATA, b"abc")),
    ]
    weight = ox.raw("w", normal(2, 3))
    nodes = [ox.constant("c", weight), ox.node("If", "y", then_branch=ox.field(6, ox.graph(weight)))]
    labels = ox.entry(14, "key", "text") + ox.field(8, ox.field(2, 21)) + ox.field(25, ox.field(7, nodes[0]))
    external = ox.external("x", (2,), "0.bpk", offset=8, length=8)
    return [ox.model(*typed), ox.model(weight, external, nodes=nodes, more=labels), ox.model(nodes=nodes[:1])]


def shards(folder):
    """It also writes the shards that its indices name into `folder`."""
    for name in ("a.bpk", "b.safetensors"):
        fw.save(_state(), folder / name, max_shard_size=8, overwrite=True, durable=False)
    for row in (0, 1):
        parts = {f"x{row}": {"of": "x", "shape": [2, 3], "offsets": [row, 0]}}
        fw.save(
            {f"x{row}": normal(1, 3)},
            folder / f"{row}.bpk",
            metadata={"fatwood.parts": json.dumps(parts)},
            overwrite=True,
        )
    (folder / "c.pt").write_bytes(pt.file({"w": pt.tensor(normal(2))}))
    mixed = json.dumps({"weight_map": {"x0": "0.bpk", "x1": "1.bpk", "w": "c.pt"}}).encode()
    return [mixed, *(path.read_bytes() for path in sorted(folder.glob("*.index.json")))]


def torchscript():
    weight, layer = pt.tensor(normal(2, 2)), pt.script_class("Layer", rest="  def __setstate__(self):\n")
    listed = pt.Global("torch.jit._pickle", "build_tensorlist")([weight])
    inner = pt.Global("__torch__", "Layer")(state=(weight, {1: weight}))
    module = pt.scripted("Net", w=weight, b=None, all=listed, inner=inner)
    members = pt.script_members(module, pt.script_class("Net", ["w"], ["b"]) + layer, (pt.tensor(normal(2)), 1))
    # Most mutations are near the start, so each member gets its turn there.
    firsts = ("code/__torch__.py", "data.pkl", "constants.pkl")
    return [pt.zipped({f"archive/{first}": b""} | members) for first in firsts]


def distributed():
    """Each is to be saved as `index.json`, and names itself as its shard, so that a mutation reaches either part."""
    room, seeds = 3072, []
    for as_safetensors in (False, True):
        saved = pt.Distributed()
        saved.shards["index.json"] = bytes(room)
        saved.value("a.0", (pt.tensor(normal(2)), 1.5), "index.json").paths["a.0"] = ("a", 0)
        if as_safetensors:
            saved.declare("w", (2,), [((0,), (2,))])
            saved.store("w", (0,), to_bytes({"w": normal(2)}, format="safetensors"), "index.json")
        else:
            boxes = [((0, 0), (1, 2)), ((1, 0), (1, 1)), ((1, 1), (1, 1)), ((2, 0), (0, 2))]
            saved.tensor("w", normal(2, 2), *boxes, shard="index.json")
        metadata = saved.metadata()
        assert len(metadata) <= room
        seeds.append(metadata + saved.shards["index.json"][len(metadata) :])
    return seeds


def by_parser(folder):
    return {
        parser.__name__: parser()
        for parser in (burnpack, safetensors, pickle, torchscript, distributed, numpy, gguf, onnx)
    } | {"shards": shards(folder)}


if __name__ == "__main__":
    root = Path(sys.argv[1])
    (root / "files").mkdir(parents=True, exist_ok=True)
    for parser, seeds in by_parser(root / "files").items():
        (root / parser).mkdir(exist_ok=True)
        for number, seed in enumerate(seeds):
            (root / parser / f"seed{number}").write_bytes(seed)
