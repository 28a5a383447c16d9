"""The `safetensors` package's names, signatures and results, so that changing the import is the whole migration."""

from fatwood.safetensors._errors import SafetensorError
from fatwood.safetensors._open import _safe_open_handle, safe_open
from fatwood.safetensors._raw import TensorSpec, deserialize, serialize, serialize_file

__all__ = [
    "SafetensorError",
    "TensorSpec",
    "_safe_open_handle",
    "deserialize",
    "safe_open",
    "serialize",
    "serialize_file",
]

__version__ = "0.8.0"
"""The release of the official package that this one stands in for. Libraries test it for features."""
