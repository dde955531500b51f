"""Threads that share objects, and meet the first use of each library and dtype at the same time.

The races are widest on free-threaded Python, where `make test-free-threaded` runs these tests.
"""

import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

import tw
from support.programs import ROOT, python

THREADS = 8
TESTDATA = ROOT / "bindings" / "go" / "testdata"


def together(function):
    barrier = threading.Barrier(THREADS)

    def start(index):
        barrier.wait()
        return function(index)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(start, range(THREADS)))


@contextmanager
def meanwhile(change):
    """Call `change` over and over on another thread."""
    done = threading.Event()

    def repeat():
        while not done.wait(1e-5):
            change()

    with ThreadPoolExecutor(1) as pool:
        changing = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        changing.result()


FIRST_USES = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np, tw

barrier = threading.Barrier(8)

def work(index):
    for dtype in ("float32", "float64", "float16", "int8"):
        a, b = np.full((100, 3), index, dtype), np.ones((3, 200), dtype)
        barrier.wait(60)
        for _ in range(5):
            assert (tw.matmul(a, b) == 3 * index).all()

list(ThreadPoolExecutor(8).map(work, range(8)))
print(getattr(sys, "_is_gil_enabled", lambda: True)())
"""


def test_first_uses_come_at_once_and_leave_the_gil_as_it_was():
    has_gil = not sysconfig.get_config_var("Py_GIL_DISABLED")
    assert python(FIRST_USES).strip() == str(has_gil)


def test_a_model_and_a_layer_are_shared():
    weight, bias = np.arange(6, dtype=np.float32).reshape(2, 3), np.float32([0.5, -1])
    functions = tw.Model(TESTDATA / "affine.pt2"), tw.Linear(weight, bias)

    def work(index):
        for rows in range(1, 50):
            x = np.full((rows, 3), index, np.float32)
            for function in functions:
                np.testing.assert_array_equal(function(x), x @ weight.T + bias)

    together(work)


def test_a_tensor_is_first_read_by_many_threads(tmp_path):
    values = np.arange(4096, dtype=np.float32).reshape(64, 64)
    np.savez_compressed(tmp_path / "a.npz", **{f"t{index}": values for index in range(20)})
    ones, tensors = np.ones(64, np.float32), list(tw.open(tmp_path / "a.npz").values())
    for sums in together(lambda _: [tw.matmul(each, ones).numpy() for each in tensors]):
        np.testing.assert_array_equal(sums, [values.sum(1)] * 20)


def test_a_list_of_indices_changes_during_products():
    a, rows = np.eye(2, dtype=np.float32), [1] * 300

    def refill():
        rows[:] = [1] * (900 - len(rows))

    with meanwhile(refill):
        for _ in range(2000):
            y = tw.matmul(a, a, gather=rows)
            assert len(y) in (300, 600)
            assert y[:, 1].all()


def test_a_dict_changes_while_it_is_saved(tmp_path):
    value = {f"key{index}": index for index in range(500)}

    def renew():
        for key in list(value)[:100]:
            value[key] = value.pop(key)

    with meanwhile(renew):
        for _ in range(20):
            tw.save(tmp_path / "a.pt", {"values": value})
            saved = tw.load(tmp_path / "a.pt")["values"]
            assert len(saved) >= 499
            assert all(key == f"key{index}" for key, index in saved.items())
