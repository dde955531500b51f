"""fused=True."""

import pytest
import torch
import torch._dynamo

from support.optimizers import (
    NAMES,
    assert_identical,
    feed,
    make,
    parameters,
)
from support.programs import python
from tw.optim._kernels import _LEAST_TO_COMPILE

pytestmark = pytest.mark.builds
# Three are compiled. One of those is a whole number of vectors, and the others are not.
SHAPES = [(131, 131), (_LEAST_TO_COMPILE,), (_LEAST_TO_COMPILE + 7,), (3, 3), (1,), (0,)]
NEWEST = [(name, torch.float32) for name in NAMES if name != "Prodigy"]
NEWEST += [("LAMB", torch.float16), ("ADOPT", torch.float64)]
CASES = [("Prodigy", torch.float32), ("Lion", torch.bfloat16)]
CASES += [pytest.param(*case, marks=pytest.mark.newest_torch) for case in NEWEST]


def run(name, dtype, fused, reload_at=None):
    params = parameters(*SHAPES, dtype=dtype)
    settings = {"fused": fused, "maximize": dtype != torch.float32}
    optimizer = make(name, params, **settings)
    feed(params[:2], optimizer, range(2))
    # Neither new sizes, nor new numbers, nor a tensor as the rate, may compile anything more.
    with torch.compiler.set_stance("fail_on_recompile"):
        for step in range(2, 8):
            group = optimizer.param_groups[0]
            group["lr"] = (
                torch.tensor(float(group["lr"]) * 0.9) if step % 2 else 0.9 * float(group["lr"])
            )
            group["weight_decay"] = step % 3 / 10
            if step == reload_at:
                saved, optimizer = optimizer.state_dict(), make(name, params, **settings)
                optimizer.load_state_dict(saved)
            feed(params, optimizer, [step])
    # What a 16-bit parameter stands for.
    return [param.detach().double() + optimizer.state[param].get("residual", 0) for param in params]


@pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
def test_compiles_once_and_agrees_with_foreach(name, dtype):
    breaks = torch._dynamo.utils.counters["graph_break"].copy()
    with torch.profiler.profile() as profile:
        fused = run(name, dtype, True)
    if dtype.itemsize > 2 or torch.__version__ >= "2.13":  # older ones may round wrongly
        regions = [each for each in profile.events() if each.name.startswith("Torch-Compiled")]
        assert len(regions) >= 18
    assert torch._dynamo.utils.counters["graph_break"] == breaks
    assert_identical(run(name, dtype, True, reload_at=5), fused)
    tolerance = 1e-12 if dtype == torch.float64 else 1e-5
    for actual, expected in zip(fused, run(name, dtype, False), strict=True):
        # Rounding may flip the sign of a Lion's step whose momentum all but cancels.
        assert ((actual - expected).abs() > tolerance).sum() <= (5 if name == "Lion" else 0)


def test_a_step_inside_compiled_code_is_left_alone():
    params, plain = parameters((4, 4)), parameters((4, 4))
    optimizer = make("Adan", params)
    optimizer.step = torch.compile(optimizer.step, backend="eager")
    feed(params, optimizer, [0])
    with torch.compiler.set_stance("fail_on_recompile"):
        feed(params, optimizer, range(1, 4))
    feed(plain, make("Adan", plain), range(4))
    assert_identical(params, plain)


def test_no_compiler_is_a_clear_error(tmp_path):
    code = """if True:
        import torch, tw, tw.optim
        params = [torch.zeros(2, requires_grad=True)]
        tw.optim.Lion(params)
        try:
            tw.optim.Lion(params, fused=True)
        except tw.Error as error:
            print(error)
    """
    printed = python(code, CXX=str(tmp_path / "absent"), TORCHINDUCTOR_CACHE_DIR=str(tmp_path))
    assert printed.startswith("fused=True needs a C++ compiler")
    assert "No working C++ compiler" in printed
