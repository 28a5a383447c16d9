"""Torch's distributed checkpoints, made without torch. `tests/interop` has those that torch itself writes."""

import numpy as np
import pytest

import fatwood as fw
from support import assert_same, assert_same_state, bytes_read, flip, mapped_file, normal, pt
from support.models import to_bytes

W = normal(4, 6)
TOP, BOTTOM = ((0, 0), (2, 6)), ((2, 0), (2, 6))


def halves():
    return pt.Distributed().tensor("w", W, TOP, BOTTOM)


def test_boxes_join_in_any_order_and_along_several_axes(tmp_path):
    boxes = [((1, 2), (3, 4)), ((0, 0), (1, 6)), ((3, 0), (1, 2)), ((4, 0), (0, 6)), ((1, 0), (2, 2))]
    saved = pt.Distributed().tensor("m.w", W, *boxes).tensor("none", normal(0, 3)).tensor("one", normal())
    store = fw.open(saved.write(tmp_path))
    assert store.format == "distcp"
    assert_same_state(fw.load(store), {"m.w": W, "none": normal(0, 3), "one": normal()})
    assert_same(store.get_snapshot("m.w")[::-1, 1::2], W[::-1, 1::2])
    assert_same(fw.load(tmp_path / ".metadata", dtype="float16", key="m")["w"], W.astype(np.float16))


def test_a_checkpoint_of_empty_tensors_needs_no_shard(tmp_path):
    (saved := pt.Distributed()).declare("none", (0, 3), [])
    assert_same_state(fw.load(saved.write(tmp_path)), {"none": normal(0, 3)})


def test_values_are_labels_tensors_or_ignored_as_in_one_file(tmp_path):
    tied = pt.tensor(W)
    saved = halves().value("step", 7).value("run", "a").value("opt.lr", 0.5).value("pair", (tied, tied, None))
    store = fw.open(saved.value("args", pt.Global("argparse", "Namespace")(state={"a": 1})).write(tmp_path))
    assert (store.scalars, store.metadata) == ({"step": 7}, {"run": "a"})
    assert store.ignored == {"opt.lr": "float", "pair.2": "None", "args": "argparse.Namespace"}
    state = fw.load(store)
    assert_same_state(state, {"w": W, "pair.0": W, "pair.1": W})
    assert state["pair.0"] is state["pair.1"]


def test_a_tree_has_the_nesting_and_a_branch_loads_beside_an_unknown_object(tmp_path):
    saved = (
        halves().value("a.b.2", (pt.tensor(W), None)).value("a.b.0", 2**70).value("args", pt.Global("own", "Args")())
    )
    saved.paths |= {"a.b.2": ("a.b", 2), "a.b.0": ("a.b", 0)}
    huge, gap, (tensor, nothing) = fw.load_tree(saved.write(tmp_path), key="a.b")
    assert (huge, gap, nothing) == (2**70, None, None)
    assert_same(tensor, W)
    with pytest.raises(fw.FormatError, match=r'"args" cannot be loaded.*own\.Args'):
        fw.load_tree(tmp_path)


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ([("a",), ("a",)], "at or under the path"),
        ([("a", "b"), ("a",)], "at or under the path"),
        ([("a", "b"), ("a", 0)], "both a dict and a list"),
        ([("a", 0), ("a", 2**62)], "more gaps in its lists than the limit"),
    ],
    ids=["same", "inside", "mixed", "sparse"],
)
def test_paths_that_make_no_tree_are_refused(paths, message, tmp_path):
    saved = halves().value("step", 1)
    saved.paths = dict(zip(saved.paths, paths, strict=True))
    with pytest.raises(fw.FormatError, match=message):
        fw.load_tree(saved.write(tmp_path))


def test_an_aligned_chunk_is_mapped(tmp_path):
    store = fw.open(halves().tensor("whole", W, shard="__2_0.distcp").write(tmp_path))
    assert mapped_file(fw.load(store)["whole"]) == str(tmp_path / "__2_0.distcp")


