"""Torch, CuPy and JAX over our device memory. These run only on a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import driver
import fatwood as fw
from models import filled
from support import run_python

pytestmark = [
    pytest.mark.skipif(driver.IS_STAND_IN, reason="they need a real GPU"),
    pytest.mark.filterwarnings("default"),
]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return torch


@pytest.fixture(autouse=True)
def _checked_driver():
    """Replaces the usual check, since these libraries make a context current themselves."""
    if not fw.cuda.is_available():
        pytest.skip("there is no GPU")


def test_a_torch_optimizer_trains_our_parameters_in_place(torch, path):
    weight = filled().cuda().embed.weight
    shared = weight.torch()
    assert (shared.data_ptr(), shared.is_cuda, shared.requires_grad) == (weight.data_ptr(), True, True)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        shared.grad = shared.detach().clone()
        torch.optim.SGD([shared], lr=1).step()
    fw.save({"weight": weight}, path)
    assert not fw.load(path)["weight"].any()


def test_torchs_tensors_are_taken_without_a_copy(torch):
    for index in range(fw.cuda.device_count()):
        theirs = torch.arange(12, device=f"cuda:{index}").bfloat16().view(3, 4).T
        ours = fw.from_dlpack(theirs)
        assert (ours.data_ptr(), ours.device.index, ours.tolist()) == (theirs.data_ptr(), index, theirs.tolist())
        assert torch.cuda.current_device() == 0


def test_torchs_allocator_owns_what_is_loaded_for_torch(torch, path):
    fw.save({"a": (values := driver.noise((512, 1024)))}, path)
    before = torch.cuda.memory_allocated()
    tensor = fw.torch.load_file(path, device="cuda")["a"]
    assert torch.cuda.memory_allocated() - before == tensor.nbytes
    assert tensor.untyped_storage().resizable()
    assert (tensor.cpu().numpy() == values).all()


def test_an_open_safetensors_file_keeps_none_of_the_memory_that_it_gave(torch, path):
    from fatwood.safetensors.torch import safe_open, save_file

    save_file({"a": (values := torch.randn(512, 1024, device="cuda"))}, path)
    before = torch.cuda.memory_allocated()
    with safe_open(path, "pt", device=0) as file:
        assert torch.equal(file.get_tensor("a"), values)
        assert torch.equal(file.get_slice("a")[:, 5:9], values[:, 5:9])
        assert torch.cuda.memory_allocated() == before


@pytest.mark.parametrize("device", ["cuda", "meta"])
def test_a_torch_model_loads_onto_the_gpu(torch, device, path):
    fw.torch.save_model(saved := torch.nn.Linear(1024, 512), path)
    model = torch.nn.Linear(1024, 512, device=device)
    fw.torch.load_model(model, path, device="cuda" if device == "meta" else None)
    assert model.weight.is_cuda
    assert torch.equal(model.weight.cpu(), saved.weight)


def test_a_graph_is_captured_while_another_thread_loads_and_frees(torch, path):
    fw.save({"a": driver.noise((512, 1024))}, path)
    graph, x, dropped = torch.cuda.CUDAGraph(), torch.ones(8, device="cuda"), fw.load(path, device="cuda")["a"].torch()
    with torch.cuda.graph(graph), ThreadPoolExecutor() as pool:
        y = x + 1
        del dropped
        pool.submit(fw.load, path, device="cuda:0").result()
        pool.submit(fw.torch.load_file, path, device="cuda:0").result()
    graph.replay()
    assert y.tolist() == [2] * 8


def test_torch_takes_the_array_interface(torch):
    ours = fw.arange(6.0, device="cuda")
    assert torch.as_tensor(ours, device="cuda").data_ptr() == ours.data_ptr()


def test_cupy_shares_both_ways():
    cupy, ours = pytest.importorskip("cupy"), fw.arange(6.0, device="cuda")
    for theirs in (cupy.asarray(ours), cupy.from_dlpack(ours)):
        assert (theirs.data.ptr, fw.from_dlpack(theirs).data_ptr()) == (ours.data_ptr(),) * 2
        assert theirs.sum() == 15


def test_jax_shares_both_ways():
    jax, ours = pytest.importorskip("jax"), fw.arange(6.0, device="cuda")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    theirs = jax.dlpack.from_dlpack(ours)
    assert theirs.unsafe_buffer_pointer() == ours.data_ptr()
    assert fw.from_dlpack(theirs + 1).tolist() == [1, 2, 3, 4, 5, 6]


def test_a_process_that_uses_only_the_second_gpu(torch, second):
    code = """
        import torch, fatwood as fw
        print(fw.from_dlpack(torch.ones(3, device="cuda:1")).device, fw.ones(1).cuda().device)
    """
    assert run_python(code) == "cuda:1 cuda:0"
