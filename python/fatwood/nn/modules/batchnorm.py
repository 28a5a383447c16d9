"""The batch norms and their base class."""

from fatwood.nn._layers.norms import BatchNorm3d, SyncBatchNorm
from fatwood.nn._norms import BatchNorm1d, BatchNorm2d, _BatchNorm

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm", "_BatchNorm"]
