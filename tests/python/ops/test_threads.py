from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fatwood as fw
from fatwood import nn
from support import forks_among_threads, linux_only, normal, run_python


@pytest.fixture
def model():
    threads = fw.get_num_threads()
    yield nn.Sequential(nn.Conv2d(3, 96, 3), nn.GELU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(96 * 49, 300))
    fw.set_num_threads(threads)


def test_any_number_of_threads_gives_the_same_answer(model):
    x, answers = normal(9, 3, 16, 16), []
    for count in (1, 2, 7, 3):
        fw.set_num_threads(count)
        assert fw.get_num_threads() == count
        answers.append(model(x))
    for answer in answers:
        np.testing.assert_allclose(answer, answers[0], atol=1e-5)


@pytest.mark.parametrize("count", [0, -1, 10**6])
def test_an_impossible_number_of_threads_is_refused(count):
    with pytest.raises(ValueError, match="from 1 to 1024"):
        fw.set_num_threads(count)


def test_several_threads_run_one_model_whose_weights_are_still_lazy(model):
    inputs = [normal(5, 3, 16, 16, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(model, inputs))
    for x, answer in zip(inputs, answers, strict=True):
        np.testing.assert_allclose(answer, model(x), atol=1e-5)


@linux_only
@forks_among_threads
def test_a_forked_child_computes_on_threads_of_its_own():
    code = """
        import os, warnings, fatwood as fw
        warnings.simplefilter("ignore")
        def work():
            total = (fw.ones(300, 300) @ fw.ones(300, 300)).mean().item()
            return total, len(os.listdir("/proc/self/task"))
        fw.set_num_threads(1)
        assert work() == (300, 1)
        fw.set_num_threads(3)
        assert work() == (300, 3)
        if (child := os.fork()) == 0:
            os._exit(work() != (300, 3))
        print(os.waitpid(child, 0)[1], work())
    """
    assert run_python(code) == "0 (300.0, 3)"


@linux_only
def test_a_long_product_lets_other_threads_run_and_answers_ctrl_c():
    code = """
        import os, signal, threading, fatwood as fw
        huge = fw.ones(1, 1).expand(20_000, 20_000)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            fw.nn.functional.scaled_dot_product_attention(huge[:, :500].expand(400, -1, -1), huge[:, :500], huge[:, :1])
        except KeyboardInterrupt:
            print((fw.ones(300, 300) @ fw.ones(300, 300)).mean().item())
    """
    assert run_python(code) == "300.0"


@linux_only
@forks_among_threads
def test_a_fork_finds_no_tensor_locked_by_a_thread_that_runs_the_model():
    code = """
        import os, signal, threading, warnings, fatwood as fw
        warnings.simplefilter("ignore")
        model, x = fw.nn.Linear(128, 128), fw.randn(1, 128)
        def serve():
            while True:
                model(x)
        for _ in range(2):
            threading.Thread(target=serve, daemon=True).start()
        for _ in range(500):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(model(x).shape != (1, 128))
            assert os.waitpid(child, 0)[1] == 0
        os._exit(0)
    """
    run_python(code)


@linux_only
def test_making_an_initial_value_lets_other_threads_run_and_answers_ctrl_c():
    code = """
        import os, signal, threading, fatwood as fw
        fw.set_num_threads(1)
        weight = fw.randn(2**30, dtype="float16")
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            repr(weight)
        except KeyboardInterrupt:
            print(next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")))
    """
    assert int(run_python(code)) < 2**20
