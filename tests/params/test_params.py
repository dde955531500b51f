"""The parameter provider. test_languages.py runs one scenario on it from each language."""

import copy

import numpy as np
import pytest
import torch

import tw
from support.tensors import FLOATS, INTEGERS, name_of


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_real_dtype_is_converted(save, container, dtype):
    base = torch.arange(1, 7).reshape(2, 3)
    tensors = {name_of(source): base.to(source).T for source in [torch.bool, *INTEGERS, *FLOATS]}
    params = tw.ParamsProvider(dtype)
    path = save(tensors, container)
    params.load(path)
    path.write_bytes(b"")  # the values own their memory
    assert list(params) == list(tensors)
    for name, value in params.items():
        np.testing.assert_array_equal(value, tensors[name].to(dtype).numpy(), strict=True)
        assert value.flags.c_contiguous


def test_it_is_a_mutable_mapping():
    params = tw.ParamsProvider()
    source = np.arange(4)
    params.update({"a": source, "b\0": [1, 2], "c": torch.ones(1, 1)})
    source[:] = 0
    kept = params["a"]
    params["a"] = 5.0
    assert (kept.tolist(), params["a"].shape, list(params)) == ([0, 1, 2, 3], (), ["a", "b\0", "c"])
    assert (params.get("x"), params.pop("x", None), "b" in params) == (None, None, False)
    assert repr(params) == "<tw.ParamsProvider of 3 float32 parameters>"
    for name in params:
        params.pop("b\0", None)
        params[name + "!"] = params.pop(name)
    assert list(params) == ["a!", "c!"]
    with pytest.raises(KeyError, match="'a'"):
        del params["a"]
    with pytest.raises(TypeError, match="float16"):
        tw.ParamsProvider("float16")


@pytest.mark.parametrize(
    ("second", "mapping", "kind", "words"),
    [
        (torch.ones(1), lambda name: "same", tw.Error, "'a' and 'b' are both mapped to 'same'"),
        (torch.ones(1), lambda name: {"a": "a"}[name], KeyError, "b"),
        (torch.ones(1), lambda name: None, TypeError, "NoneType"),
        (torch.tensor([1j]), None, tw.Error, "tensor 'b': .*imaginary"),
        (torch.empty(1, device="meta"), None, tw.UnsupportedError, "tensor 'b': .*meta"),
    ],
)
def test_a_failed_load_changes_nothing(save, second, mapping, kind, words):
    params = tw.ParamsProvider(name_mapping=mapping)
    params["a"] = [7]
    with pytest.raises(kind, match=words):
        params.load(save({"a": torch.ones(1), "b": second}))
    assert {name: value.tolist() for name, value in params.items()} == {"a": [7]}


def test_an_exception_in_pre_processing_reaches_the_caller(save):
    params = tw.ParamsProvider(pre_processing=lambda params: 1 / (len(params) - 1))
    with pytest.raises(ZeroDivisionError):
        params.load(save(torch.ones(1)).read_bytes())


def test_arrays_stay_the_providers_own_and_copies_get_their_own():
    params = tw.ParamsProvider("float64")
    kept = params.setdefault("w", np.array([8.0]))
    params["w"] /= 2
    params["w"] /= 2
    copied = copy.copy(params)
    params.pop("w")[0] += 1
    assert (kept[0], copied["w"][0], copied.dtype) == (3, 2, "float64")
