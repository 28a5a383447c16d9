"""GGUF parts and ONNX external data, on a server of our own."""

import pytest

import fatwood as fw
from support import assert_same, assert_same_state, normal
from support.writers import gguf_files as gg
from support.writers import onnx_files as ox

STATE = {"a": normal(3), "b": normal(2, 2)}
FILES = {
    "gguf": gg.parts(STATE),
    "onnx": {
        "net.onnx": ox.model(ox.raw("a", STATE["a"]), ox.external("b", (2, 2), "net.data")),
        "net.data": STATE["b"].tobytes(),
    },
}


@pytest.mark.parametrize("files", FILES.values(), ids=FILES)
def test_the_other_files_come_from_beside_the_first(files, site, hub):
    site.files.update(files)
    assert_same_state(fw.load(f"{site.url}/{next(iter(files))}"), STATE)
    assert_same_state(fw.load(fw.open("hf://owner/model", storage_options=hub)), STATE)
    assert_same_state(fw.load("hf://owner/model", storage_options=hub), STATE)


def test_a_long_index_takes_few_requests(site):
    blocks, values = gg.q8_0(64, 64)
    site.files["net.gguf"] = gg.file({"w": blocks}, [gg.key("tokens", gg.ARRAY, (gg.STRING, ["token"] * 150_000))])
    store = fw.open(f"{site.url}/net.gguf")
    assert len(site.requests) < 10
    assert_same(store["w"][5, 30:40], values[5, 30:40])
