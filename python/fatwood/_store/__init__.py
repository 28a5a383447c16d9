"""Loading and saving. The work is done in Rust; these modules turn Python's arguments into a native store.

`background`, which has `save_async`, is left out here because it imports `threading` and `logging`.
"""

from fatwood._store.functions import convert, load, open, open_resource, save, verify
from fatwood._store.locations import for_saving, is_url
from fatwood._store.stores import (
    BurnpackStore,
    Store,
    apply,
    contents_of,
    for_source,
    warn_caller,
    warn_if_nothing_applied,
)

__all__ = [
    "BurnpackStore", "Store", "apply", "contents_of", "convert", "for_saving", "for_source", "is_url", "load", "open",
    "open_resource", "save", "verify", "warn_caller", "warn_if_nothing_applied",
]  # fmt: skip
