import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fatwood as fw
from fatwood._cli import main
from support import assert_same, flip, linux_only, models, normal, pt

HOSTILE = "\x1b[2J\x9b31m\u202e\r\n[red]<b>"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        assert main(arguments) == code
        output = capsys.readouterr()
        return json.loads(output.out, parse_constant=pytest.fail) if "--json" in arguments else output.out + output.err

    return run


def test_inspect_shows_a_tree_with_ties_and_scalars(run):
    layers = {f"h.{n}.{name}": fw.ones(2, 250) for n in range(11) for name in ("up.weight", "scale")}
    fw.save(
        {"table": (table := fw.ones(3)), **layers, "head.weight": table},
        "a",
        scalars={"step": 3},
        default_metadata=False,
    )
    assert [line.split() for line in run("inspect", "a.bpk").splitlines()] == [
        line.split()
        for line in """burnpack, layout pytorch
            24 tensors, 11,003 elements, 44 kB

            table [3] float32 12 B
            head.weight [3] float32 12 B tied to table
            h 44 kB
            └─ {0..10} 11 x 4 kB
               ├─ up.weight [2, 250] float32 2 kB
               └─ scale [2, 250] float32 2 kB

            scalars
              step 3""".splitlines()
    ]
    assert run("inspect", "a.bpk", "--all").count("up.weight") == 11
    found = run("--json", "inspect", "a.bpk", "--filter", "table|weight", "--exclude", r"^h\.")
    assert found["tensors"][1] == {
        "name": "head.weight",
        "dtype": "float32",
        "shape": [3],
        "bytes": 12,
        "tied_to": "table",
        "remark": None,
    }
    assert (found["bytes"], found["scalars"]) == (12, {"step": 3})


def test_inspect_reads_values_only_for_statistics(run):
    values = np.concatenate([normal(100_000), [np.nan, np.nan, -np.inf]])
    state = {
        "x": values,
        "same": np.ones(3, bool),
        "none": normal(0),
        "far": np.array([-1e308, 1e308]),
        "last": normal(2),
    }
    fw.save(state, "a.bpk")
    x, same, none, far, _ = (tensor["stats"] for tensor in run("inspect", "a.bpk", "--stats", "--json")["tensors"])
    finite = values[:-3]
    assert x == {
        "min": finite.min(),
        "max": finite.max(),
        "mean": pytest.approx(finite.mean()),
        "nan": 2,
        "inf": 1,
        "histogram": np.histogram(finite, 16)[0].tolist(),
    }
    assert (same["mean"], none["min"], far["histogram"]) == (1, None, [1, *[0] * 14, 1])
    assert "2 NaN  1 infinite" in run("inspect", "a.bpk", "--stats")
    flip("a.bpk", -1)
    run("inspect", "a.bpk")
    assert "damaged" in run("inspect", "a.bpk", "--stats", code=3)


def test_control_characters_from_a_file_are_escaped(run):
    odd = pt.Global("torch._utils", "_rebuild_sparse_tensor")()
    Path("a.pt").write_bytes(pt.file({HOSTILE: pt.tensor(normal(2)), "note" + HOSTILE: HOSTILE, "odd" + HOSTILE: odd}))
    fw.save({}, "empty.bpk")
    for output in (
        run("inspect", "a.pt"),
        run("convert", "a.pt", "b.bpk", code=3),
        run("convert", "a.pt", "b.bpk", "--exclude", "^odd", "--dtype", "f16"),
        run("diff", "b.bpk", "empty.bpk", code=1),
    ):
        assert "[red]<b>" in output
        assert output.replace("\n", "").isprintable()
        assert not any(line.startswith("[red]") for line in output.splitlines())
    assert run("inspect", "a.pt", "--json")["tensors"][0]["name"] == HOSTILE


def test_convert_prints_what_it_changed_and_names_its_own_flags(run):
    model = models.small()
    model.save("a.safetensors")
    assert "--linear" in run("convert", "a.safetensors", "b.bpk", "--layout", "burn", code=2)
    arguments = [
        "convert",
        "a.safetensors",
        "b.bpk",
        "--layout",
        "burn",
        "--linear",
        "fc",
        "--norm",
        "norm",
        "--rename",
        "^fc=fc1",
        "--metadata",
        "a=b=c",
    ]
    lines = [" ".join(line.split()) for line in run(*arguments).splitlines()]
    assert lines[:3] == [
        "fc.weight renamed to fc1.weight, transposed",
        "fc.bias renamed to fc1.bias",
        "norm.weight renamed to norm.gamma",
    ]
    assert_same(fw.load("b.bpk")["fc1.weight"], model.fc.weight.T)
    assert fw.open("b.bpk").metadata["a"] == "b=c"
    assert "--overwrite" in run(*arguments, code=4)
    assert len(run(*arguments, "--overwrite", "--quantize", "8", "--json")["changes"]) == 5
    assert fw.load("b.bpk")["fc1.weight"].is_quantized


