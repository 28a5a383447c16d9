import gc
import multiprocessing
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fatwood as fw
from support import assert_same, counts_memory, forks_among_threads, linux_only, models, normal, pt, run_python
from support.faults import rounds

VALUES = normal(600, 500)


@pytest.fixture(params=["bpk", "safetensors", "pt", "npy", "shards"])
def saved(request, tmp_path):
    path = tmp_path / f"model.{request.param}"
    if request.param == "pt":
        path.write_bytes(pt.file({"array": pt.tensor(VALUES)}))
    elif request.param == "npy":
        np.save(path, VALUES)
    else:
        fw.save({"array": VALUES}, path, max_shard_size=1 if request.param == "shards" else None, durable=False)
    return path


def test_views_outlive_their_tensor_store_and_files(saved):
    with fw.open(saved) as store:
        snapshot = store["array"]
        views = [
            snapshot.to_tensor()[5:].T.numpy().T,
            np.asarray(memoryview(snapshot[5:])),
            np.from_dlpack(fw.load(store)["array"])[5:],
        ]
    for file in saved.parent.iterdir():
        file.unlink()
    late = snapshot[5:]
    del store, snapshot
    gc.collect()
    for view in [*views, late]:
        assert_same(view, VALUES[5:])


def test_a_source_buffer_lives_and_keeps_its_size_until_the_last_view_is_gone():
    class Source(bytearray):
        pass

    source = Source(models.to_bytes({"array": VALUES}))
    view, alive = fw.load(source)["array"][3:].numpy(), weakref.ref(source)
    with pytest.raises(BufferError):
        source.clear()
    del source
    gc.collect()
    assert_same(view, VALUES[3:])
    del view
    assert alive() is None


def test_closing_frees_a_store_that_is_in_a_cycle_through_its_callback(path):
    class Owner:
        def __init__(self):
            self.store = fw.open(path, progress=self.report)

        def report(self, done, total):
            pass

    fw.save({"array": VALUES}, path, durable=False)
    owner = Owner()
    kept, alive = (fw.load(owner.store)["array"], owner.store["array"]), weakref.ref(owner)
    owner.store.close()
    del owner
    gc.collect()
    assert alive() is None
    assert_same(kept[0], kept[1].to_tensor())


def test_eight_threads_use_one_store_and_one_module_while_it_closes(saved):
    store, model = fw.open(saved), models.Holder(array=models.parameter(600, 500))
    model.load(store)

    def work(n):
        try:
            store["array"][n:].zero_()
            model.load(store, zero_copy=bool(n % 2), verify=n % 3 == 0)
        except ValueError as error:
            assert "closed" in str(error)  # noqa: PT017
        if n == 90:
            store.close()
        return fw.load(models.to_bytes(model))["array"].numpy().tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(100))) == {VALUES.tobytes()}


def doubled(tensor, path):
    tensor *= 2
    return tensor, fw.load(path, zero_copy=False)["array"]


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_tensors_go_to_other_processes_and_back(method, path):
    fw.save({"array": VALUES}, path)
    mapped = fw.load(path)["array"]
    with multiprocessing.get_context(method).Pool(2) as pool:
        results = pool.starmap_async(doubled, [(mapped, path)] * 4).get(120)
    for twice, loaded in results:
        assert_same(twice, VALUES * 2)
        assert_same(loaded, mapped)


@linux_only
@forks_among_threads
def test_a_fork_finds_no_store_locked_by_another_thread(saved):
    code = f"""
        import os, signal, sys, threading, warnings, fatwood as fw
        warnings.simplefilter("ignore")
        store = fw.open(sys.argv[1])
        def use():
            while True:
                store["array"].to_tensor()
        for _ in range(3):
            threading.Thread(target=use, daemon=True).start()
        for _ in range({rounds(60, 2000)}):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(store["array"].to_tensor().shape != (600, 500))
            assert os.waitpid(child, 0)[1] == 0
        os._exit(0)
    """
    run_python(code, saved)