def test_opening_reads_no_elements_and_a_slice_only_its_shards(tmp_path):
    large = normal(4, 100_000)
    pt.Distributed().tensor("w", large, *(((row, 0), (1, 100_000)) for row in range(4))).write(tmp_path)
    flip(tmp_path / "__0_0.distcp", 5000)
    store, before = fw.open(tmp_path, zero_copy=False), bytes_read()
    assert_same(store.get_snapshot("w")[1:3], large[1:3])
    assert bytes_read() - before < 2.1 * large[0].nbytes
    before = bytes_read()
    fw.open(tmp_path).keys()
    assert bytes_read() - before < 50_000
    for read in (lambda: fw.load(store), lambda: fw.load(tmp_path), lambda: fw.verify(tmp_path)):
        with pytest.raises(fw.ChecksumError, match=r"__0_0\.distcp"):
            read()


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([TOP], "leave a gap, with only 12 of its 24"),
        ([TOP, ((3, 0), (1, 6))], "leave a gap"),
        ([((0, 0), (0, 6))], "leave a gap, with only 0"),
        ([TOP, ((1, 0), (3, 6))], "overlap, with 30"),
        ([TOP, ((1, 0), (2, 6))], "overlap and leave a gap"),
        ([TOP, TOP, BOTTOM], "twice, so its parts overlap"),
    ],
    ids=["missing end", "missing middle", "no chunk", "overlap", "both", "same chunk"],
)
def test_chunks_that_do_not_tile_the_tensor_are_refused(boxes, message, tmp_path):
    with pytest.raises(fw.FormatError, match=message) as caught:
        fw.load(pt.Distributed().tensor("w", W, *boxes).write(tmp_path))
    assert caught.value.tensor == "w"


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (((3, 6), [TOP, BOTTOM]), r"\[2, 6\] at \[2, 0\] reaches outside"),
        (((0, 6), [TOP]), "reaches outside"),
        (((4, 6), [TOP, ((2, 0), (1, 6))]), r"should be float32 of shape \[1, 6\], but its shard holds .*\[2, 6\]"),
        (((4, 6), [TOP, BOTTOM], "int32"), "should be int32 .* holds float32"),
        (((4, 6), [TOP, ((3, 0), (1, 6))]), r"names no file for its data at \[3, 0\]"),
        (((24,), [TOP, BOTTOM]), r"does not fit its shape \[24\]"),
        (((2**40, 2**40), [TOP]), "too large to address"),
        (((-4, 6), [TOP]), "as torch does"),
        (((1,) * 33, []), "more dimensions than the limit"),
    ],
    ids=["outside", "empty whole", "shape", "dtype", "no place", "rank", "huge", "negative", "many dimensions"],
)
def test_metadata_that_does_not_describe_the_shards_is_refused(declared, message, tmp_path):
    (saved := halves()).declare("w", *declared)
    with pytest.raises(fw.FormatError, match=message):
        fw.load(saved.write(tmp_path))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(
            ({"relative_path": path}, "no plain path inside")
            for path in ("../w", "/w", "a/../../w", "..\\w", "", "a\0")
        ),
        ({"offset": 1, "length": 200}, "zip archive"),
        ({"offset": 0}, 'overlap those of "v"'),
        ({"offset": 2**63 - 1, "length": 2**63 - 1}, "is truncated"),
        ({"length": None}, "the place of its data"),
        ({"transform_descriptors": ["stream.zstd/1"]}, r"stream\.zstd/1.*_extensions"),
    ],
    ids=str,
)
def test_a_bad_place_is_refused(changes, message, tmp_path):
    saved = pt.Distributed() if "length" in changes else pt.Distributed().tensor("v", W)
    with pytest.raises(fw.FormatError, match=message):
        fw.load(saved.tensor("w", W, **changes).write(tmp_path))


def test_a_link_does_not_lead_out_of_the_folder(tmp_path):
    shard = halves().write(tmp_path / "run") / "__1_0.distcp"
    shard.symlink_to(shard.rename(tmp_path / "outside"))
    with pytest.raises(fw.FormatError, match="link that leads out"):
        fw.load(tmp_path / "run")


def test_a_missing_or_truncated_file_is_named(tmp_path):
    shard = halves().write(tmp_path) / "__1_0.distcp"
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(fw.FormatError, match=r"__1_0\.distcp.* is truncated: at least 9 bytes") as caught:
        fw.load(tmp_path)
    assert caught.value.file == str(shard)
    shard.unlink()
    with pytest.raises(FileNotFoundError, match=r"metadata names this shard") as caught:
        fw.load(tmp_path)
    assert caught.value.filename == str(shard)
    (tmp_path / ".metadata").write_bytes(halves().metadata()[:-9])
    with pytest.raises(fw.FormatError, match="ends early"):
        fw.load(tmp_path)
    (tmp_path / ".metadata").unlink()
    with pytest.raises(fw.FormatError, match=r'not their "\.metadata"'):
        fw.load(tmp_path)


