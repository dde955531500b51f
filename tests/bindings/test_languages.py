"""C, Python and Go give the same answers."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import tw
from support.programs import DIGITS, ROOT, assert_demo_is_right, run
from support.tensors import assert_holds, bytes_of, name_of

pytestmark = pytest.mark.builds
PROGRAMS = ROOT / "tests" / "programs"

SCENARIO = """\
popped: 0.5
embed 2 2: 100 1 2 3
head 2 2: 0 2 1 3
bias 3: 4 5 6
q 3: 0 1 2
k 3: 3 4 5
model.extra 2: 7 8
scale 1: -2
"""


def build(toolchain, language, name):
    return (
        toolchain.c(PROGRAMS / f"{name}.c")
        if language == "c"
        else toolchain.go(PROGRAMS / "go" / name)
    )


def scenario_in_python(first, second):
    def split_qk(params):
        if "qk" in params:
            params["q"], params["k"] = params.pop("qk")

    def line(name, value):
        return (
            " ".join([name, *map(str, value.shape)])
            + ":"
            + "".join(f" {v:g}" for v in value.flat)
            + "\n"
        )

    params = tw.ParamsProvider(
        "float64", name_mapping=lambda name: name.removeprefix("model."), pre_processing=split_qk
    )
    params.load(first)
    params["model.extra"] = [7, 8]
    params["embed"][0, 0] = 100
    popped = line("popped", params.pop("scale"))
    del params["mask"]
    params.load(second)
    return popped + "".join(line(name, value) for name, value in params.items())


@pytest.mark.parametrize("language", ["python", "c", "go"])
def test_the_provider_scenario(save, toolchain, language):
    embed = torch.arange(4, dtype=torch.bfloat16).reshape(2, 2)
    model = {
        "embed": embed,
        "qk": torch.arange(6).reshape(2, 3),
        "head": embed.T,
        "bias": torch.zeros(1),
    }
    first = save({"model": model, "scale": torch.tensor(0.5), "mask": torch.tensor([True])})
    second = save(
        {"scale": np.array([-2.0]), "model.bias": torch.tensor([4, 5, 6]).half()}, "legacy"
    )
    if language == "python":
        assert scenario_in_python(first, second) == SCENARIO
    else:
        assert run(build(toolchain, language, "scenario"), first, second) == SCENARIO


@pytest.fixture(scope="module", params=["zip", "legacy"])
def gpt2(request, tmp_path_factory):
    """GPT-2 as torch.save writes it, what torch.load makes of that, and a layer's result."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        weights = load_file(hf_hub_download("openai-community/gpt2", "model.safetensors"))
    except Exception as error:
        pytest.skip(f"GPT-2 can't be downloaded: {type(error).__name__}")
    weights = {name: tensor.clone() for name, tensor in weights.items()}
    weights["lm_head.weight"] = weights["wte.weight"]
    path = tmp_path_factory.mktemp("gpt2") / "gpt2.pt"
    torch.save(weights, path, _use_new_zipfile_serialization=request.param == "zip")
    weights = torch.load(path)
    sums = torch.addmm(
        weights["h.0.mlp.c_fc.bias"], weights["wpe.weight"][:8], weights["h.0.mlp.c_fc.weight"]
    )
    yield path, weights, torch.nn.functional.gelu(sums, approximate="tanh")
    path.unlink()


def test_gpt2_from_python(gpt2):
    path, weights, expected = gpt2
    assert_holds(path, weights)
    with tw.open(path) as model:
        layer = tw.Linear(model["h.0.mlp.c_fc.weight"].T, model["h.0.mlp.c_fc.bias"], "gelu_tanh")
        torch.testing.assert_close(layer(model["wpe.weight"][:8]).torch(), expected)


@pytest.mark.parametrize("language", ["c", "go"])
def test_gpt2_from(gpt2, toolchain, language):
    path, weights, expected = gpt2
    with subprocess.Popen(
        [build(toolchain, language, "dump"), path], stdout=subprocess.PIPE
    ) as dump:
        for name, tensor in weights.items():
            assert dump.stdout.readline().decode().split() == [
                name,
                name_of(tensor.dtype),
                *map(str, tensor.shape),
            ]
            same = dump.stdout.read(tensor.nbytes) == bytes_of(tensor)
            assert same, name
        result = torch.frombuffer(bytearray(dump.stdout.read()), dtype=torch.float32)
    torch.testing.assert_close(result.view(8, -1), expected)


def test_the_demo_in_python():
    assert_demo_is_right(sys.executable, DIGITS / "demo.py")


def test_the_demo_in_c(toolchain):
    assert_demo_is_right(*toolchain.c_without_leaks(DIGITS / "c" / "demo.c"))


def test_the_demo_in_go(toolchain):
    assert_demo_is_right(toolchain.go(DIGITS / "go"))


def test_the_go_package(toolchain):
    assert run(
        "go", "test", "-race", "-count=1", ".", cwd=ROOT / "bindings" / "go", **toolchain.go_env
    ).startswith("ok")
