"""Torch's spellings that need no kernel, so that a model file runs with only its imports changed. All load lazily."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def loaded_torch() -> Any:
    """torch if the program has imported it, and otherwise None. Only then can a `forward` be running on its tensors."""
    # The second name tells torch from a stand-in, such as this package registered under that name.
    return sys.modules.get("torch") if "torch.autograd" in sys.modules else None
