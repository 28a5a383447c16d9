"""What the tests share: oracles that are independent of the package, and small models."""

import ctypes
import io
import mmap
import os
import subprocess
import sys
import textwrap
from argparse import Namespace
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

ROOT = Path(__file__).parents[3]
FIXTURES = ROOT / "tests/burn/fixtures"
MNIST = ROOT.parent / "shared/data/burn-mnist"

FLOATS = ["float64", "float32", "float16", "bfloat16"]
INTEGERS = ["int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8"]
DTYPES = [*FLOATS, *INTEGERS, "bool"]

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's /proc, signals or system calls")
needs_mnist = pytest.mark.skipif(not MNIST.exists(), reason="Burn's MNIST model is not beside this checkout")


def needs_unix(what):
    return pytest.mark.skipif(os.name != "posix", reason=f"Windows has no {what}")


def not_under_qemu(why):
    return pytest.mark.skipif(os.environ.get("EMULATOR") == "qemu", reason=f"under qemu, {why}")


counts_memory = not_under_qemu("limits on memory do not hold, and the emulator's own memory counts")
forks_among_threads = not_under_qemu("a fork beside other threads hangs or fails in the emulator itself")


def _read_proc(name):
    if sys.platform != "linux":
        pytest.skip("the rest of it reads Linux's /proc")
    return Path("/proc/self", name).read_text()


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def sample(shape, dtype="float32", seed=0):
    """An array of random bits, so NaNs and extremes are among its values."""
    random = np.random.default_rng(seed)
    if dtype == "bool":
        return np.asarray(random.integers(0, 2, shape), dtype=bool)
    dtype = numpy_dtype(dtype)
    return np.frombuffer(random.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape).copy()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_same(found, expected):
    """Equal dtype, shape and bits."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    same = found.tobytes() == expected.tobytes()
    assert same, f"{found} differs from {expected}"


def mapped_file(tensor):
    """The file that the kernel says the tensor's first byte is mapped from."""
    for line in _read_proc("maps").splitlines():
        span, *_, name = line.split(maxsplit=5)
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= tensor.data_ptr() < end:
            return name if name.startswith("/") else None
    return None


def run_python(code, *arguments):
    """Runs `code` in a fresh interpreter, which must succeed, and returns its output."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def assert_same_state(found, expected):
    """The same names in the same order, and the same tensors."""
    assert list(found) == list(expected)
    for name, tensor in expected.items():
        assert_same(found[name], tensor)


def assert_same_tree(found, expected, path="<root>"):
    """The same types, order, attributes and bits throughout."""
    assert type(found) is type(expected), path
    if hasattr(expected, "untyped_storage"):
        traits = [(one.dtype, one.shape, one.device, one.requires_grad) for one in (found, expected)]
        assert traits[0] == traits[1], path
        uint8 = sys.modules["torch"].uint8
        assert_same(*(one.detach().clone().reshape(-1).view(uint8) for one in (found, expected)))
    elif hasattr(expected, "__array__") or isinstance(expected, float | complex):
        assert_same(found, expected)
        assert getattr(found, "requires_grad", None) == getattr(expected, "requires_grad", None), path
    elif isinstance(expected, dict):
        assert_same_tree(list(found), list(expected), f"the keys of {path}")
        for (key, value), own in zip(expected.items(), found.values(), strict=True):
            assert_same_tree(own, value, f"{path}[{key!r}]")
    elif isinstance(expected, list | tuple | deque):
        for position, (own, item) in enumerate(zip(found, expected, strict=True)):
            assert_same_tree(own, item, f"{path}[{position}]")
    elif not isinstance(expected, Namespace | SimpleNamespace):
        assert found == expected, path
    for name in ("__dict__", "default_factory", "maxlen", "persistent"):
        if hasattr(expected, name) and not isinstance(expected, type | Path):
            assert_same_tree(getattr(found, name), getattr(expected, name), f"{path}.{name}")


def written(save, *arguments, **arrays):
    """The bytes that one of NumPy's writers makes."""
    save(file := io.BytesIO(), *arguments, **arrays)
    return file.getvalue()


def flip(path, position, bit=0):
    """Damages one bit of a file in place."""
    with open(path, "r+b") as file:
        file.seek(position, 0 if position >= 0 else 2)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ 1 << bit]))


def bytes_read():
    """What this process has read through system calls so far."""
    return int(_read_proc("io").split()[1])


def cached_share(path):
    """How much of the file is in the page cache."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
        pages = np.zeros(-(-len(mapping) // mmap.PAGESIZE), np.uint8)
        start = ctypes.c_void_p(np.frombuffer(mapping, np.uint8).ctypes.data)
        assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(mapping)), ctypes.c_void_p(pages.ctypes.data)) == 0
    return (pages & 1).mean()


def evict(path):
    """Drops the file from the page cache, or skips the test where that cannot be done."""
    if sys.platform != "linux":
        pytest.skip("only Linux drops one file from its cache")
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_share(path) > 0.1:
        pytest.skip("the temporary folder is not on a disk")
