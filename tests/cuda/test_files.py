import gc

import numpy as np
import pytest

import driver
import fatwood as fw
from driver import SLAB, noise, stand_in_only
from models import filled
from support import DTYPES, FIXTURES, assert_same, flip, pt, run_python, sample
from support.writers import gguf_files


def assert_same_state(found, expected):
    assert list(found) == list(expected)
    for name, tensor in found.items():
        assert tensor.is_cuda
        assert_same(tensor.cpu().dequantize(), fw.tensor(expected[name]).dequantize())


@pytest.mark.parametrize("source", [lambda path: path, lambda path: path.read_bytes()], ids=["file", "bytes"])
def test_every_dtype_loads_and_outlives_its_store(source, path):
    state = {dtype: sample((3, 5), dtype) for dtype in DTYPES} | {
        "empty": sample((0,)),
        "large": noise(5 * SLAB // 8 + 1),
    }
    fw.save(state, path, bool_store="u32")
    with fw.open(source(path), device="cuda") as store:
        loaded, one = fw.load(store), store["int8"].to_tensor()
    path.unlink()
    del store
    gc.collect()
    assert_same_state(loaded, state)
    assert_same_state({"int8": one}, {"int8": state["int8"]})


def test_burns_own_files_load_as_they_do_on_the_cpu():
    paths = sorted(FIXTURES.rglob("*.bpk"))
    assert paths
    for path in paths:
        for name, tensor in fw.load(path, device="cuda").items():
            on_cpu = fw.open(path)[name].to_tensor()
            found, expected = (fw.BurnpackStore.from_bytes() for _ in range(2))
            found.collect_from({name: tensor})
            expected.collect_from({name: on_cpu})
            assert found.get_bytes() == expected.get_bytes()


def test_a_load_casts_filters_and_keeps_ties(path):
    filled().save(path)
    state = fw.load(path, device={"embed": "cuda", "head": "cuda"}, dtype=fw.bfloat16, filter=r"^(embed|head|body.0)")
    assert {name for name, tensor in state.items() if not tensor.is_cuda} == {"body.0.weight", "body.0.bias"}
    assert len(state) == 4
    assert state["embed.weight"] is state["head.weight"]
    assert_same(state["head.weight"].cpu(), filled().head.weight.bfloat16())


@pytest.mark.parametrize(
    "adapt",
    [
        lambda one: one.transpose(0, 1).to("float64"),
        lambda one: one.reshape(-1, 1501).transpose(0, 1),
        lambda one: one.transpose(0, 1).reshape(-1),
        lambda one: fw.TensorSnapshot.cat([one, one], 1),
        lambda one: one.map(lambda tensor: tensor + 1),
    ],
)
def test_an_adapter_gives_the_same_tensors_on_the_gpu(adapt, path):
    fw.save({"a": noise((1501, 1600)), "b": noise((1501, 2))}, path)
    found = fw.load(path, device="cuda", from_adapter=adapt)
    assert_same_state(found, fw.load(path, from_adapter=adapt))
    assert all(tensor.is_contiguous() for tensor in found.values())


def test_the_blocks_of_a_gguf_file_are_uploaded_as_they_are_or_as_floats(path):
    blocks, values = gguf_files.q8_0(6, 96)
    path.write_bytes(gguf_files.file({"w": blocks}))
    weight = fw.load(path, device="cuda")["w"]
    assert (weight.is_quantized, weight.is_cuda, weight.nbytes) == (True, True, len(blocks[2]))
    assert_same(weight.dequantize().cpu(), values)
    assert_same(fw.load(path, device="cuda", dtype="float16")["w"].cpu(), values.astype(np.float16))
    assert_same(fw.open(path, device="cuda")["w"][2:4, 40:70].cpu(), values[2:4, 40:70])


def test_a_quantized_layer_loads_from_either_layout(path):
    layer = fw.nn.Linear(32, 16)
    layer.weight.set_data(layer.weight.t().quantize(block=8).t())
    for layout in ("pytorch", "burn"):
        layer.save(path, layout=layout, overwrite=True)
        loaded = fw.nn.Linear(32, 16)
        loaded.load(path, device="cuda")
        assert (loaded.weight.is_quantized, loaded.weight.is_cuda) == (True, True)
        assert_same(loaded.weight.cpu().dequantize(), layer.weight.dequantize())


@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize("place", [0.1, 0.874, 0.9999])
def test_checksums_are_verified_during_an_upload(place, transposes, path):
    fw.save({"a": noise((1501, 1600))}, path)
    flip(path, int(place * path.stat().st_size))
    options = {"from_adapter": lambda one: one.transpose(0, 1)} if transposes else {}
    with pytest.raises(fw.ChecksumError, match='"a" is damaged'):
        fw.load(path, device="cuda", **options)
    assert fw.load(path, device="cuda", verify=False, **options)["a"].is_cuda


def test_a_load_onto_the_gpu_refuses_zero_copy(path):
    fw.save({"a": noise(1)}, path)
    with pytest.raises(ValueError, match="leave out zero_copy=True"):
        fw.load(path, device="cuda", zero_copy=True)


@pytest.mark.parametrize("options", [{}, {"layout": "burn"}, {"to_adapter": fw.HalfPrecisionAdapter()}])
@pytest.mark.filterwarnings("ignore:values too large")
def test_a_save_from_the_gpu_writes_the_same_file(options, tmp_path):
    model = filled(width=1100)
    model.body[0].weight.set_data(model.body[0].weight.quantize())
    model.save(tmp_path / "cpu.bpk", **options)
    model.to({"": "cuda", "body.1": "cpu"}).save(tmp_path / "gpu.bpk", **options)
    assert (tmp_path / "gpu.bpk").read_bytes() == (tmp_path / "cpu.bpk").read_bytes()


@stand_in_only
def test_adjacent_small_tensors_share_one_copy_and_one_allocation(path, tmp_path):
    state = {f"t{number}": noise(1 + number % 300, [np.float32, np.uint8][number % 2]) for number in range(2000)}
    fw.save(state, path)
    driver.reset()
    loaded = fw.load(path, device="cuda")
    fw.save(loaded, tmp_path / "back.bpk")
    module = fw.nn.ParameterDict(loaded).cpu()
    counts = driver.counts()
    assert (counts["cuMemAllocFromPoolAsync"], counts["cuMemcpyHtoDAsync_v2"], counts["cuMemcpyDtoHAsync_v2"]) == (
        1,
        1,
        2,
    )
    for name, array in state.items():
        assert_same(module[name], array)
    assert (tmp_path / "back.bpk").read_bytes() == path.read_bytes()


@stand_in_only
def test_slabs_are_filled_while_earlier_ones_are_queued_and_are_then_reused(path):
    fw.save({"a": noise(3 * SLAB // 4)}, path)
    driver.shrink_the_ring()
    driver.reset(delay=500_000)
    fw.load(path, device="cuda")
    driver.reset(paused=1)
    queued = fw.load(path)["a"][: SLAB // 3].cuda(non_blocking=True)
    assert driver.counts()["cuMemcpyHtoDAsync_v2"] == 2 <= driver.counts()["queued"]
    assert "cuMemHostRegister_v2" not in driver.counts()
    driver.reset()
    assert_same(queued.cpu(), noise(3 * SLAB // 4)[: SLAB // 3])


@stand_in_only
def test_the_staging_ring_stays_within_its_limit_without_freeing_slabs():
    source = fw.ones(1).expand(20 * SLAB // 4)
    source.cuda()
    driver.reset(delay=20_000)
    narrow = source.cuda().bfloat16()
    assert "cuMemHostUnregister" not in driver.counts()
    assert narrow[-1].item() == 1


def test_host_memory_does_not_grow_with_the_model(path, folder):
    row = noise(16384)
    fw.save({"weight": np.broadcast_to(row, (10240, 16384))}, path, durable=False)
    code = """
        import sys, fatwood as fw
        def kilobytes(name):
            return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name))
        fw.set_num_threads(64)
        fw.ones(1).cuda()
        before = kilobytes("VmRSS")
        layer = fw.nn.Linear(10240, 16384, bias=False)
        layer.load(sys.argv[1], device="cuda", layout="burn")
        layer.save(sys.argv[2], durable=False)
        print(kilobytes("VmHWM") - before)
    """
    assert int(run_python(code, path, folder / "back.bpk")) < 512 << 10 < path.stat().st_size >> 10
    assert_same(fw.load(folder / "back.bpk")["weight"][:, -1], row)


def test_a_closure_runs_once_for_all_the_parts_of_its_tensor():
    calls = []
    whole = fw.TensorSnapshot.from_closure(
        "w", lambda: calls.append(1) or fw.ones(3, 40 << 20, dtype="int8"), "int8", (3, 40 << 20)
    )
    model = fw.nn.ParameterDict({name: fw.zeros(1, 40 << 20, dtype="int8") for name in "abc"})
    model.cuda().apply_snapshots([whole], adapter=fw.SplitAdapter("w", list("abc")))
    assert (calls, model["c"][0, -1].item(), model["c"].is_cuda) == ([1], 1, True)


def test_a_device_map_uses_the_names_after_adapters(path):
    fw.save({"w": noise(4)}, path)
    split = fw.SplitAdapter("w", ["a", "b"])
    assert [one.is_cuda for one in fw.load(path, device={"a": 0}, from_adapter=split).values()] == [True, False]
    for attempt in (
        lambda: fw.load(path, device={"w": 0}, from_adapter=split),
        lambda: fw.open(path, device={"v": 0})["w"],
    ):
        with pytest.raises(ValueError, match="no tensor lies"):
            attempt()


@stand_in_only
def test_of_two_copies_of_a_tied_weight_only_one_is_uploaded(path):
    model = fw.nn.Sequential(fw.nn.Linear(64, 64, False), fw.nn.Linear(64, 64, False))
    model[1].weight = model[0].weight
    fw.save({"0.weight": noise((64, 64)), "1.weight": noise((64, 64))}, path)
    driver.reset(capacity=64 * 64 * 4)
    model.load(path, device="cuda")
    assert model[1].weight.is_cuda
    assert_same(model[1].weight.cpu(), noise((64, 64)))


def test_every_format_and_its_slices_load_as_they_do_on_the_cpu(tmp_path):
    grid = noise(3 * SLAB // 8 // 1000 * 1000).reshape(-1, 1000).astype("float32")
    storage = pt.Storage(grid.ravel())
    views = {"grid": storage.view(grid.shape, (1000, 1)), "turned": storage.view((500, len(grid)), (2, 1000), 1)}
    (tmp_path / "a.pt").write_bytes(pt.file({**views, "repeated": storage.view((4, 3), (0, 1))}))
    np.savez_compressed(tmp_path / "a.npz", grid=np.asfortranarray(grid[:9]), wide=sample((20, 30), "complex128").T)
    fw.save(
        {"grid": grid, "small": sample((4, 9), "uint8").view(fw.zeros(1, dtype="float8_e5m2").numpy().dtype)},
        tmp_path / "a.safetensors",
        max_shard_size=1,
    )
    for name in ("a.pt", "a.npz", "a.safetensors"):
        expected = fw.load(tmp_path / name)
        assert_same_state(fw.load(tmp_path / name, device="cuda"), expected)
        with fw.open(tmp_path / name, device="cuda") as store:
            for index in (np.s_[1:3], np.s_[1:, 2::3], np.s_[::-1, 1], np.s_[2:2]):
                assert_same_state(
                    {key: store[key][index] for key in store}, {key: tensor[index] for key, tensor in expected.items()}
                )


def test_a_zips_checksums_are_verified_during_an_upload(path):
    path.write_bytes(pt.file({"x": pt.tensor(sample((SLAB // 2,)))}))
    flip(path, SLAB)
    with pytest.raises(fw.ChecksumError):
        fw.load(path, device="cuda")


def test_save_async_copies_to_the_host_before_it_returns(path):
    tensor = fw.ones(1000, device="cuda")
    future = fw.save_async({"x": tensor}, path)
    tensor[...] = 2
    future.result()
    assert fw.load(path)["x"].sum().item() == 1000


@pytest.mark.parametrize(
    "view",
    [lambda whole: whole[:, :4], lambda whole: whole[:4, :].t(), lambda whole: whole[:, ::2]],
    ids=["rows", "transposed", "strided"],
)
def test_a_read_into_a_tensor_on_a_gpu_writes_its_elements_alone_and_is_checked(view, path):
    weight = sample((8, 4))
    fw.save({"w": weight}, path)
    whole, expected = fw.ones(8, 8, device="cuda"), fw.ones(8, 8)
    fw._native.fill([(fw.open(path)["w"], [0, 0], view(whole))])
    view(expected).copy_(fw.tensor(weight))
    assert_same(whole.cpu(), expected)
    flip(path, -1)
    with pytest.raises(fw.ChecksumError):
        fw._native.fill([(fw.open(path)["w"], [0, 0], view(whole))])


def test_parts_that_cannot_stream_are_checked_on_their_way_to_a_gpu(path):
    weight, split = sample((8, 4)), fw.SplitAdapter("w", ["a", "b"])
    fw.save({"w": weight}, path)
    assert_same(fw.load(path, device="cuda", from_adapter=split)["b"].cpu(), weight[4:])
    flip(path, -1)
    with pytest.raises(fw.ChecksumError):
        fw.load(path, device="cuda", from_adapter=split)


@pytest.mark.parametrize(
    "upload",
    [
        lambda tensor: tensor.cuda(),
        lambda tensor: tensor.T.cuda(),
        lambda tensor: tensor.to("cuda", dtype="float16"),
        lambda tensor: tensor.pin_memory(),
        lambda tensor: fw.zeros(*tensor.shape, device="cuda").copy_(tensor),
        lambda tensor: tensor.__dlpack__(dl_device=(2, 0)),
    ],
)
def test_a_mapped_tensor_is_checked_before_it_is_uploaded(path, upload):
    fw.save({"a": fw.ones(600, 500)}, path)
    flip(path, -1)
    with pytest.raises(fw.ChecksumError):
        upload(fw.load(path)["a"])
