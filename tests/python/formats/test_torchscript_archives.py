"""TorchScript archives made without torch. `tests/interop` has those that torch itself writes."""

import zipfile

import pytest

import fatwood as fw
from support import assert_same_state, flip, normal, pt

W, B, C = normal(2, 3), normal(2, seed=1), normal(4, seed=2)
NET = pt.script_class("Net", ["weight"], ["mean"])


def net(**more):
    return pt.scripted("Net", mean=pt.tensor(B), weight=pt.tensor(W), training=False, **more)


def archive(module, code=NET, constants=(), compression=zipfile.ZIP_STORED, **changes):
    members = pt.script_members(module, code, constants) | changes
    return pt.zipped({name: data for name, data in members.items() if data is not None}, compression)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_the_state_is_what_the_code_declares_and_the_rest_is_ignored(compression):
    store = fw.open(archive(net(table=[pt.tensor(C)]), NET, (1, pt.tensor(C)), compression, **{"archive/extra/a": "b"}))
    assert store.format == "torchscript"
    assert_same_state(fw.load(store), {"weight": W, "mean": B})
    assert list(store.ignored) == ["<root>", "table.0", "CONSTANTS.c1", "archive/extra/a"]


def test_a_frozen_module_gives_all_its_tensors():
    frozen = pt.scripted("Net", weight=pt.tensor(W), table={7: pt.tensor(B)})
    state = fw.load(archive(frozen, pt.script_class("Net", ["weight"]), (pt.tensor(C),)))
    assert_same_state(state, {"weight": W, "table.7": B, "CONSTANTS.c0": C})


def test_without_declared_buffers_each_tensor_attribute_is_one():
    assert_same_state(fw.load(archive(net(), pt.script_class("Net", ["weight"], None))), {"weight": W, "mean": B})


def test_nothing_in_the_code_or_the_pickle_runs(tmp_path):
    command = f"open({str(tmp_path / 'ran')!r}, 'w')"
    assert len(fw.load(archive(net(hook=pt.Global("builtins", "eval")(command)), f"{command}\n{NET}"))) == 2
    assert not list(tmp_path.iterdir())


def test_damage_to_a_declaration_or_to_an_ignored_tensor_is_found(tmp_path):
    data, path = archive(net(), NET, (pt.tensor(C),)), tmp_path / "net.pt"
    for damaged, read in [(b"__buffers__", fw.load), (C.tobytes(), fw.verify)]:
        path.write_bytes(data)
        flip(path, data.index(damaged))
        with pytest.raises(fw.ChecksumError):
            read(path)


def nested(depth, width):
    value = pt.tensor(C)
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        pytest.param(lambda: archive(net(), ""), r'lacks the class "__torch__\.Net"', id="no class"),
        pytest.param(lambda: archive(net(), None), "lacks the class", id="no code"),
        pytest.param(lambda: archive({"w": pt.tensor(W)}), '"dict", and no module', id="a dict"),
        pytest.param(lambda: archive(net(), "class Net:\n"), "and no module", id="a plain class"),
        pytest.param(lambda: archive(net(), pt.script_class("Net", ["bias"])), "lacks a parameter", id="no parameter"),
        pytest.param(lambda: archive(net(), NET, 1), "constants are no tuple", id="bad constants"),
        pytest.param(lambda: archive(net(), **{"archive/constants.pkl": b""}), "ends early", id="empty constants"),
        pytest.param(lambda: archive(net(), **{"archive/data/0": None}), "mean.*storage is missing", id="no storage"),
        pytest.param(lambda: archive(net(), **{"archive/data/0": b"1234"}), "should take 8 bytes", id="short storage"),
        pytest.param(lambda: archive(net())[:-30], "truncated", id="truncated"),
        pytest.param(lambda: archive(net(deep=nested(128, 1))), "nested deeper than the limit", id="deep"),
        pytest.param(lambda: archive(net(**{"x" * 100_000: nested(40, 2)})), "expands past", id="exponential"),
    ],
)
def test_a_malformed_archive_is_refused(make, message):
    with pytest.raises(fw.FormatError, match=message):
        fw.load(make())


def test_code_past_the_limit_is_not_inflated():
    data = archive(net(), NET, compression=zipfile.ZIP_DEFLATED)
    size = data.rindex(b"archive/code/__torch__.py") - 22
    with pytest.raises(fw.LimitError, match="bytes of code"):
        fw.load(data[:size] + (200 << 20).to_bytes(4, "little") + data[size + 4 :])
