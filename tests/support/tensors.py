"""Comparing with torch."""

import torch

import tw


def dtypes(names):
    """Leaves out the dtypes that an older torch lacks."""
    return [getattr(torch, name) for name in names.split() if hasattr(torch, name)]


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


def sparse_tensors():
    """Each layout, plain and with batch and dense dimensions."""
    pattern = (torch.arange(24).reshape(4, 6) % 5 == 0) * torch.arange(1.0, 25).reshape(4, 6)
    stacked = torch.stack([pattern, -pattern])[..., None] * torch.tensor([1, 2])
    tensors = {
        "coo": pattern.half().to_sparse(),
        "coo_hybrid": stacked.long().to_sparse(2),
        "coo_repeated": torch.sparse_coo_tensor([[1, 0, 1]], [0.1, 0.2, 0.3], (3,)).bfloat16(),
        "coo_empty": torch.zeros(2, 3).to_sparse(),
        "csr_int32": torch.sparse_csr_tensor(
            *(torch.tensor(i).int() for i in ([0, 1], [2])), [1j], (1, 3)
        ),
    }
    for name, block in [("csr", None), ("csc", None), ("bsr", (2, 3)), ("bsc", (2, 3))]:
        options = {"layout": getattr(torch, f"sparse_{name}"), "blocksize": block}
        tensors[name] = pattern.to_sparse(**options)
        tensors[f"{name}_batched"] = stacked.double().to_sparse(**options, dense_dim=1)
    return tensors


def quantized_tensors():
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(3, 4, 5, generator=generator)
    scales, zeros = torch.rand(4, generator=generator, dtype=torch.float64) / 9, torch.arange(4)
    tensors = {}
    for dtype in dtypes("qint8 quint8 qint32"):
        scale = 1e-8 if dtype == torch.qint32 else 0.013
        tensors[name_of(dtype)] = torch.quantize_per_tensor(values, scale, 7, dtype)
        tensors[f"{name_of(dtype)}_channels"] = torch.quantize_per_channel(
            values, scales, zeros, 1, dtype
        )
    tensors["view"] = tensors["qint8"].transpose(0, 2)[1:]
    tensors["float_zeros"] = torch.quantize_per_channel(
        values, scales.float(), zeros / 3, 1, torch.quint8
    )
    return tensors
