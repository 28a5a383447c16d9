"""What an installed wheel must do, with NumPy alone beside it: `main_job.py REPOSITORY`."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import fatwood as fw
from fatwood import demo

RANDOM = np.random.default_rng(0)
WEIGHT, INPUT = (RANDOM.standard_normal((rows, 512), np.float32) for rows in (2048, 16))


def run_the_packaged_model() -> None:
    model, (images, labels) = demo.load_classifier(), demo.load_samples()
    assert {tensor.storage_kind for tensor in model.state_dict().values()} == {"mapped"}
    assert (model(images).argmax(1) == labels).float().mean() > 0.98


def save_edit_and_compute(name: str, max_shard_size: int | None) -> None:
    fw.save({"weight": WEIGHT, "input": INPUT}, name, max_shard_size=max_shard_size)
    state = fw.load(name)
    fw.save({**state, "input": state["input"] * 2}, name, max_shard_size=max_shard_size, overwrite=True)
    state = fw.load(name, zero_copy=False)
    assert np.array_equal(state["weight"].numpy(), WEIGHT)
    product = fw.nn.functional.linear(state["input"], state["weight"]).numpy()
    assert np.allclose(product, 2 * INPUT.astype(np.float64) @ WEIGHT.T, atol=1e-3)


def refuse_damage() -> None:
    fw.save({"weight": WEIGHT}, path := Path("damaged.bpk"))
    damaged = bytearray(path.read_bytes())
    damaged[-1] ^= 1
    path.write_bytes(damaged)
    try:
        fw.load(path)["weight"].sum()
    except fw.ChecksumError:
        return
    raise AssertionError("the damage went unnoticed")


def open_released_files(repository: Path) -> None:
    for name in ("plain.bpk", "plain.safetensors", "burn.bpk", "shards/model.bpk", "ranks"):
        assert fw.verify(repository / "tests/golden/v1" / name).verified


def exit_while_a_daemon_thread_loads() -> None:
    """Python kills that thread, in a way that depends on the C library and on the unwinder that the wheel links."""
    code = """if True:
        import sys, threading, time, fatwood as fw
        def load():
            while True:
                fw.load("large.bpk", zero_copy=False, progress=lambda done, total: started.set())
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        fw.set_num_threads(4)
        started, sys.slow_exit = threading.Event(), SlowExit()
        threading.Thread(target=load, daemon=True).start()
        started.wait()
    """
    fw.save({"weight": fw.ones(4096, 4096)}, "large.bpk", durable=False)
    for _ in range(5):
        subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def main() -> None:
    repository = Path(sys.argv[1])
    assert not Path(fw.__file__).is_relative_to(repository)
    run_the_packaged_model()
    with ThreadPoolExecutor() as pool:
        list(pool.map(save_edit_and_compute, ["a.bpk", "b.safetensors", "c.safetensors"], [None, None, 4_200_000]))
    refuse_damage()
    open_released_files(repository)
    exit_while_a_daemon_thread_loads()
    print(f"Passed: Python {platform.python_version()}{sys.abiflags} on {os.uname().machine}, NumPy {np.__version__}")


if __name__ == "__main__":
    main()
