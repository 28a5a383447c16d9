"""The bridge to torch. Only this package and `fatwood.distributed` need torch."""

from typing import TYPE_CHECKING

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("fatwood.torch needs torch: pip install torch", name="torch") from error

from fatwood.torch._checkpoint import load, save
from fatwood.torch._from_pretrained import from_pretrained
from fatwood.torch._state import load_file, load_model, save_model
from fatwood.torch._wrap import wrap

__all__ = ["ExportReport", "export", "from_pretrained", "load", "load_file", "load_model", "save", "save_model", "wrap"]

if TYPE_CHECKING:
    from fatwood.torch._export import export
    from fatwood.torch._export.package.report import ExportReport
else:

    def __getattr__(name: str) -> object:
        """Imports the exporter on first use, so that a load does not wait for it."""
        if name not in ("ExportReport", "export"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from fatwood.torch import _export

        return getattr(_export, name)