def test_a_chunk_that_is_no_tensor_is_refused(tmp_path):
    (saved := pt.Distributed()).declare("w", (2, 6), [TOP])
    saved.store("w", (0, 0), pt.file([1]), "__0_0.distcp")
    with pytest.raises(fw.FormatError, match=r'tensor "w".*__0_0\.distcp.*"list", and no tensor'):
        fw.load(saved.write(tmp_path))


def test_a_safetensors_shard_that_lacks_a_chunk_is_refused(tmp_path):
    (saved := pt.Distributed()).declare("w", (4, 6), [TOP, BOTTOM])
    saved.store("w", (0, 0), to_bytes({"w": W[2:]}, format="safetensors"), "__0_0.distcp")
    saved.store("w", (2, 0), b"", "__0_0.distcp", offset=0)
    with pytest.raises(fw.FormatError, match="lacks its part"):
        fw.load(saved.write(tmp_path))


def test_a_tensor_of_an_unknown_dtype_can_be_left_out(tmp_path):
    (saved := halves().tensor("odd", W)).declare("odd", W.shape, [((0, 0), W.shape)], "complex32")
    with pytest.raises(fw.FormatError, match=r"odd.*complex32"):
        fw.load(saved.write(tmp_path))
    assert_same_state(fw.load(tmp_path, filter=fw.PathFilter().with_full_path("w")), {"w": W})


def test_what_is_not_the_folder_says_so(tmp_path):
    saved = halves().value("step", 1)
    with pytest.raises(fw.FormatError, match=r"one shard of a distributed checkpoint.*open its folder"):
        fw.load(saved.write(tmp_path) / "__0_0.distcp")
    with pytest.raises(ValueError, match="only be opened by its path"):
        fw.load(saved.metadata())


def test_it_is_chosen_over_a_pickle_but_not_over_a_model_under_a_conventional_name(tmp_path):
    (halves().write(tmp_path) / "meta.pkl").write_bytes(pt.file({"meta": pt.tensor(W)}))
    assert list(fw.load(tmp_path)) == ["w"]
    fw.save({"own": W}, tmp_path / "model.safetensors")
    assert list(fw.load(tmp_path)) == ["own"]


def test_a_path_and_a_shared_name_stay_within_the_limits(tmp_path):
    (saved := halves()).paths["w"] = ("w",) * 129
    with pytest.raises(fw.LimitError, match="containers around it"):
        fw.load(saved.write(tmp_path))
    saved, name = pt.Distributed(), "w" * (1 << 20)
    for row in range(300):
        saved.store(name, (row,), b"", "__0_0.distcp")
    with pytest.raises(fw.LimitError, match="expands past"):
        fw.load(saved.write(tmp_path))


def write_ranks(folder, own):
    """What two ranks save without collectives: half of a tensor each, a copy of another, and what is their `own`."""
    for rank, box in enumerate([TOP, BOTTOM]):
        shard = f"__{rank}_0.distcp"
        saved = pt.Distributed().tensor("w", W, box, shard=shard).tensor("same", W, shard=shard).value("step", 3, shard)
        own(saved, rank, shard).write(folder, f"__{rank}.metadata")
    return folder


def test_the_metadata_of_ranks_is_merged_and_copies_that_differ_are_unreadable(tmp_path):
    write_ranks(
        tmp_path, lambda saved, rank, shard: saved.tensor("rng", W + rank, shard=shard).value("at", rank, shard)
    )
    store = fw.open(tmp_path)
    assert store.scalars == {"step": 3}
    for name in ("rng", "at"):
        with pytest.raises(fw.FormatError, match=rf"{name}.*__0_0\.distcp.*__1_0\.distcp.*they differ"):
            store.get_snapshot(name).to_tensor()
    assert_same_state(fw.load(tmp_path, filter="^(w|same)$"), {"w": W, "same": W})


def test_ranks_that_disagree_or_are_missing_are_refused(tmp_path):
    write_ranks(tmp_path, lambda saved, rank, shard: saved.tensor("odd", normal(1 + rank), shard=shard))
    with pytest.raises(fw.FormatError, match=r"__1\.metadata.*odd.*another type or shape"):
        fw.load(tmp_path)
    (tmp_path / "__1.metadata").unlink()
    with pytest.raises(fw.FormatError, match=r'"__1\.metadata" is missing'):
        fw.load(tmp_path)
