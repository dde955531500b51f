"""Arrays as joblib, dill and cloudpickle write them, and inside NumPy's own wrappers."""

import io
import pickle
import zlib
from array import array as packed
from types import SimpleNamespace

import cloudpickle
import dill
import joblib
import ml_dtypes
import numpy as np
import pytest
import torch
from joblib import numpy_pickle, numpy_pickle_compat

import tw
from support.files import Call
from support.losses import assert_loses, assert_loses_nothing

GRID = np.arange(24, dtype="f4").reshape(2, 3, 4)
ARRAYS = {
    "c": GRID,
    "fortran": np.asfortranarray(GRID),
    "strided": GRID[:, ::2, ::-1],
    "big_endian": GRID.astype(">i2"),
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3)),
    "mask": GRID > 5,
    "bfloat16": GRID.astype(ml_dtypes.bfloat16),
    "matrix": GRID[0].view(np.matrix),
    "long": np.arange(20_000.0),
}
RECONSTRUCT, EMPTY, STATE = GRID.__reduce__()


def assert_arrays(source, expected):
    with tw.open(source) as checkpoint:
        assert list(checkpoint) == list(expected)
        assert not checkpoint.warnings
        for name, array in expected.items():
            found = checkpoint[name].numpy()
            assert (found.dtype, found.shape) == (array.dtype.newbyteorder("="), array.shape)
            assert (found == array).all()


def dumped(value, **options):
    buffer = io.BytesIO()
    joblib.dump(value, buffer, **options)
    return buffer.getvalue()


def ragged(*items):
    array = np.empty(len(items), dtype=object)
    for i, item in enumerate(items):
        array[i] = item
    return array


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("compress", [0, 1, 9, ("gzip", 3)])
def test_joblib(tmp_path, protocol, compress):
    joblib.dump(ARRAYS, tmp_path / "arrays", compress, protocol)
    assert_arrays(tmp_path / "arrays", ARRAYS)


def test_joblib_without_padding(monkeypatch):
    create = numpy_pickle.NumpyPickler._create_array_wrapper

    def as_before_1_2(pickler, array):
        wrapper = create(pickler, array)
        del wrapper.numpy_array_alignment_bytes
        return wrapper

    monkeypatch.setattr(numpy_pickle.NumpyPickler, "_create_array_wrapper", as_before_1_2)
    content = dumped(ARRAYS, protocol=2)
    assert_arrays(content, ARRAYS)
    assert_arrays(content.replace(b"cjoblib.", b"csklearn.externals.joblib."), ARRAYS)


def test_joblib_passes_over_arrays_that_are_no_tensors():
    model = SimpleNamespace(
        classes_=np.array(["cat", "mouse"]),
        codes=np.array([b"abc"]),
        names=np.array(["x", None], dtype=object),
        strings=np.array(["x"], dtype=np.dtypes.StringDType()),
        dates=np.array(["2020-01-01"], dtype="M8[D]"),
        coef_=GRID,
        weight=torch.ones(2),
        n_iter_=7,
    )
    assert_arrays(dumped(model), {"coef_": GRID, "weight": np.ones(2, "f4")})
    assert tw.open(dumped(model)).metadata == {"n_iter_": 7}
    loaded = tw.load(dumped(model), framework="torch")
    assert isinstance(loaded["coef_"], np.ndarray)
    assert loaded["classes_"].state[-1] == model.classes_.tobytes()


def test_joblib_before_0_10():
    def z_file(value):
        buffer = io.BytesIO()
        numpy_pickle_compat.write_zfile(buffer, pickle.dumps(value, 2))
        return buffer.getvalue()

    assert_arrays(z_file({"a": GRID}), {"a": GRID})
    beside = {"a": numpy_pickle_compat.NDArrayWrapper("m.pkl_01.npy", np.ndarray)}
    with pytest.raises(tw.UnsupportedError, match=r"'m\.pkl_01\.npy'.*joblib\.load"):
        tw.load(z_file(beside))


@pytest.mark.parametrize("method", ["bz2", "xz", "lzma"])
def test_joblibs_other_compressors_are_named(method):
    with pytest.raises(tw.FormatError, match=rf"{method}.*unpack.*joblib"):
        tw.open(dumped(GRID, compress=(method, 1)))


@pytest.mark.parametrize("compress", [0, 3])
def test_joblib_cut_short(compress):
    content = dumped({"a": GRID, "o": ragged(GRID)}, compress=compress)
    for size in range(2, len(content)):
        with pytest.raises(tw.FormatError, match="truncated"):
            tw.open(content[:size])