def test_the_interpreter_exits_with_stores_and_exports_alive_and_threads_at_work(saved):
    code = """
        import sys, threading, fatwood as fw, numpy as np
        store = fw.open(sys.argv[1], progress=lambda done, total: None)
        ways = (memoryview, np.from_dlpack, fw.Tensor.numpy, fw.Tensor.__dlpack__)
        exports = [export(store["array"].to_tensor()) for export in ways]
        exports.append(exports)
        started = threading.Event()
        def use():
            while True:
                fw.load(store, zero_copy=False)
                started.set()
        threading.Thread(target=use, daemon=True).start()
        started.wait()
        print("done")
    """
    for _ in range(rounds(1, 50)):
        assert run_python(code, saved) == "done"


@pytest.mark.parametrize("size", [3, 2**22], ids=["one task", "many tasks"])
def test_work_that_runs_after_our_exit_handler_has_dismissed_the_workers_is_whole(size, path):
    code = f"""
        import atexit, sys
        def late():
            fw.save({{str(n): fw.full(({size},), float(n)) for n in (1, 2, 3)}}, sys.argv[1], durable=False)
            least = [tensor.half().min().item() for tensor in fw.load(sys.argv[1], zero_copy=False).values()]
            print(least, (fw.ones(300, 300) @ fw.ones(300, 300)).min().item())
        atexit.register(late)
        import fatwood as fw
        fw.set_num_threads(4)
    """
    assert run_python(code, path) == "[1.0, 2.0, 3.0] 300.0"


@linux_only
@counts_memory
def test_ten_thousand_loads_leak_no_descriptor_mapping_or_memory(saved):
    code = """
        import os, sys, fatwood as fw, numpy as np
        def cycles(count):
            for n in range(count):
                store = fw.open(sys.argv[1], zero_copy=None if n % 50 else False)
                tensor = fw.load(store)["array"]
                tensor.numpy(), memoryview(tensor), np.from_dlpack(tensor), tensor.__dlpack__(), list(store)
                try:
                    fw.load(store, key="none")
                except ValueError:
                    pass
            del store, tensor
            with open("/proc/self/maps") as maps, open("/proc/self/statm") as sizes:
                return len(os.listdir("/proc/self/fd")), len(maps.readlines()), int(sizes.read().split()[1]) * 4096
        # A leak shows in both halves. A stack or an arena that libc adds for overlapping threads shows in one.
        samples = zip(cycles(1000), cycles(5000), cycles(5000))
        print(*(min(second - first, third - second) for first, second, third in samples))
    """
    descriptors, mappings, memory = map(int, run_python(code, saved).split())
    assert (descriptors, mappings <= 0, memory < 150_000) == (0, True, True)


@linux_only
@counts_memory
@pytest.mark.parametrize("name", ["model.bpk", "model.safetensors"])
def test_saves_of_every_sort_leak_no_descriptor_mapping_or_memory(name, tmp_path):
    code = f"""
        import gc, os, sys, threading, fatwood as fw, numpy as np
        path, options = sys.argv[1], dict(overwrite=True, durable=False)
        def cycles(count):
            for n in range(count):
                state = dict(array=np.ones((40, 50), np.float32).T, tensor=fw.ones(2000))
                fw.save(state, path, progress=lambda done, total: None, **options)
                try:
                    fw.save(state, path, progress=lambda done, total: 1 / (total - done), **options)
                except ZeroDivisionError:
                    pass
                fw.save(state, path, max_shard_size=1, **options)
                fw.save_async(state, path, **options).result()
                fw.BurnpackStore.from_bytes().collect_from(state)
                for thread in set(threading.enumerate()) - {{threading.current_thread()}}:
                    thread.join()
            gc.collect()
            with open("/proc/self/maps") as maps, open("/proc/self/statm") as sizes:
                return len(os.listdir("/proc/self/fd")), len(maps.readlines()), int(sizes.read().split()[1]) * 4096
        before, after = cycles(40), cycles({rounds(160, 10_000)})
        print(*(late - early for early, late in zip(before, after)))
    """
    descriptors, mappings, memory = map(int, run_python(code, tmp_path / name).split())
    # A thread that starts before the last has quite gone gets a stack and an arena, which libc then keeps.
    assert (descriptors, mappings <= 16, memory < 300_000) == (0, True, True)
