"""TorchScript's constants, its mobile forms, and the archives of its first releases."""

import io
import re

import pytest
import safetensors.torch
import torch
from torch.jit import _pickle, mobile

import tw
from support.files import Call, records_of, zip_of
from support.losses import assert_loses, assert_loses_nothing
from support.old_torchscript import (
    DATA_TYPES,
    attributes_of_1_1,
    attributes_of_1_2,
    module,
    old_torchscript,
    tensor_of_1_2,
)
from support.tensors import assert_holds, assert_same, bytes_of

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*deprecated"
)


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2)).eval()


def saved(script):
    buffer = io.BytesIO()
    torch.jit.save(script, buffer)
    return buffer.getvalue()


def constants_in(content):
    """The tensors that torch finds for the names in the code."""
    constants = torch.jit.load(io.BytesIO(content)).code_with_constants[1].const_mapping
    return {f"CONSTANTS.{name}": tensor for name, tensor in constants.items()}


def values_in(source):
    with tw.open(source) as checkpoint:
        assert not checkpoint.warnings
        return {tensor.tobytes() for tensor in checkpoint.values()}


@pytest.fixture(scope="module")
def frozen():
    return torch.jit.freeze(torch.jit.script(network()))


def test_frozen_weights_have_the_names_in_the_code(frozen, tmp_path, command):
    path = tmp_path / "frozen.pt"
    path.write_bytes(saved(frozen))
    expected = constants_in(path.read_bytes())
    assert len(expected) == 4
    assert_holds(path, expected)
    assert_loses_nothing(path)
    for name, tensor in tw.load(path)["CONSTANTS"].items():
        assert_same(tensor, expected[f"CONSTANTS.{name}"])
    command("convert", path, tmp_path / "out.safetensors")
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "out.safetensors"), expected)


def test_an_unzipped_frozen_model(frozen, tmp_path):
    for name, content in records_of(io.BytesIO(saved(frozen))).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert_holds(tmp_path, constants_in(saved(frozen)))


def test_a_trace_has_its_constants_and_not_its_inputs():
    layer, shift = torch.nn.Linear(2, 2), torch.tensor([5.0, 7.0])
    layer.register_forward_hook(lambda layer, inputs, output: output + shift)
    content = saved(torch.jit.trace(layer, torch.ones(2)))
    assert_holds(content, layer.state_dict() | {"CONSTANTS.c0": shift})
    assert not tw.open(content).warnings


@pytest.mark.parametrize("version", [None, 5, 4])
def test_the_lite_interpreter(frozen, version):
    content = frozen._save_to_buffer_for_lite_interpreter()
    if version:
        content = mobile._backport_for_mobile_to_buffer(io.BytesIO(content), version)
    assert values_in(content) == {bytes_of(tensor) for tensor in network().parameters()}
    # A backport stores the constants again, for the bytecode.
    names = [name for name in tw.open(content) if re.fullmatch(r"CONSTANTS\.c\d", name)]
    assert (len(names), len(tw.open(content))) == (4, 8 if version else 4)


def test_packed_quantized_weights():
    model = torch.ao.quantization.quantize_dynamic(network())
    content = saved(torch.jit.freeze(torch.jit.script(model)))
    weights = [model[i].weight().dequantize() for i in (0, 2)] + [model[i].bias() for i in (0, 2)]
    assert values_in(content) == {bytes_of(tensor) for tensor in weights}
    assert all(name.startswith("CONSTANTS.c") for name in tw.open(content))


class OwnState(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.tensor([2.0])

    @torch.jit.export
    def __getstate__(self):
        return (self.scale, self.training)

    @torch.jit.export
    def __setstate__(self, state: tuple[torch.Tensor, bool]):
        self.scale, self.training = state

    def forward(self, x):
        return x * self.scale


def test_constants_beside_a_state_that_is_no_dict(frozen):
    records = records_of(io.BytesIO(saved(frozen)))
    own = records_of(io.BytesIO(saved(torch.jit.script(OwnState()))))
    content = zip_of(records | {name: own[name] for name in ("data.pkl", "data/0")})
    assert_holds(content, constants_in(saved(frozen)) | {"0": torch.tensor([2.0])})


def test_a_constant_that_nothing_refers_to(frozen):
    records = records_of(io.BytesIO(saved(frozen)))
    assert_loses(zip_of(records | {"constants/9": bytes(8)}), "constants/9")


def test_torch_1_0():
    base = torch.arange(12.0).reshape(3, 4)
    weight = torch.ones(2, requires_grad=True)
    tensors = [torch.tensor(0.5), base.T[1:], base[2], weight]
    main = module("m", [module("0", [module("inner", w=1)], b=2), module("1")], top=3)
    content = old_torchscript(main, tensors)
    assert_holds(
        content,
        {"top": weight, "0.b": base[2], "0.inner.w": base.T[1:], "CONSTANTS.c0": tensors[0]},
    )
    assert tw.open(content).format == "torch-zip"
    assert_loses_nothing(content)
    assert isinstance(tw.load(content, framework="torch")["top"], torch.nn.Parameter)


def test_every_dtype_of_the_first_releases():
    base = torch.arange(-2.0, 4.0)
    tensors = [
        torch.quantize_per_tensor(base, 0.3, 9, dtype)
        if dtype in (torch.qint8, torch.quint8)
        else base.abs().to(dtype)
        for dtype in DATA_TYPES
    ]
    content = old_torchscript(module("m", **{f"t{i}": i for i in range(len(tensors))}), tensors)
    assert_holds(
        content, {f"t{i}": t.dequantize() if t.is_quantized else t for i, t in enumerate(tensors)}
    )


def test_the_attributes_of_torch_1_1():
    tensors = [torch.ones(1), torch.zeros(2)]
    # A buffer is listed both among the parameters and among the attributes.
    main = module("m", attributes={"mean": 0, "table": 1, "sizes": 2}, mean=0)
    content = old_torchscript(main, tensors, attributes_of_1_1(0, 1))
    assert_holds(content, {"mean": tensors[0], "table": tensors[1]})
    assert tw.load(content)["sizes"] == [3, 4]


def test_the_attributes_and_states_of_torch_1_2():
    tensors = [torch.full((2,), float(i)) for i in range(3)]
    packed = module("packed", attributes={"weight": -1}, bias=-1) | {"getStateAttributeId": "1"}
    attributes = attributes_of_1_2(
        Call(_pickle.build_tensorlist, [tensor_of_1_2(0)]), (tensor_of_1_2(1), tensor_of_1_2(2))
    )
    content = old_torchscript(module("m", [packed], {"list": 0}), tensors, attributes)
    assert_holds(content, dict(zip(["list.0", "packed.0", "packed.1"], tensors, strict=True)))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"tensorId": "0"', b'"tensorId": "7"', "model.json"),
        (b'"offset": "0"', b'"offset": "1"', "bounds"),
        (b'"dims": ["2"]', b'"dims": ["x"]', "model.json"),
        (b'"tensors/0"', b'"tensors/1"', "missing"),
    ],
)
def test_a_bad_table_of_tensors(old, new, cause):
    records = records_of(io.BytesIO(old_torchscript(module("m", w=0), [torch.ones(2)])))
    with pytest.raises(tw.FormatError, match=cause):
        tw.open(zip_of(records | {"model.json": records["model.json"].replace(old, new)}))


def test_the_mobile_flatbuffer_is_named(frozen):
    with pytest.raises(tw.FormatError, match=r"mobile flatbuffer.*jit_module_from_flatbuffer"):
        tw.open(frozen._save_to_buffer_for_lite_interpreter(_use_flatbuffer=True))
