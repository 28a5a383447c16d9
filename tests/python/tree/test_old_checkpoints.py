"""The nesting of `torch.save`'s files: loading it, converting it and comparing it. `tests/interop` has real ones."""

import json
import zipfile

import pytest

import fatwood as fw
from fatwood._cli import main
from support import assert_same_tree, bpk, golden, normal, pt

WRITERS = {
    **{f"protocol {number}": lambda value, number=number: pt.file(value, number) for number in (2, 3, 4, 5)},
    "deflated": lambda value: pt.file(value, compression=zipfile.ZIP_DEFLATED),
    "legacy": pt.legacy,
    "tar": pt.tar,
}


def checkpoint(tensor, **others):
    return {
        "model": {"a.weight": tensor(normal(2, 3))},
        "optimizer": {"state": {0: {"step": tensor(normal(1))}}, "param_groups": [{"lr": 0.1, "betas": (0.9, 0.99)}]},
        "epoch": 3,
        **others,
    }


def steps(changes):
    return {change["sources"][0]: change["steps"] for change in changes}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_every_kind_of_value_loads_with_its_type(write):
    values = golden.plain_values()
    values["arrays"].pop()  # Python 3.11's own pickler fails on an empty array beside empty bytes.
    assert_same_tree(fw.load_tree(write(checkpoint(pt.tensor, **values))), checkpoint(fw.tensor, **values))


def test_a_file_without_tensors_loads():
    assert_same_tree(fw.load_tree(pt.file({"seen": {1, 2}})), {"seen": {1, 2}})


def test_tensors_whose_paths_read_alike_all_load_and_convert(path):
    def alike(tensor):
        return {"a.b": tensor(normal(1)), "a": {"b": tensor(normal(2))}, 1: tensor(normal(3)), "1": tensor(normal(4))}

    fw.convert(file := pt.file(alike(pt.tensor)), path)
    for source in (file, fw.open(file), path):
        assert_same_tree(fw.load_tree(source), alike(fw.tensor))


def test_an_unknown_object_is_an_error_with_its_path_and_two_ways_out(path):
    unknown = pt.Global("os", "system")
    cycle = [1]
    cycle.append(cycle)
    extras = {"hook": unknown("true"), "list": [unknown, 1], "ema": unknown(state={"w": pt.tensor(normal(2))})}
    file = pt.file(checkpoint(pt.tensor, extras=extras, cycle=cycle))
    with pytest.raises(fw.FormatError, match=r'"extras\.hook" cannot be loaded .* os\.system; .* key, or convert'):
        fw.load_tree(file)
    with pytest.raises(fw.FormatError, match=r'"extras\.ema" cannot be loaded'):
        fw.load_tree(file, key="extras.ema.w")
    with pytest.raises(fw.FormatError, match=r'"cycle\.1" .* contains itself'):
        fw.load_tree(file, key="cycle")
    assert_same_tree(fw.load_tree(file, key="optimizer"), checkpoint(fw.tensor)["optimizer"])

    assert list(steps(fw.convert(file, path))) == ["extras.hook", "extras.list.0", "extras.ema", "cycle.1"]
    kept = {"list": [None, 1], "ema": {"w": fw.tensor(normal(2))}}
    assert_same_tree(fw.load_tree(path), checkpoint(fw.tensor, extras=kept, cycle=[1, None]))


def test_convert_keeps_the_nesting_through_both_formats_and_shards(tmp_path):
    source, expected = pt.file(checkpoint(pt.tensor, **golden.plain_values())), golden.plain_values()
    for name, size in [("a.bpk", None), ("b.safetensors", 50), ("c.bpk", None)]:
        changes = fw.convert(source, source := tmp_path / name, max_shard_size=size)
        assert not [step for change in changes for step in change["steps"] if "left out" in step]
        assert_same_tree(fw.load_tree(source), checkpoint(fw.tensor, **expected))


def test_convert_of_a_branch_casts_it_and_lists_the_rest(path):
    changes = fw.convert(pt.file(checkpoint(pt.tensor, args={"depth": 2})), path, key="optimizer", dtype="float64")
    assert_same_tree(fw.load_tree(path), checkpoint(lambda array: fw.tensor(array, "float64"))["optimizer"])
    assert list(fw.load(path)) == ["state.0.step"]
    assert set(steps(changes)) == {"optimizer.state.0.step", "model.a.weight", "args.depth"}


@pytest.mark.parametrize("count", [33, 600])
def test_values_too_large_for_a_tree_are_left_out_of_a_conversion(count, path):
    changes = fw.convert(pt.file(checkpoint(pt.tensor, log=[bytes(10**6)] * count), 4), path)
    assert any(name.startswith("log") for name in steps(changes))
    state = fw.load(path)
    assert (list(state), state.scalars) == (["model.a.weight", "optimizer.state.0.step"], {"epoch": 3})
    assert path.stat().st_size < 10**4


def test_a_cast_spares_what_is_stored_as_a_view_of_another_dtype(tmp_path, path):
    fw.save_tree([normal(2).astype("complex128"), normal(2)], tmp_path / "tree.bpk")
    fw.convert(tmp_path / "tree.bpk", path, dtype="float16")
    assert_same_tree(fw.load_tree(path), [normal(2).astype("complex128"), normal(2).astype("float16")])


@pytest.mark.parametrize("options", [{"key": "model"}, {"filter": "^model"}, {"remap": {"^model": "net"}}])
def test_a_state_dict_and_renamed_or_filtered_tensors_give_a_flat_file_and_an_account(options, tmp_path, path):
    fw.save_tree(checkpoint(fw.tensor), tmp_path / "tree.bpk")
    changes = steps(fw.convert(tmp_path / "tree.bpk", path, **options))
    assert "fatwood.v1" in bpk.index(path.read_bytes())
    assert changes["optimizer.param_groups.0.lr"] == ["left out, being float"]
    assert ("<root>" in changes) == ("key" not in options)


def test_diff_and_inspect_see_the_plain_values(tmp_path, monkeypatch, capsys):
    def run(*arguments, code=0):
        assert main([*arguments, "--json"]) == code
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    others = golden.plain_values() | {"note": "text", "history": [0.5] * 1000}
    (tmp_path / "old.pt").write_bytes(pt.file(checkpoint(pt.tensor, **others)))
    fw.convert("old.pt", "converted.bpk")
    fw.save_tree(tree := checkpoint(fw.tensor, **others), "saved.safetensors")
    for pair in [("old.pt", "converted.bpk"), ("old.pt", "saved.safetensors"), ("converted.bpk", "saved.safetensors")]:
        assert run("diff", *pair)["same"]

    tree["epoch"], tree["history"][900], tree["optimizer"]["param_groups"][0]["lr"] = 4, 0.25, 0.2
    fw.save_tree(tree, "later.bpk")
    different = {one["name"]: one["values"] for one in run("diff", "old.pt", "later.bpk", code=1)["different_values"]}
    assert different.pop("history")[0].startswith("[0.5, 0.5")
    assert different == {"optimizer.param_groups.0.lr": [0.1, 0.2], "epoch": [3, 4]}
    values = run("inspect", "later.bpk", "--key", "optimizer")["values"]
    assert values == {"param_groups.0.lr": "0.2", "param_groups.0.betas": "(0.9, 0.99)"}
