"""Building a model without running its initializers."""

from __future__ import annotations

from fatwood.nn import init

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import ParamSpec, TypeVar

    Arguments = ParamSpec("Arguments")
    Built = TypeVar("Built")


def skip_init(module_cls: Callable[Arguments, Built], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Built:
    """Calls `module_cls` while the functions of `nn.init` do nothing, for a model whose weights will be loaded.

    Unlike torch's, it takes any class or function, and buffers that the constructor computes keep their values.
    """
    before, init._thread.is_skipping = init._thread.is_skipping, True
    try:
        return module_cls(*args, **kwargs)
    finally:
        init._thread.is_skipping = before
