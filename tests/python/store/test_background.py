import threading

import numpy as np
import pytest

import fatwood as fw
from support import assert_same, assert_same_state, forks_among_threads, linux_only, models, normal, run_python
from support.models import contents


@pytest.fixture
def gate():
    """A `progress` callback that blocks the save until `open()` is called."""
    event = threading.Event()

    def wait(done, total):
        assert event.wait(60)

    wait.open = event.set
    yield wait
    event.set()


def test_later_changes_do_not_reach_the_file(path, gate):
    array, source, buffer = normal(3, 4), normal(2), bytearray(models.to_bytes({"x": normal(5)}))
    state = {
        "turned": array.T,
        "made": fw.TensorSnapshot.from_closure("", lambda: source, "float32", [2]),
        "borrowed": fw.open(buffer, verify=False)["x"],
        "unmade": (unmade := fw.randn(4)),
        "small": fw.tensor(normal(4, 4)).quantize().t(),
    }
    future = fw.save_async(state, path, progress=gate)
    expected = {
        "turned": normal(3, 4).T,
        "made": normal(2),
        "borrowed": normal(5),
        "unmade": unmade.clone(),
        "small": state["small"].dequantize(),
    }
    array[:] = source[:] = unmade[...] = buffer[-1] = 0
    assert (future.done(), future.cancel(), path.exists()) == (False, False, False)
    gate.open()
    assert future.result() is None
    for name, tensor in fw.load(path, verify=True).items():
        assert_same(tensor.dequantize(), expected[name])


def test_save_async_writes_the_same_bytes_as_save(tmp_path):
    model = models.like_burns_fixture()
    model.again = model.square
    options = {"layout": "burn", "to_adapter": fw.HalfPrecisionAdapter(), "filter": "a", "metadata": {"epoch": "1"}}
    fw.save_async(model, tmp_path / "later.bpk", **options).result()
    fw.save(model, tmp_path / "now.bpk", **options)
    assert (tmp_path / "later.bpk").read_bytes() == (tmp_path / "now.bpk").read_bytes()


