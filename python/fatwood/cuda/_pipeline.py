"""Which of torch's devices our CUDA pipeline reaches. `fatwood.safetensors` asks without importing `fatwood.torch`."""

from fatwood import _native


def has_pipeline(device_type: str) -> bool:
    """Whether we can copy to and from such a device. Torch calls AMD's GPUs "cuda" too, and moves what we cannot."""
    import torch

    return bool(device_type == "cuda" and torch.version.cuda and torch.cuda.is_available() and _native.is_available())
