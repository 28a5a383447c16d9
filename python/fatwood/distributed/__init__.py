"""Storage for `torch.distributed.checkpoint`: each rank's data in a checksummed Burnpack shard, and no pickle."""

try:
    import torch.distributed.checkpoint  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("fatwood.distributed needs torch: pip install torch", name="torch") from error

from fatwood.distributed._reader import StorageReader
from fatwood.distributed._writer import StorageWriter

__all__ = ["StorageReader", "StorageWriter"]
