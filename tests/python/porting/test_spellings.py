"""Torch's spellings that need no kernel, in a process without torch."""

import math
import pickle
import threading
from typing import Optional

import numpy as np
import pytest

import fatwood as fw
from support import run_python


def test_short_dtype_names_mean_what_they_do_in_torch():
    found = fw.long, fw.int, fw.short, fw.double, fw.float, fw.half
    assert found == (fw.int64, fw.int32, fw.int16, fw.float64, fw.float32, fw.float16)
    assert (fw.e, fw.pi, fw.inf, math.isnan(fw.nan)) == (math.e, math.pi, math.inf, True)
    assert fw.ones(2)[fw.newaxis].shape == (1, 2)


def test_a_star_import_leaves_int_float_and_compile_alone():
    names = {}
    exec("from fatwood import *", names)
    assert {"long", "no_grad"} <= set(names)
    assert not {"int", "float", "compile"} & set(names)


def test_the_spellings_load_on_first_use_and_never_import_torch():
    code = """
        import sys, fatwood as fw
        print([name for name in sys.modules if name.startswith(("fatwood._compat", "fatwood.jit", "fatwood.utils"))])
        with fw.no_grad(), fw.cuda.amp.autocast(enabled=False):
            print(fw.is_tensor(fw.LongTensor([1])), fw.jit.is_scripting(), "torch" in sys.modules)
    """
    assert run_python(code).splitlines() == ["[]", "True False False"]


def test_typed_tensors_take_values_or_sizes():
    assert (fw.LongTensor([[1, 2]]).tolist(), fw.LongTensor([1]).dtype) == ([[1, 2]], fw.int64)
    assert fw.FloatTensor(np.arange(2)).dtype == fw.float32
    assert fw.FloatTensor(range(3)).tolist() == [0, 1, 2]
    shapes = [fw.HalfTensor(*sizes).shape for sizes in [(), (3,), (2, 3), (fw.Size([4, 5]),)]]
    assert shapes == [(0,), (3,), (2, 3), (4, 5)]
    with pytest.raises(TypeError, match="a shape or values"):
        fw.FloatTensor(fw.ones(2, 3).shape)


def test_classes_serve_in_isinstance_and_in_annotations():
    x = fw.ones(2)
    assert isinstance(x, fw.FloatTensor)
    assert not isinstance(x, fw.LongTensor)
    assert not isinstance([1.0], fw.FloatTensor)
    assert isinstance(x.device, fw.device)
    assert not isinstance("cpu", fw.device)
    assert isinstance(x.dtype, fw.dtype)
    assert isinstance(x.shape, fw.Size)
    assert (fw.LongTensor | None) == Optional[fw.LongTensor]  # noqa: UP045
    assert pickle.loads(pickle.dumps(fw.Size([2, 3]))).numel() == 6


def test_a_device_is_made_from_a_name_or_from_a_kind_and_an_index():
    assert [str(fw.device(*args)) for args in [("cpu",), ("cuda", 1), ("cuda:2",)]] == ["cpu", "cuda:1", "cuda:2"]
    with pytest.raises(ValueError, match="with an index"):
        fw.device("cuda:0", 1)


def test_finfo_and_iinfo_refuse_each_others_dtypes():
    with pytest.raises(TypeError, match="iinfo"):
        fw.finfo(fw.int32)
    with pytest.raises(TypeError, match="finfo"):
        fw.iinfo(fw.float32)


@pytest.mark.parametrize("name", ["no_grad", "inference_mode"])
def test_a_mode_is_a_block_and_a_decorator_with_or_without_parentheses(name):
    mode = getattr(fw, name)
    with mode():
        assert not fw.is_grad_enabled()
        with fw.enable_grad():
            assert fw.is_grad_enabled()
        assert not fw.is_grad_enabled()
    for decorate in (mode, mode()):

        @decorate
        def depth(n):
            assert not fw.is_grad_enabled()
            return 0 if n == 0 else 1 + depth(n - 1)

        assert (depth(2), depth.__name__, fw.is_grad_enabled()) == (2, "depth", True)
        with pytest.raises(TypeError):
            depth(None)
        assert fw.is_grad_enabled()


def test_a_decorated_generator_runs_in_the_mode_and_its_consumer_does_not():
    seen = []

    @fw.no_grad()
    def steps():
        try:
            seen.append((yield fw.is_grad_enabled()))
            yield
        except KeyError:
            yield fw.is_grad_enabled()
        finally:
            seen.append(fw.is_grad_enabled())

    generator = steps()
    assert (next(generator), fw.is_grad_enabled()) == (False, True)
    generator.send("sent")
    assert generator.throw(KeyError()) is False
    generator.close()
    assert (seen, fw.is_grad_enabled()) == (["sent", False], True)


def test_set_grad_enabled_is_a_call_a_block_and_a_decorator():
    with fw.set_grad_enabled(False):
        assert not fw.is_grad_enabled()
    decorated = fw.set_grad_enabled(False)(fw.is_grad_enabled)
    assert (fw.is_grad_enabled(), decorated()) == (True, False)
    seen = []
    thread = threading.Thread(target=lambda: (fw.set_grad_enabled(False), seen.append(fw.is_grad_enabled())))
    thread.start()
    thread.join()
    assert (seen, fw.is_grad_enabled()) == ([False], True)


def test_autocast_warns_only_where_torch_would_compute_otherwise():
    with fw.autocast("cpu", enabled=False), fw.amp.autocast(device_type="cuda", enabled=False):
        pass
    with pytest.warns(UserWarning, match="autocast does not change"), fw.autocast("cpu", fw.bfloat16):
        assert (fw.ones(1, 1) @ fw.ones(1, 1)).dtype == fw.float32


def test_markers_for_torchs_compilers_change_nothing():
    from fatwood.utils.checkpoint import checkpoint

    jit = fw.jit
    markers = [jit.script, jit.export, jit.unused, jit.ignore, jit.ignore(drop=True), fw.fx.wrap, fw.compile]
    for marker in [*markers, fw.compile(mode="max-autotune"), fw.compiler.disable, fw.compiler.disable()]:
        assert marker(len) is len
    assert checkpoint(sorted, [1, 2], reverse=True, use_reentrant=False) == [2, 1]
    with pytest.raises(AssertionError, match="too wide"):
        fw._assert(fw.ones(()) < 0, "too wide")


def test_probes_say_no_and_switches_can_be_set(monkeypatch):
    assert not any(probe() for probe in (fw.onnx.is_in_onnx_export, fw.backends.mps.is_available))
    monkeypatch.setattr(fw.backends.cudnn, "benchmark", True)
    monkeypatch.setattr(fw.backends.cuda.matmul, "allow_tf32", True)
    with fw.nn.attention.sdpa_kernel(fw.nn.attention.SDPBackend.FLASH_ATTENTION):
        assert not fw.backends.cudnn.is_available()


def test_a_custom_function_with_setup_context_gets_no_context_in_forward():
    class Power(fw.autograd.Function):
        @staticmethod
        def forward(x, exponent):
            return x**exponent

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs, output)
            seen.append(ctx.needs_input_grad)

    seen = []
    assert (Power.apply(fw.tensor(3), 2).item(), seen) == (9, [(False, False)])
