"""What model files ask of torch's ONNX exporter."""

__all__ = ["is_in_onnx_export"]


def is_in_onnx_export() -> bool:
    """False."""
    return False
