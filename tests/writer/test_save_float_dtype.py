"""Saving in another float dtype keeps counters exact, and finite values finite."""

import pytest
import torch

import tw

FORMATS = ["x.pt", "x.safetensors", "x.npz"]


@pytest.fixture(params=["save", "convert"])
def write(request, save, command):
    """Write a value in a dtype, and return the error's message, if there is one."""

    def write(path, value, dtype, fails=False):
        if request.param == "convert":
            return command("convert", save(value), path, "--dtype", dtype, status=2 * fails)
        if not fails:
            return tw.save(path, value, float_dtype=dtype)
        with pytest.raises(tw.Error) as error:
            tw.save(path, value, float_dtype=dtype)
        return str(error.value)

    return write


@pytest.mark.parametrize("step", [3, 100_001])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_adam_goes_on_counting(write, tmp_path, dtype, step):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    (adam := torch.optim.Adam([weight])).step()
    adam.state[weight]["step"].fill_(step)
    write(tmp_path / "x.pt", adam.state_dict(), dtype)
    loaded = torch.load(tmp_path / "x.pt")
    assert loaded["state"][0]["exp_avg"].dtype == getattr(torch, dtype)
    adam.load_state_dict(loaded)
    adam.step()
    assert repr(adam.state[weight]["step"]) == repr(torch.tensor(step + 1.0))


@pytest.mark.parametrize("name", FORMATS)
def test_which_tensors_are_counters(write, tmp_path, name):
    whole = torch.tensor([2049.0, 1.0])
    counters = {"seen": whole[0], "opt.step": whole[:1], "global_steps": whole.clone()}
    others = {"whole": whole, "scale": torch.tensor(2.6), "lr_step": torch.tensor([0.5])}
    write(tmp_path / name, counters | others, "float16")
    expected = counters | {name: tensor.half() for name, tensor in others.items()}
    assert repr(tw.load(tmp_path / name, framework="torch")) == repr(expected)


@pytest.mark.parametrize("name", FORMATS)
def test_an_overflow_names_its_tensor_and_leaves_the_old_file(write, tmp_path, name):
    tw.save(path := tmp_path / name, {"old": torch.ones(1)})
    old, large = path.read_bytes(), torch.zeros(700, 1000).T
    large[-1, -1] = -1e5
    message = write(path, {"fine": torch.ones(1), "large": large}, "float16", fails=True)
    assert "'large' holds -100000, which is outside the range of float16" in message
    assert path.read_bytes() == old


@pytest.mark.parametrize(
    "dtype",
    ["float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2fnuz"],
)
def test_the_edge_of_each_range(write, tmp_path, dtype):
    largest, path = torch.finfo(getattr(torch, dtype)).max, tmp_path / "x.pt"
    values = torch.tensor([largest, -largest * (1 + 1e-9), torch.nan], dtype=torch.float64)
    write(path, {"m": [values]}, dtype)
    assert repr(torch.load(path)["m"][0].double().tolist()) == repr([largest, -largest, torch.nan])
    assert "'m.0' holds" in write(path, {"m": [values * 1.1]}, dtype, fails=True)


def test_infinity_is_kept_or_refused(write, tmp_path):
    value, path = {"mask": torch.tensor([-torch.inf])}, tmp_path / "x.pt"
    write(path, value, "float16")
    assert torch.load(path)["mask"].item() == -torch.inf
    for dtype in ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e8m0fnu"):
        assert "holds -inf" in write(path, value, dtype, fails=True)