def test_a_flipped_bit_in_compressed_joblib():
    content = bytearray(zlib.compress(dumped(GRID), 0))
    content[-20] ^= 1
    with pytest.raises(tw.FormatError, match="checksum"):
        tw.open(bytes(content))


class Tagged(np.ndarray):
    pass


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("pickler", [dill, cloudpickle])
def test_dill_and_cloudpickle(pickler, protocol):
    class Local:
        def method(self):
            return 1

    holder = Local()
    holder.inside = GRID
    arrays = ARRAYS | {"subclass": GRID.view(Tagged)}
    content = pickler.dumps(arrays | {"local": holder, "function": lambda: 1}, protocol)
    assert_arrays(content, arrays | {"local.inside": GRID})


def test_torch_save_with_dill(save, container):
    value = {"a": GRID, "t": torch.ones(2), "set": {1}, "buffer": bytearray(b"ab")}
    path = save(value, container, pickle_module=dill)
    assert_arrays(path, {"a": GRID, "t": np.ones(2, "f4")})
    loaded = tw.load(path)
    assert (loaded["set"], loaded["buffer"]) == ({1}, bytearray(b"ab"))


@pytest.mark.parametrize("module", [b"dill._dill", b"dill.dill"])
@pytest.mark.parametrize("get", [dill._dill._get_attr, getattr])
def test_old_dill_looks_functions_up_in_their_modules(module, get):
    owner = Call(dill._dill._import_module, "numpy.core._multiarray_umath")
    array = Call(dill._dill._create_array, Call(get, owner, "_reconstruct"), EMPTY, STATE, None)
    content = pickle.dumps({"a": array}, 2).replace(b"dill._dill", module)
    assert_arrays(content, {"a": GRID})


@pytest.mark.parametrize("state", [(*STATE, "metres"), (*STATE, 1, 2), (STATE, {"unit": "m"})])
def test_a_subclass_that_adds_to_the_state(state):
    assert_arrays(pickle.dumps({"a": Call(RECONSTRUCT, *EMPTY, state=state)}), {"a": GRID})


def test_arrays_that_only_a_class_or_a_subclass_holds():
    class Local:
        table = np.ones(3)

    tagged = GRID.view(Tagged)
    tagged.table = np.ones(3)
    extended = Call(RECONSTRUCT, *EMPTY, state=(*STATE, np.ones(3)))
    for content in (cloudpickle.dumps(Local()), dill.dumps(tagged), pickle.dumps(extended)):
        with tw.open(content) as checkpoint:
            assert (3,) in [tensor.shape for tensor in checkpoint.values()] or checkpoint.warnings


def test_the_standard_librarys_arrays():
    arrays = {code: packed(code, [1, 2, 127]) for code in "bBhHiIqQfd"}
    assert_arrays(pickle.dumps(arrays), {code: np.array(each) for code, each in arrays.items()})


def test_a_subclass_whose_state_is_its_own():
    array = Call(RECONSTRUCT, *EMPTY, state={"raw": GRID.tobytes()})
    assert_loses(pickle.dumps({"a": array, "w": GRID}), "subclass")


@pytest.mark.parametrize("dumps", [pickle.dumps, dill.dumps, dumped])
def test_arrays_inside_numpys_wrappers(dumps):
    masked = np.ma.array(np.asfortranarray(GRID), mask=GRID > 5)
    content = dumps({"masked": masked, "ragged": ragged(GRID[0], "x", torch.ones(2))})
    expected = {"masked.data": GRID, "masked.mask": GRID > 5}
    assert_arrays(content, expected | {"ragged.4.0": GRID[0], "ragged.4.2": np.ones(2, "f4")})


@pytest.mark.parametrize("dumps", [pickle.dumps, lambda x: pickle.dumps(x, 5), dill.dumps, dumped])
def test_records_are_a_loss_if_they_hold_numbers(dumps):
    for fields in (
        [("name", "U2"), ("score", "f4")],
        [("outer", [("score", "i2", (3,))])],
        [("anything", "O"), ("score", "f8")],
    ):
        records = np.zeros(2, fields)
        for array in (records, records.view(np.recarray), np.ma.array(records)):
            assert_loses(dumps({"r": array, "w": GRID}), "records")
    assert_loses_nothing(dumps({"r": np.zeros(2, [("name", "U2")]), "w": GRID}))
