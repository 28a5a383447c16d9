"""Whatever reads a stored byte checks it first: every route gives the right values or a `ChecksumError`."""

import contextlib
import random
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fatwood as fw
from fatwood import nn
from fatwood.nn import functional as F
from support import assert_same, flip, linux_only, normal, pt, written
from support.faults import rounds
from support.routes import COLUMNS, LOADS, READS, ROWS, SHAPE, VIEWS, WRITES

STATE = {"bias": normal(ROWS, seed=1), "weight": normal(*SHAPE)}
WEIGHT = STATE["weight"]
FORMATS = ["bpk", "safetensors", "pt"]
ROWS_PER_CHUNK = 128
LAST_ROW = ROWS - 1


def write(folder, extension="bpk"):
    path = folder / f"model.{extension}"
    if extension == "pt":
        path.write_bytes(pt.file({name: pt.tensor(array) for name, array in STATE.items()}))
    else:
        fw.save(STATE, path, durable=False)
    return path


def position(path, array):
    return path.read_bytes().index(array.tobytes())


@pytest.fixture
def damaged(tmp_path):
    """A file in which the weight's last row is damaged."""
    path = write(tmp_path)
    flip(path, position(path, WEIGHT[LAST_ROW]) + 2, bit=6)
    return path


@pytest.mark.parametrize("extension", FORMATS)
def test_a_random_route_from_a_random_damaged_byte_gives_the_right_values_or_an_error(tmp_path, extension):
    path, choose, refused = write(tmp_path, extension), random.Random(extension), 0
    clean = path.read_bytes()
    data = [range(start := position(path, array), start + array.nbytes) for array in STATE.values()]
    count = rounds(120, 4000)
    for _ in range(count):
        load, view, read = (choose.choice(list(routes)) for routes in (LOADS, VIEWS, READS))
        at, bit = choose.choice(choose.choices(data, [1, 3])[0]), choose.randrange(8)
        (new := tmp_path / "damaged").write_bytes(clean[:at] + bytes([clean[at] ^ 1 << bit]) + clean[at + 1 :])
        fw._native.replace_file(new, path)
        try:
            found = READS[read](VIEWS[view](loaded := LOADS[load](path)))
        except fw.ChecksumError:
            refused += 1
        else:
            # The order of a product's sums, and so its last bits, depend on the strides.
            intact = fw.tensor(WEIGHT) if loaded.is_contiguous() else fw.tensor(WEIGHT.T.copy()).T
            expected = READS[read](VIEWS[view](intact))
            assert np.array_equal(found, expected), f"byte {at} went unseen by: {load}, {view}, {read}"
    assert count / 2 < refused < count


@pytest.mark.parametrize("load", LOADS)
def test_each_load_notices_the_damage_by_the_first_read(damaged, load):
    with pytest.raises(fw.ChecksumError, match="weight"):
        LOADS[load](damaged).clone()


@pytest.mark.parametrize("view", VIEWS)
def test_each_view_keeps_the_checks(damaged, view):
    tensor = VIEWS[view](fw.load(damaged)["weight"])
    with pytest.raises(fw.ChecksumError, match="weight"):
        tensor.clone()


@pytest.mark.parametrize("read", [*READS, *WRITES])
def test_each_read_notices_the_damage_every_time(damaged, read):
    tensor = fw.load(damaged)["weight"]
    for _ in range(2):
        with pytest.raises(fw.ChecksumError) as caught:
            (READS | WRITES)[read](tensor)
        assert (caught.value.tensor, caught.value.file) == ("weight", str(damaged))


@pytest.mark.parametrize("read", [lambda one: one.item(), float, repr, lambda one: f"{one:.3f}", bool])
def test_one_element_is_checked(damaged, read):
    with pytest.raises(fw.ChecksumError):
        read(fw.load(damaged)["weight"][LAST_ROW, 0])


def test_damaged_indices_and_quantized_weights_are_noticed(path):
    ids, quantized = np.arange(100) % 7, fw.tensor(WEIGHT).quantize(8)
    fw.save({"ids": ids, "weight": quantized}, path)
    flip(path, position(path, ids))
    flip(path, -100)
    state = fw.load(path)
    for read in (
        lambda: F.embedding(state["ids"], WEIGHT),
        lambda: fw.tensor(WEIGHT)[state["ids"]],
        lambda: F.linear(fw.ones(COLUMNS), state["weight"]),
        lambda: F.embedding(np.array([LAST_ROW]), state["weight"]),
        state["weight"].dequantize,
        state["weight"].clone,
        lambda: fw.save({"weight": state["weight"]}, path.with_name("new.bpk")),
    ):
        with pytest.raises(fw.ChecksumError):
            read()


def test_only_the_chunks_that_are_read_are_checked(damaged):
    state, whole_rows = fw.load(damaged), 2 * ROWS_PER_CHUNK
    assert_same(state["bias"].clone(), STATE["bias"])
    assert_same(state["weight"][:whole_rows].clone(), WEIGHT[:whole_rows])
    assert_same(F.embedding(np.array([0, whole_rows - 1]), state["weight"]), WEIGHT[[0, whole_rows - 1]])
    with pytest.raises(fw.ChecksumError):
        F.embedding(np.array([0, whole_rows]), state["weight"])


