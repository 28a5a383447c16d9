import copy
import gc
import weakref

import numpy as np
import pytest

import fatwood as fw
from fatwood import nn


class Scale(nn.Module):
    def forward(self, x, by=2):
        return x * by


def test_hooks_replace_arguments_and_outputs_in_order():
    module = Scale()
    module.register_forward_pre_hook(lambda module, args: args[0] + 1)
    module.register_forward_pre_hook(lambda module, args: (args[0] * 10,), prepend=True)
    module.register_forward_hook(lambda module, args, output: output + args[0])
    module.register_forward_hook(lambda module, args, output: -output, prepend=True)
    module.register_forward_hook(lambda module, args, output: None)
    assert module(1) == -22 + 11
    assert (module.forward(1), Scale()(1)) == (2, 2)


def test_hooks_see_keywords_only_on_request_and_arrays_as_tensors():
    module, seen = Scale(), []
    module.register_forward_pre_hook(lambda module, args, kwargs: (args, {"by": kwargs["by"] + 1}), with_kwargs=True)
    module.register_forward_hook(lambda *given: seen.append(given), with_kwargs=True)
    assert module(np.ones(1), by=3).tolist() == [4]
    ((owner, (argument,), keywords, _),) = seen
    assert (owner, type(argument), keywords) == (module, fw.Tensor, {"by": 4})

    module.register_forward_pre_hook(lambda module, args, kwargs: args, with_kwargs=True)
    with pytest.raises(TypeError, match=r"None or \(args, kwargs\)"):
        module(1, by=1)
    with pytest.raises(TypeError, match="a hook is a function"):
        module.register_forward_hook(None)


def test_a_handle_removes_its_hook_even_during_a_call():
    module = Scale()
    once = module.register_forward_hook(lambda module, args, output: once.remove() or 0)
    with module.register_forward_hook(lambda module, args, output: output + 1):
        assert [module(5), module(5)] == [1, 11]
    once.remove()
    assert module(5) == 10


def test_only_a_hook_with_always_call_runs_after_an_error():
    module, seen = Scale(), []
    module.register_forward_hook(lambda *_: seen.append("ordinary"))
    module.register_forward_hook(lambda *_: 1 / 0, always_call=True)
    module.register_forward_hook(lambda module, args, output: seen.append(output), always_call=True)
    with pytest.raises(TypeError, match="NoneType") as caught:
        module(None)
    assert seen == [None]
    assert "ZeroDivisionError" in caught.value.__notes__[0]


def test_a_deep_copy_has_hooks_of_its_own():
    module = Scale()
    handle = module.register_forward_hook(lambda module, args, output: module)
    twin = copy.deepcopy(module)
    handle.remove()
    assert (module(1), twin(1)) == (2, twin)


def test_a_hook_does_not_keep_its_module_alive():
    module = Scale()
    handle, alive = module.register_forward_hook(print), weakref.ref(module)
    gc.disable()
    try:
        del module
        assert alive() is None
    finally:
        gc.enable()
    handle.remove()
