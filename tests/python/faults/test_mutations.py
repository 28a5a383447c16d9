"""A short, seeded version of `make fuzz`."""

import contextlib
import io
import random
import warnings

import pytest

import fatwood as fw
from support import seeds
from support.faults import rounds
from support.models import to_bytes

EXTREMES = [b"\0", b"\xff", b"\xff" * 4, b"\xff" * 8, b"\x7f", b"9" * 19, b"-", b"0", b"[", b"("]


def mutated(data, choices):
    data = bytearray(data)
    for _ in range(choices.randint(1, 3)):
        at, other = (choices.randrange(min(len(data), choices.choice([200, 2000, 1 << 20]))) for _ in range(2))
        new = choices.choice(
            [choices.choice(EXTREMES), choices.randbytes(1), data[other : other + choices.randint(1, 9)]]
        )
        data[at : at + (len(new) if choices.random() < 0.9 else 1)] = new
    return data


@pytest.mark.parametrize(
    "parser", ["burnpack", "safetensors", "pickle", "torchscript", "distributed", "numpy", "gguf", "onnx", "shards"]
)
def test_a_mutated_file_gives_a_fatwood_error_or_usable_tensors(parser, tmp_path):
    choices, originals, opened = random.Random(parser), seeds.by_parser(tmp_path)[parser], 0
    for _ in range(rounds(3000, 200_000)):
        source = mutated(choices.choice(originals), choices)
        if parser in ("shards", "distributed"):
            (tmp_path / "index.json").write_bytes(source)
            source = tmp_path / "index.json"
        elif choices.random() < 0.2:
            source = io.BytesIO(source)  # A stream is first searched for the end of its save.
        try:
            store = fw.open(source, verify=False)
        except (fw.Error, OSError):
            continue
        opened += 1
        with contextlib.suppress(fw.Error), warnings.catch_warnings(action="ignore"):
            if all(snapshot.data_len < 1 << 20 for snapshot in store.values()):
                fw.load_tree(store, key=choices.choice([None, None, "args", "list.1"]))
        for snapshot in list(store.get_all_snapshots().values())[:8]:
            with contextlib.suppress(fw.Error):
                if snapshot.data_len < 1 << 20:
                    assert snapshot.to_tensor().shape == snapshot.shape
                    assert len(fw.load(to_bytes([snapshot]))) == 1
                    snapshot[..., 1::2].dequantize()
    assert opened > 30