def test_a_chunk_that_has_passed_is_not_checked_again(tmp_path):
    path = write(tmp_path)
    tensor = fw.load(path)["weight"]
    tensor.sum()
    flip(path, position(path, WEIGHT[LAST_ROW]))
    assert not np.array_equal(tensor.clone(), WEIGHT)


def test_pointers_are_handed_out_unchecked_and_verify_false_checks_nothing(damaged):
    tensor = fw.load(damaged)["weight"]
    for array in (tensor.numpy(), np.from_dlpack(tensor), fw.load(damaged, verify=False)["weight"].clone().numpy()):
        assert (array != WEIGHT).sum() == 1


@pytest.mark.parametrize("is_made", [False, True])
@pytest.mark.parametrize("source", [fw.load, fw.open])
def test_a_load_that_meets_damage_leaves_the_module_as_it_was(damaged, source, is_made):
    fw.manual_seed(0)
    expected = {name: tensor.clone() for name, tensor in nn.Linear(COLUMNS, ROWS).state_dict().items()}
    fw.manual_seed(0)
    layer = nn.Linear(COLUMNS, ROWS)
    if is_made:
        layer(fw.ones(COLUMNS))
    with pytest.raises(fw.ChecksumError):
        layer.load_state_dict(source(damaged))
    for name, tensor in layer.state_dict().items():
        assert_same(tensor, expected[name])


def test_a_save_that_meets_damage_writes_nothing(damaged):
    with pytest.raises(fw.ChecksumError):
        fw.save(fw.load(damaged), damaged.with_name("new.bpk"))
    assert list(damaged.parent.iterdir()) == [damaged]


@pytest.mark.parametrize("extension", FORMATS)
@pytest.mark.parametrize("view", [lambda tensor: tensor, lambda tensor: tensor.numpy()], ids=["ours", "numpy"])
def test_an_edit_is_no_damage_even_after_the_file_is_gone(tmp_path, extension, view):
    path = write(tmp_path, extension)
    tensor, expected = fw.load(path)["weight"], WEIGHT.copy()
    path.unlink()
    view(tensor)[::50, 3] = expected[::50, 3] = 7
    assert_same(tensor.clone(), expected)


def test_an_edit_does_not_hide_damage_beside_it(damaged):
    tensor = fw.load(damaged)["weight"]
    tensor.numpy()[LAST_ROW - 1] = 0
    with pytest.raises(fw.ChecksumError):
        tensor.clone()


@pytest.mark.parametrize("overwrite", [lambda one: one.fill_(1), lambda one: one.copy_(fw.ones(SHAPE))])
def test_overwriting_all_of_a_damaged_tensor_mends_it(damaged, overwrite):
    assert_same(overwrite(fw.load(damaged)["weight"]).clone(), np.ones(SHAPE, np.float32))


def test_loading_good_weights_over_damaged_ones_mends_the_module(damaged):
    layer = nn.Linear(COLUMNS, ROWS)
    layer.load(damaged)
    fw.save(STATE, good := damaged.with_name("good.bpk"))
    layer.load_state_dict(fw.open(good))
    assert_same(layer.weight.clone(), WEIGHT)


def test_threads_that_read_at_once_all_notice(damaged):
    tensor, barrier = fw.load(damaged)["weight"], threading.Barrier(4)

    def notices(_):
        barrier.wait()
        with contextlib.suppress(fw.ChecksumError):
            tensor.sum()
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(notices, range(4)))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_verify_checks_the_members_of_an_archive_that_hold_no_tensor(compression, tmp_path):
    members = {"a.npy": written(np.save, WEIGHT[0]), "words.npy": written(np.save, np.array(["some", "words"]))}
    (path := tmp_path / "a.npz").write_bytes(pt.zipped(members, compression))
    assert fw.verify(path).verified == ["a"]
    flip(path, path.read_bytes().index(b"PK\x01\x02") - 3)
    with pytest.raises(fw.ChecksumError, match="words"):
        fw.verify(path)


@linux_only
def test_views_of_one_storage_that_are_fetched_apart_check_it_once(tmp_path):
    storage = pt.Storage(np.ones(8 << 20, "float32"))
    views = {str(number): storage.view([1], [1], number) for number in range(8)}
    (path := tmp_path / "flat.pt").write_bytes(pt.file(views))
    store = fw.open(path)
    tensors = [store[name].to_tensor() for name in store]
    assert tensors[0].item() == 1
    before = mapped_bytes()
    assert [tensor.item() for tensor in tensors] == [1] * 8
    assert mapped_bytes() - before < 32 << 20


def mapped_bytes():
    with open("/proc/self/status") as status:
        return sum(int(line.split()[1]) << 10 for line in status if line.startswith(("RssFile", "RssShmem")))
