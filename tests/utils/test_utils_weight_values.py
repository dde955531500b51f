"""How tw.utils.load_weights converts values to the model's dtypes and layouts."""

import pytest
import torch
from torch import nn

import tw
from support.optimizers import assert_identical
from support.weights import WEIGHTS, assert_refused, network
from tw.utils import load_weights


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (torch.ones(3, dtype=torch.int8), "'head.bias' is of torch.int8"),
        (torch.ones(3, dtype=torch.complex64), "'head.bias' is of torch.complex64"),
        (torch.ones(3, device="meta"), "head.bias"),
    ],
)
def test_an_unusable_tensor_changes_nothing(value, message, save):
    assert_refused(network(0), save(WEIGHTS | {"head.bias": value}), message)


def holding(tensor):
    model = nn.Module()
    model.register_buffer("table", tensor)
    return model


def test_integers_take_only_values_that_they_can_hold(save):
    model = holding(torch.zeros(2, dtype=torch.int8))
    for values in ([1.0, 75.9999], [1, 300], [1.0, torch.nan]):
        assert_refused(model, save({"table": torch.tensor(values)}), "changing its values")
    load_weights(model, save({"table": torch.tensor([1.0, 76.0])}))
    assert model.table.tolist() == [1, 76]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (torch.tensor([200], dtype=torch.uint8), torch.int8),
        (torch.tensor([-1], dtype=torch.int8), torch.uint8),
        (torch.tensor([-1]), torch.uint64),
        (torch.tensor([2.0**63], dtype=torch.float64), torch.int64),
        (torch.tensor(2**40), torch.int32),
        (torch.tensor(2.5), torch.int64),
        (torch.tensor([2]), torch.bool),
        (torch.tensor([70000]), torch.float16),
        (torch.tensor([257]), torch.bfloat16),
        (torch.tensor([2**53 + 1]), torch.float64),
    ],
    ids=str,
)
def test_whole_numbers_are_never_changed(value, dtype):
    model = holding(torch.zeros(value.shape, dtype=dtype))
    assert_refused(model, {"table": value}, "'table' .* without changing its values")
    load_weights(model, {"table": torch.ones_like(value)})
    assert (model.table.double() == 1).all()


def test_an_averaged_count_of_batches_is_cut():
    load_weights(
        model := network(0), WEIGHTS | {"body.norm.num_batches_tracked": torch.tensor(2.5)}
    )
    assert model.body.norm.num_batches_tracked == 2


@pytest.mark.parametrize(
    ("source", "dtype", "largest", "too_large"),
    [
        (torch.float32, torch.float16, 65519, 65520),
        (torch.bfloat16, torch.float16, -65280, -1e5),
        (torch.float32, torch.bfloat16, 3.39e38, 3.4e38),
        (torch.float64, torch.float32, 3.4e38, 1e39),
        (torch.complex128, torch.complex64, 3.4e38j, 1e39j),
        (torch.float32, torch.float8_e5m2, 6e4, 7e4),
        (torch.float32, torch.float8_e4m3fn, 450, 500),
        (torch.float32, torch.float8_e4m3fn, 450, torch.inf),
        (torch.float8_e5m2, torch.float8_e4m3fn, 448, 512),
    ],
    ids=str,
)
def test_a_value_that_would_overflow_is_refused(source, dtype, largest, too_large):
    model = holding(torch.zeros(2).to(dtype))
    wide = torch.complex128 if source.is_complex else torch.float64
    bad, good = (torch.tensor([torch.nan, x], dtype=wide).to(source) for x in (too_large, largest))
    with pytest.raises(tw.Error, match=r"'table' .* the largest that fits is"):
        load_weights(model, {"table": bad})
    assert not model.table.to(wide).any()
    load_weights(model, {"table": good})
    assert model.table.to(wide)[1] == good.to(dtype).to(wide)[1]
    assert model.table.to(wide)[1].isfinite()


def test_overflow_in_a_file_changes_nothing(save):
    path = save(WEIGHTS | {"head.bias": torch.tensor([0, 1e5, 0])})
    assert_refused(network(0).half(), path, "'head.bias' .* holds 100000 .* fits is 65504")


def test_infinities_stay_and_a_tensor_that_vanishes_gives_a_warning():
    load_weights(
        model := holding(torch.ones(2).half()), {"table": torch.tensor([-torch.inf, 1e-9])}
    )
    assert model.table.tolist() == [-torch.inf, 0]
    with pytest.warns(UserWarning, match="values of table are too small"):
        load_weights(model, {"table": torch.tensor([0, 1e-9])})


def test_float8_is_never_loaded_without_its_scale(save):
    narrow = {"head.weight": WEIGHTS["head.weight"].to(torch.float8_e4m3fn)}
    scaled = narrow | {"head.weight_scale_inv": torch.tensor(0.01)}
    assert_refused(network(0), WEIGHTS | scaled, "its scale, 'head.weight_scale_inv'")
    load_weights(model := network(0), save(WEIGHTS | scaled))
    assert_identical(model.head.weight, narrow["head.weight"].float() * 0.01)
    load_weights(model := network(0), save(WEIGHTS | narrow))
    assert_identical(model.head.weight, narrow["head.weight"].float())


LAYOUTS = [torch.Tensor.clone, torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr]


@pytest.mark.parametrize("stored", LAYOUTS)
@pytest.mark.parametrize("own", LAYOUTS)
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors(stored, own, save):
    saved = {"table": stored(torch.eye(3))}
    for source in (saved, save(saved)):
        load_weights(model := holding(own(2 * torch.eye(3).flip(0))), source)
        assert_identical(model.table, own(torch.eye(3)))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_compressed_tensor_keeps_its_number_of_entries():
    assert_refused(holding(torch.eye(3).to_sparse_csr()), {"table": torch.ones(3, 3)}, "9 entries")


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_quantized_weights_fill_a_float_model_only(save):
    packed = torch.quantize_per_tensor(torch.tensor([0.5, 1.5]), 0.5, 0, torch.qint8)
    for source in ({"table": packed}, save({"table": packed})):
        load_weights(model := holding(torch.zeros(2)), source)
        assert model.table.tolist() == [0.5, 1.5]
    with pytest.raises(tw.Error, match=r"model's '_packed_params.*' is quantized"):
        load_weights(torch.ao.nn.quantized.dynamic.Linear(2, 2), save(WEIGHTS))
