"""Comparing with torch."""

import torch

import tw


def dtypes(names):
    return [getattr(torch, name) for name in names.split()]


INTEGERS = dtypes("int8 int16 int32 int64 uint8 uint16 uint32 uint64")
FLOAT8S = dtypes("float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu")
FLOATS = dtypes("float16 bfloat16 float32 float64") + FLOAT8S
COMPLEX = dtypes("complex32 complex64 complex128")
PACKED = dtypes("float4_e2m1fn_x2 bits1x8 bits2x4 bits4x2 bits8 bits16")
ALL_DTYPES = [torch.bool, *INTEGERS, *FLOATS, *COMPLEX, *PACKED]


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def random_bits(dtype, *shape):
    generator = torch.Generator().manual_seed(0)
    size = (*shape[:-1], shape[-1] * dtype.itemsize)
    high = 2 if dtype == torch.bool else 256
    return torch.randint(high, size, dtype=torch.uint8, generator=generator).view(dtype)


def bytes_of(tensor):
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.itemsize <= 8:  # torch can't copy some dtypes, but can their bits
        tensor = tensor.view(getattr(torch, f"int{8 * tensor.itemsize}"))
    return tensor.numpy().tobytes()


def assert_same(ours, theirs):
    assert (ours.dtype, ours.shape) == (name_of(theirs.dtype), theirs.shape)
    assert ours.tobytes() == bytes_of(theirs)


def assert_holds(source, expected):
    """The file has exactly these tensors, in this order."""
    with tw.open(source) as checkpoint:
        assert list(checkpoint) == list(expected)
        for name, tensor in checkpoint.items():
            assert_same(tensor, expected[name])