def test_verify_goes_through_all_files_and_exits_with_the_worst(run):
    for name in ("good.bpk", "bad.safetensors"):
        fw.save({"x": normal(3)}, name)
    flip("bad.safetensors", -1)
    np.save("plain.npy", normal(3))
    assert (
        run("verify", "good.bpk", "plain.npy")
        == "good.bpk: 1 tensor verified\nplain.npy: 0 tensors verified, 1 without checksums\n"
    )
    run("verify", "plain.npy", "--strict", code=1)
    results = run("verify", "bad.safetensors", "good.bpk", "--json", code=3)["results"]
    assert [(result["ok"], result.get("type")) for result in results] == [(False, "ChecksumError"), (True, None)]
    missing = "missing.bpk: No such file" if os.name == "posix" else "(os error 2)"
    assert missing in run("verify", "missing.bpk", code=4)


def test_diff_compares_names_shapes_and_values_across_formats(run):
    base = {
        "same": np.float32([np.nan, 1]),
        "near": np.float32([1, 2]),
        "wide": np.float32([1]),
        "nan": np.float32([1]),
        "id": np.int64([2**60]),
    }
    np.savez("a.npz", **base, shape=normal(2), left=normal(1))
    other = {
        "near": np.float32([1, 2.5]),
        "wide": np.float64([1]),
        "nan": np.float32([np.nan]),
        "id": np.int64([2**60 + 1]),
    }
    fw.save({**base, **other, "shape": normal(3), "right": normal(1)}, "b.bpk")
    found = run("diff", "a.npz", "b.bpk", "--json", code=1)
    assert (found["only_in_first"], found["only_in_second"], found["largest_error"]) == (["left"], ["right"], "inf")
    assert {one["name"]: one["error"] for one in found["different"]} == {
        "near": 0.5,
        "wide": 0,
        "nan": "inf",
        "id": 1,
        "shape": None,
    }
    assert "shape [2] against [3]" in run("diff", "a.npz", "b.bpk", code=1)
    run("diff", "a.npz", "b.bpk", "--filter", "same")
    assert "chooses no tensor" in run("diff", "a.npz", "b.bpk", "--filter", "nothing", code=2)
    for name, number in [("c.npy", 3 + 4j), ("d.npy", 0j)]:
        np.save(name, number)
    assert run("diff", "c.npy", "d.npy", "--json", code=1)["largest_error"] == 5
    run("diff", "a.npz", "b.bpk", "--filter", "near|wide", "--tolerance", "0.4", code=1)
    assert "largest error is 0.5, in near" in run(
        "diff", "a.npz", "b.bpk", "--filter", "near|wide", "--tolerance", "0.5"
    )


def test_an_error_is_json_too_and_bad_arguments_exit_with_2(run):
    Path("page.bpk").write_text("<html>")
    assert run("inspect", "page.bpk", "--json", code=3)["type"] == "FormatError"
    assert "not a valid regex" in run("inspect", "page.bpk", "--filter", "(", code=2)
    with pytest.raises(SystemExit, match="2"):
        main(["convert", "only-one"])


def test_the_demo_gives_its_counts(run):
    found = run("demo", "--json")
    assert found["mapped"] == found["tensors"]
    assert found["right"] > 0.9 * found["digits"]


@linux_only
def test_a_terminal_gets_a_progress_bar_and_a_pipe_none(path):
    import termios

    fw.save({"x": normal(3)}, path)
    command = [sys.executable, "-m", "fatwood", "verify", path]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        shown = terminal.read(10_000)
    assert b"B/s" in shown


def test_a_closed_output_pipe_causes_no_traceback(path):
    fw.save({f"tensor{n}": fw.ones(1) for n in range(20_000)}, path)
    with subprocess.Popen(
        [sys.executable, "-m", "fatwood", "inspect", path], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_convert_warns_of_each_rename_that_matches_nothing(run, capsys):
    fw.save({"model.a": fw.ones(1), "model.left": fw.ones(1), "zzz": fw.ones(1)}, "a.bpk")
    # A rule counts even if it needs an earlier one, changes nothing, or renames what is then left out.
    rules = [f"--rename={rule}" for rule in ("^a=b", "^b=c", "c=c", "left=out", "zzz=y", "^a=d")]
    assert main(["convert", "a.bpk", "a.bpk", "--overwrite", "--key=model", "--exclude=out", "--json", *rules]) == 0
    output = capsys.readouterr()
    assert output.err.splitlines() == [
        f"fatwood: warning: the pattern '{pattern}' of --rename matches no tensor's name" for pattern in ("zzz", "^a")
    ]
    assert (json.loads(output.out)["target"], list(fw.open("a.bpk"))) == ("a.bpk", ["c"])


@linux_only
@pytest.mark.parametrize("key", [[], ["--key=model"]])
def test_convert_renames_what_comes_through_a_pipe(key, path):
    command = [sys.executable, "-m", "fatwood", "convert", "/dev/stdin", path, "--rename=^.*a$=b", *key]
    done = subprocess.run(command, input=models.to_bytes({"model.a": fw.ones(1)}), capture_output=True, timeout=60)
    assert (done.returncode, done.stderr, list(fw.open(path))) == (0, b"", ["b"])


def test_export_names_the_libraries_that_it_lacks(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "export needs torch and transformers: pip install 'fatwood[export]'" in run("export", ".", "net", code=4)