def test_saves_finish_in_order_and_ignore_a_later_chdir(tmp_path, gate, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = models.small(), models.small()
    fw.save_async(first, "model", progress=gate, max_shard_size=20)
    future = fw.save_async(second, "model", overwrite=True)
    monkeypatch.chdir("/")
    gate.open()
    future.result()
    first.load(tmp_path / "model.bpk")
    assert contents(first) == contents(second)


def test_errors_reach_the_caller(path):
    with pytest.raises(TypeError, match="expected a tensor"):
        fw.save_async({"x": None}, path)
    with pytest.raises(ValueError, match="cannot be written"):
        fw.save_async({}, path.with_suffix(".pt"))
    with pytest.raises(FileNotFoundError):
        fw.save_async({"x": np.ones(1)}, path / "nowhere.bpk").result()


def test_the_interpreter_waits_at_exit_and_logs_a_failure_that_no_one_saw(tmp_path):
    code = """
        import atexit, os, sys, time, fatwood as fw
        os.chdir(sys.argv[1])
        sys.stderr = sys.stdout
        slowly = lambda done, total: time.sleep(0.2)
        fw.save_async({"x": fw.ones(3)}, "slow.bpk", progress=slowly)
        fw.save_async({}, "seen/a.bpk").exception()
        fw.save_async({}, "unseen/a.bpk", progress=slowly)
        fw.save_async({"x": fw.ones(3)}, "slower.bpk", progress=slowly)
        atexit.register(fw.save_async, {"x": fw.ones(3)}, "last.bpk", progress=slowly)
    """
    output = run_python(code, tmp_path)
    assert (output.count("in the background failed"), "unseen/a.bpk" in output) == (1, True)
    assert [fw.verify(tmp_path / name).verified for name in ("slow", "slower", "last")] == [["x"]] * 3


@linux_only
@forks_among_threads
def test_a_forked_child_does_not_wait_for_its_parents_saves(tmp_path):
    code = """
        import os, sys, threading, fatwood as fw
        os.chdir(sys.argv[1])
        gate = threading.Event()
        fw.save_async({}, "parent.bpk", progress=lambda done, total: gate.wait())
        if os.fork() == 0:
            fw.save_async({}, "child.bpk").result(60)
            os._exit(0)
        print(os.wait()[1], os.listdir())
        gate.set()
    """
    assert run_python(code, tmp_path) == "0 ['child.bpk']"


def test_a_plain_save_waits_for_an_earlier_one_to_its_path_and_no_other(path, gate):
    future = fw.save_async({"x": fw.ones(1)}, path.with_suffix(""), progress=gate)
    fw.save({}, path.with_name("other.bpk"))
    threading.Timer(0.1, gate.open).start()
    fw.save({"x": fw.zeros(1)}, path, overwrite=True)
    assert (future.result(), fw.load(path)["x"].item()) == (None, 0)


@pytest.mark.parametrize("way", ["collect_from", "save_into", "opened"])
def test_a_save_through_a_store_waits_for_an_earlier_one_to_its_path(way, path, gate):
    old, new = models.small(), models.small()
    old.save(path)
    future = fw.save_async(old, path, overwrite=True, progress=gate)
    fw.BurnpackStore.from_file(path.with_name("other.bpk")).collect_from(new)
    fw.BurnpackStore.from_bytes().collect_from(new)
    store = fw.BurnpackStore.from_file(path, overwrite=True)
    store = fw.open(store) if way == "opened" else store
    threading.Timer(0.2, gate.open).start()
    new.save_into(store) if way == "save_into" else store.collect_from(new)
    future.result()
    assert_same_state(fw.load(path), new.state_dict())


def test_a_progress_callback_that_saves_waits_neither_for_its_own_save_nor_for_later_ones(tmp_path):
    code = """
        import atexit, faulthandler, os, sys, threading, fatwood as fw
        faulthandler.dump_traceback_later(60, exit=True)
        os.chdir(sys.argv[1])
        queued = threading.Event()
        def report(done, total):
            queued.wait()
            fw.save({"x": fw.zeros(1)}, "m.safetensors", overwrite=True)
            fw.BurnpackStore.from_file("m.bpk", overwrite=True).collect_from({"x": fw.zeros(1)})
        first = fw.save_async({"x": fw.ones(1)}, "m.bpk", overwrite=True, progress=report)
        second = fw.save_async({"x": fw.full(1, 2)}, "m.bpk", overwrite=True)
        queued.set()
        first.result(), second.result()
        again = lambda done, total: fw.save_async({}, "inner.bpk", overwrite=True)
        atexit.register(fw.save_async, {"x": fw.ones(1)}, "outer.bpk", progress=again)
    """
    run_python(code, tmp_path)
    assert [fw.load(tmp_path / name)["x"].item() for name in ("m.safetensors", "m.bpk", "outer.bpk")] == [0, 2, 1]
    assert (tmp_path / "inner.bpk").exists()


def test_a_callback_may_save_again_and_wait(path, gate):
    done = threading.Event()
    first = fw.save_async({}, path, progress=gate)
    first.add_done_callback(lambda _: fw.save_async({}, path, overwrite=True).result(60) or done.set())
    gate.open()
    assert done.wait(60)


@linux_only
def test_a_child_of_multiprocessing_logs_a_failure_too(path):
    code = """
        import multiprocessing, sys, fatwood as fw
        sys.stderr = sys.stdout
        child = multiprocessing.get_context("fork").Process(target=fw.save_async, args=({}, sys.argv[1]))
        child.start()
        child.join()
    """
    assert run_python(code, path / "nowhere.bpk").count("in the background failed") == 1


def test_hundreds_of_queued_saves_share_one_thread_and_keep_their_order(tmp_path, gate):
    order, threads = [], set()

    def save(number):
        def note(done, total):
            gate(done, total)
            order.append(number)
            threads.add(threading.current_thread())

        return fw.save_async({"x": fw.full(1, number)}, tmp_path / f"{number % 7}.bpk", progress=note, **options)

    options, before = {"overwrite": True, "durable": False}, threading.active_count()
    futures = [save(number) for number in range(500)]
    assert threading.active_count() <= before + 1
    gate.open()
    assert [future.result(120) for future in futures] == [None] * 500
    assert (order == sorted(order), len(threads), fw.load(tmp_path / "2.bpk")["x"].item()) == (True, 1, 499)


def test_a_slow_callback_does_not_hold_up_later_saves(tmp_path, gate):
    first, second = (fw.save_async({}, tmp_path / name, progress=gate) for name in "ab")
    release = threading.Event()
    first.add_done_callback(lambda _: release.wait(60))
    gate.open()
    second.result(30)
    release.set()


def test_callbacks_may_wait_for_later_saves_where_no_thread_can_start(tmp_path, gate, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    futures, done = [fw.save_async({}, tmp_path / name, progress=gate) for name in "abc"], threading.Event()
    futures[0].add_done_callback(lambda _: futures[1].result(60) or done.set())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    gate.open()
    assert (done.wait(60), futures[2].result(60)) == (True, None)


def test_saves_queued_at_exit_and_by_their_callbacks_all_run(tmp_path):
    code = """
        import os, sys, threading, fatwood as fw
        os.chdir(sys.argv[1])
        until_exit = lambda done, total: threading.main_thread().join()
        for number in range(50):
            future = fw.save_async({}, f"{number}.bpk", durable=False, progress=until_exit)
            future.add_done_callback(lambda _, name=f"after{number}.bpk": fw.save_async({}, name, durable=False))
    """
    run_python(code, tmp_path)
    assert len(list(tmp_path.iterdir())) == 100


def test_a_save_works_while_another_thread_imports_save_async(path):
    code = """
        import sys, threading, fatwood as fw
        class SaveMeanwhile:
            def find_spec(self, name, *arguments):
                if name.startswith("concurrent") and "fatwood._store.background" in sys.modules:
                    sys.meta_path.remove(self)
                    other = threading.Thread(target=fw.save, args=({}, sys.argv[1]))
                    other.start(), other.join()
        sys.meta_path.insert(0, SaveMeanwhile())
        fw.save_async
    """
    run_python(code, path)
    assert path.exists()
