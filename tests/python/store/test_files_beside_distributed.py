"""A folder that holds both torch's distributed checkpoint and another file. The first release opened the other."""

import re

import pytest

import fatwood as fw
from support import normal, pt

W = normal(2, 3)


def folder_with(names, folder):
    """Each file holds one tensor, named as the file. The distributed checkpoint holds `w`."""
    pt.Distributed().tensor("w", W).write(folder)
    for name in names.split():
        (folder / name).write_bytes(pt.file({name: pt.tensor(W)}))
    return folder


@pytest.mark.parametrize(
    ("chosen", "beside"),
    [
        ("net.pt", ""),
        ("net.pt", "weights.pkl net.onnx"),
        ("rank_0.pt", ""),
        ("stats.npy", ""),
        ("optimizer.bpk", ""),
        ("net.safetensors", "a.pt b.pt"),
        ("adapter_model.bin", "optimizer.pt other.pt"),
    ],
)
def test_the_file_that_the_first_release_chose_still_opens_with_a_warning(chosen, beside, tmp_path):
    folder = folder_with(f"{chosen} {beside}", tmp_path)
    with pytest.warns(UserWarning, match=rf'"{re.escape(chosen)}" is opened.*"\.metadata"') as caught:
        assert list(fw.load(folder)) == [chosen]
    assert [(str(folder) in str(one.message), one.filename) for one in caught] == [(True, __file__)]
    assert list(fw.load(folder / chosen)) == [chosen]
    assert list(fw.load(folder / ".metadata")) == ["w"]


@pytest.mark.parametrize("side", ["scheduler.pt", "common.pt", "training_args.bin"])
def test_a_side_file_gives_way_with_a_warning(side, tmp_path):
    with pytest.warns(UserWarning, match=rf'distributed checkpoint is opened.*"{re.escape(side)}"'):
        assert list(fw.load(folder_with(side, tmp_path))) == ["w"]


@pytest.mark.parametrize("use", [fw.verify, fw.load_tree, lambda folder: fw.convert(folder, folder / "out.bpk")])
def test_a_warning_that_is_an_error_stops_any_use(use, tmp_path):
    with pytest.raises(UserWarning, match=r"net\.pt"):
        use(folder_with("net.pt", tmp_path))


@pytest.mark.parametrize(
    ("names", "expected"),
    [("model.pt", "model.pt"), ("scheduler.pt rng_state.pth", "w"), ("a.pt b.pt", "w"), ("checkpoint.pkl", "w")],
)
def test_a_conventional_name_and_a_folder_that_the_first_release_refused_need_no_warning(names, expected, tmp_path):
    assert list(fw.load(folder_with(names, tmp_path))) == [expected]


def test_several_files_of_weights_beside_it_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r'distributed checkpoint \("\.metadata"\), but also "a\.bpk"'):
        fw.load(folder_with("a.bpk b.safetensors", tmp_path))
