"""NumPy, the buffer protocol and DLPack."""

import ctypes
import gc
import io
import weakref

import numpy as np
import pytest

import fatwood as fw
from support import DTYPES, assert_same, normal, run_python, sample

NUMPYS_OWN = [dtype for dtype in DTYPES if dtype != "bfloat16"]


class Producer:
    """Hides an array behind DLPack, in the versioned form or only in the legacy one."""

    def __init__(self, source, legacy=False):
        self.source, self.legacy = source, legacy

    def __dlpack__(self, **options):
        if self.legacy and options:
            raise TypeError("unexpected keyword")
        return self.source.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_shares_memory_both_ways(dtype):
    array = sample((3, 4), dtype)
    tensor = fw.from_numpy(array)
    assert tensor.data_ptr() == tensor.numpy().ctypes.data == np.asarray(tensor).ctypes.data == array.ctypes.data
    assert tensor.storage_kind == "borrowed"
    assert_same(tensor.numpy(), array)


ODD_ARRAYS = {
    "fortran": np.asfortranarray(normal(3, 4)),
    "strided": normal(6, 8)[::2, 1::3],
    "reversed": normal(3, 4)[::-1, ::-1],
    "big-endian": normal(3, 4).astype(">f4").T,
    "broadcast": np.broadcast_to(normal(4), (3, 4)),
    "misaligned": np.frombuffer(b"\0" + normal(3, 4).tobytes(), np.float32, offset=1).reshape(3, 4),
    "field": np.array([(1, 2.5), (3, 4.5)], "u1, f4")["f1"],
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((0, 3), np.float32),
}


@pytest.mark.parametrize("array", ODD_ARRAYS.values(), ids=ODD_ARRAYS)
def test_odd_arrays_give_the_right_values(array, path):
    assert fw.from_numpy(array).tolist() == fw.tensor(array).tolist() == array.tolist()
    fw.save({"a": array}, path)
    assert fw.load(path)["a"].tolist() == array.tolist()


@pytest.mark.parametrize("export", [fw.Tensor.numpy, memoryview, np.from_dlpack, fw.Tensor.__dlpack__])
def test_an_export_keeps_its_memory_alive_until_it_is_freed(export):
    array = normal(100)
    alive = weakref.ref(array)
    exported = export(fw.from_numpy(array))
    del array
    gc.collect()
    assert alive() is not None
    del exported
    fw.zeros(1)
    assert alive() is None


@pytest.mark.parametrize("dtype", NUMPYS_OWN)
def test_the_buffer_protocol_describes_strided_views(dtype):
    array = sample((3, 4), dtype)
    through = np.asarray(memoryview(fw.from_numpy(array).T[::-1]))
    assert_same(through, array.T[::-1])
    assert np.shares_memory(through, array)


def test_the_buffer_protocol_refuses_bfloat16_and_contiguous_requests_for_strided_views():
    with pytest.raises(BufferError, match="bfloat16"):
        memoryview(fw.zeros(1, dtype=fw.bfloat16))
    with pytest.raises(BufferError, match="contiguous"):
        np.frombuffer(fw.zeros(2, 3).T, np.float32)


def test_read_only_memory_stays_read_only():
    tensor = fw.from_numpy(np.frombuffer(b"abcd", np.uint8))
    assert memoryview(tensor).readonly
    with pytest.raises(ValueError, match="WRITEABLE"):
        tensor.numpy().flags.writeable = True
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(b"wxyz").readinto(tensor)


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("dtype", NUMPYS_OWN)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 4)])
def test_dlpack_shares_memory_both_ways(dtype, shape, legacy):
    array = sample(shape, dtype).T
    back = np.from_dlpack(Producer(fw.from_dlpack(Producer(array, legacy)), legacy))
    assert_same(back, array)
    assert np.shares_memory(back, array) or array.size == 0


def test_dlpack_carries_bfloat16():
    tensor = fw.tensor([1.5, -2.0], fw.bfloat16)
    back = fw.from_dlpack(Producer(tensor))
    assert (back.dtype, back.data_ptr(), back.tolist()) == (fw.bfloat16, tensor.data_ptr(), [1.5, -2.0])


@pytest.mark.parametrize(
    ("array", "cause"), [(np.frombuffer(b"abcd", np.uint8), "read-only"), (normal(4)[::-1], "negative")]
)
def test_dlpack_copies_what_torch_would_crash_on(array, cause):
    exported = np.from_dlpack(fw.from_numpy(array))
    assert_same(exported, array)
    assert not np.shares_memory(exported, array)
    with pytest.raises(BufferError, match=cause):
        fw.from_numpy(array).__dlpack__(copy=False)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="older NumPy exports no read-only array")
def test_dlpack_imports_the_read_only_flag():
    assert not fw.from_dlpack(Producer(np.frombuffer(b"abcd", np.uint8))).numpy().flags.writeable


def test_a_capsule_is_consumed_once():
    capsule = fw.ones(2).__dlpack__()
    assert fw.from_dlpack(capsule).tolist() == [1, 1]
    with pytest.raises(TypeError, match="unused capsule"):
        fw.from_dlpack(capsule)


def test_saving_and_loading_import_no_heavy_module(path):
    code = """
        import sys
        before = set(sys.modules)
        import fatwood as fw
        fw.save({"a": fw.ones(2)}, sys.argv[1])
        fw.load(sys.argv[1])["a"].tolist()
        print({"numpy", "torch", "typing", "re"} & (set(sys.modules) - before))
    """
    assert run_python(code, path) == "set()"


def test_the_interpreter_exits_cleanly_with_live_exports():
    code = """
        import fatwood as fw, numpy as np
        tensor = fw.from_dlpack(np.ones(3).__dlpack__())
        kept = [tensor.numpy(), memoryview(tensor), tensor.__dlpack__(), np.from_dlpack(tensor)]
        kept.append(kept)
        print("done")
    """
    assert run_python(code) == "done"


@pytest.mark.parametrize("trip", ["fw.from_numpy(tensor.numpy())", "fw.from_dlpack(tensor.__dlpack__())"])
def test_many_round_trips_do_not_overflow_the_stack_when_they_are_freed(trip):
    code = f"""
        import fatwood as fw
        tensor = fw.ones(4)
        for _ in range(200_000):
            tensor = {trip}
        del tensor
        print(fw.ones(1).item())
    """
    assert run_python(code) == "1.0"


@pytest.mark.parametrize(("field", "value"), [(0, 0), (0, 16), (3, 0)], ids=["data", "data plus an offset", "shape"])
def test_a_capsule_with_a_null_pointer_is_refused(field, value):
    capsule = np.ones(4).__dlpack__()
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    (ctypes.c_uint64 * 4).from_address(address)[field] = value
    with pytest.raises(fw.Error, match=r"but no (memory|shape)"):
        fw.from_dlpack(capsule)
