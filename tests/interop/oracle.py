"""Comparing with torch's tensors, bit for bit."""

import torch

import fatwood as fw

TORCH_DTYPES = [
    getattr(torch, name)
    for name in """float64 float32 float16 bfloat16 int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool float8_e4m3fn
    float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2 complex64 complex128""".split()
]


def noise(shape, dtype):
    count = torch.Size(shape).numel() * dtype.itemsize
    data = torch.randint(0, 2 if dtype == torch.bool else 256, (count + 16,), dtype=torch.uint8)
    return data.view(dtype)[: count // dtype.itemsize].reshape(shape).clone()


def bits(tensor):
    if tensor.numel() == 0:
        return torch.empty(0, dtype=torch.uint8)
    return tensor.detach().unsqueeze(-1).view(torch.uint8).contiguous()


def assert_identical(found, expected):
    """Two states have the same names, dtypes, shapes and bits."""
    assert sorted(found) == sorted(expected)
    for name, tensor in expected.items():
        ours = found[name].torch() if isinstance(found[name], fw.Tensor) else found[name]
        assert (ours.dtype, ours.shape) == (tensor.dtype, tensor.shape), name
        assert torch.equal(bits(ours), bits(tensor)), name
