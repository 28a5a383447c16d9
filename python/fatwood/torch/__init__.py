"""The bridge to torch. Only this package and `fatwood.distributed` need torch."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("fatwood.torch needs torch: pip install torch", name="torch") from error

from fatwood.torch._state import load_file, load_model, save_model
from fatwood.torch._wrap import wrap

__all__ = ["load_file", "load_model", "save_model", "wrap"]
