"""The thread pool, as users meet it."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch

import tw
from support.programs import python

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def default_threads():
    yield
    tw.set_num_threads(0)


@pytest.mark.parametrize(
    "shapes", [[(301, 1300), (1300, 203)], [(2, 2100), (2100, 2000)], [(9, 70, 80), (9, 80, 90)]]
)
def test_results_do_not_depend_on_the_number_of_threads(kernel, shapes):
    a, b = (rng.standard_normal(shape, np.float32) for shape in shapes)
    results = set()
    for count in (1, 2, 3, 64):
        tw.set_num_threads(count)
        assert tw.get_num_threads() == count
        layer = tw.Linear(b.reshape(-1, *b.shape[-2:])[0].T, kernel=kernel)
        results.add(
            (tw.matmul(a, b, activation="silu", kernel=kernel).tobytes(), layer(a).tobytes())
        )
    assert len(results) == 1


@pytest.mark.parametrize("shape", [(301, 203, 1300), (2, 2000, 2100), (9000, 64, 64)], ids=str)
def test_nor_do_narrow_quantized_or_scattered_results(kernel, shape):
    m, n, k = shape
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    pairs = [(a, b.astype("f2")), (a.astype(ml_dtypes.bfloat16), b.astype(ml_dtypes.bfloat16))]
    rows = {"gather": rng.integers(m, size=m), "scatter": rng.integers(50, size=m)}
    results = set()
    for count in (1, 2, 3, 64):
        tw.set_num_threads(count)
        found = [tw.matmul((9 * a).astype("i1"), (9 * b).astype("i1"), kernel=kernel)]
        for x, weight in [(a, b), *pairs]:
            for product in (
                partial(tw.matmul, b=weight, kernel=kernel),
                tw.Linear(weight.T, kernel=kernel),
                tw.Linear(weight.T, kernel=kernel, quantize="int8"),
            ):
                found += [product(x), product(x, out=np.ones((50, n), x.dtype), **rows)]
        results.add(tuple(result.tobytes() for result in found))
    assert len(results) == 1


def test_several_callers_at_once():
    tw.set_num_threads(3)
    weight = rng.integers(-3, 4, (300, 200)).astype(np.float32)
    inputs = rng.integers(-3, 4, (64, 100, 200)).astype(np.float32)
    layer = tw.Linear(weight)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: layer(x) + tw.matmul(x, weight.T), inputs))
    np.testing.assert_array_equal(results, 2 * inputs.astype("f8") @ weight.T)


@pytest.mark.parametrize("count", [-1, 2**40, 1.5])
def test_a_bad_count(count):
    with pytest.raises(tw.Error, match="threads"):
        tw.set_num_threads(count)


@pytest.mark.builds
def test_the_default_count():
    code = "import os, tw; os.sched_setaffinity(0, {%d}); print(tw.get_num_threads())"
    pinned = code % min(os.sched_getaffinity(0))
    for setting, expected in [("", 1), ("5", 5), ("0", 1), ("5x", 1)]:
        assert int(python(pinned, TW_NUM_THREADS=setting)) == expected


@pytest.mark.builds
def test_the_environment_can_force_a_kernel():
    code = """if True:
        import numpy, tw
        x = numpy.random.default_rng(0).standard_normal((50, 50))
        try:
            print((tw.matmul(x, x) == tw.matmul(x, x, kernel="portable")).all())
        except tw.Error as error:
            print(error)
    """
    assert python(code, TW_CPU_KERNEL="portable") == "True\n"
    assert "TW_CPU_KERNEL is 'mmx'" in python(code, TW_CPU_KERNEL="mmx")


@pytest.mark.builds
def test_a_child_forked_in_the_middle_of_a_product_has_workers_of_its_own():
    code = """if True:
        import os, signal, threading, numpy, tw
        x = numpy.ones((300, 300), "f4")
        def keep_busy():
            while True:
                tw.matmul(x, x)
        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(30):
            if os.fork() == 0:
                signal.alarm(20)
                right = (tw.matmul(x, x) == 300).all()
                os._exit(0 if right and len(os.listdir("/proc/self/task")) == 3 else 1)
            print(os.wait()[1], end="", flush=True)
    """
    assert python(code, TW_NUM_THREADS="3") == "0" * 30


@pytest.mark.builds
def test_a_child_forked_while_a_storage_is_being_decoded(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", w=np.arange(5_000_000))
    code = """if True:
        import os, signal, sys, threading, time, numpy, tw
        w = tw.open(sys.argv[1])["w"]
        threading.Thread(target=w.numpy).start()
        time.sleep(0.01)
        if os.fork() == 0:
            signal.alarm(20)
            os._exit(int(w.numpy()[-1] != 4_999_999))
        print(os.wait()[1])
    """
    assert python(code, tmp_path / "a.npz") == "0\n"


def test_workers_flush_to_zero_if_the_caller_does():
    tw.set_num_threads(4)
    a = np.full((512, 256), 1e-21, np.float32)
    assert tw.matmul(a, a.T).all()
    if not torch.set_flush_denormal(True):
        pytest.skip("torch can't set this CPU to flush to zero")
    try:
        flushed = [tw.matmul(a, a.T) for _ in range(10)]
    finally:
        torch.set_flush_denormal(False)
    assert not np.any(flushed)
    assert tw.matmul(a, a.T).all()
