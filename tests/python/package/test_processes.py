"""Threads, forks and Ctrl-C."""

from concurrent.futures import ThreadPoolExecutor

import fatwood as fw
from support import models, needs_unix, normal, run_python


def test_threads_share_a_store_and_a_module(path):
    source, model = models.linear(600, 600), models.linear(600, 600)
    source.save(path)
    store = fw.open(path)

    def work(n):
        model.load(store, zero_copy=bool(n % 2))
        store["weight"].to_tensor().zero_()
        return model.weight.clone().numpy().tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(64))) == {source.weight.numpy().tobytes()}


@needs_unix("fork")
def test_a_forked_child_loads_saves_and_makes_its_own_ids(path):
    fw.save({"a": normal(5_000_000)}, path, durable=False)
    code = """
        import os, sys, fatwood as fw
        def work():
            state = fw.load(sys.argv[1], zero_copy=False)
            fw.save(state, sys.argv[1], overwrite=True, durable=False)
            print(fw.Parameter(fw.ones(1)).id, flush=True)
        work()
        if os.fork() == 0:
            work()
            os._exit(0)
        assert os.wait()[1] == 0
        work()
    """
    assert len(set(run_python(code, path).split())) == 3


@needs_unix("SIGINT for one process")
def test_ctrl_c_stops_a_save_that_releases_the_gil_and_leaves_the_old_file(path):
    path.write_bytes(b"old")
    # The other thread can send the signal only once the save has let go of the GIL.
    code = """
        import os, signal, sys, threading, fatwood as fw, numpy as np
        sys.setswitchinterval(1000)
        started = threading.Event()
        threading.Thread(target=lambda: started.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
        state = {"a": fw.from_numpy(np.broadcast_to(np.float32(1), (1 << 28,)))}
        fw.save({}, sys.argv[1] + ".warm-up")
        try:
            started.set()
            fw.save(state, sys.argv[1], overwrite=True)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(code, path) == "stopped"
    assert path.read_bytes() == b"old"
    assert len(list(path.parent.iterdir())) == 2
