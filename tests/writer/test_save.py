"""What tw.save writes, read by the library that owns each format."""

import argparse
import collections
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import tw
from support.products import laid_out
from support.programs import python
from support.tensors import (
    ALL_DTYPES,
    assert_holds,
    bytes_of,
    name_of,
    quantized_tensors,
    random_bits,
    sparse_tensors,
)
from support.training import assert_resumes

READERS = {
    ".pt": lambda path: torch.load(path, weights_only=True, mmap=True),
    ".safetensors": safetensors.torch.load_file,
    ".npz": lambda path: {name: torch.from_numpy(array) for name, array in np.load(path).items()},
}
LACKING = {
    ".pt": (),
    ".safetensors": ("complex32", "complex128", "bits"),
    ".npz": ("bfloat", "complex32", "float8", "float4", "bits"),
}


@pytest.fixture(params=READERS)
def path(request, tmp_path):
    return tmp_path / f"out{request.param}"


def assert_saved(path, tensors):
    loaded = READERS[path.suffix](path)
    assert loaded.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert (loaded[name].dtype, loaded[name].shape) == (tensor.dtype, tensor.shape)
        assert bytes_of(loaded[name]) == bytes_of(tensor)
    assert_holds(path, tensors)
    if path.suffix != ".safetensors":
        assert zipfile.ZipFile(path).testzip() is None


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=name_of)
def test_every_dtype(path, dtype):
    whole = random_bits(dtype, 3, 6)
    tensors = {"odd": torch.ones(3, dtype=torch.uint8), "whole": whole, "view": whole.T[::2]}
    if name_of(dtype).startswith(LACKING[path.suffix]):
        with pytest.raises(tw.UnsupportedError, match=f"can't hold 'whole'.*{name_of(dtype)}"):
            tw.save(path, tensors)
        assert not list(path.parent.iterdir())
    else:
        tw.save(path, tensors)
        assert_saved(path, tensors)


@given(data=st.data())
def test_any_kinds_strides_and_overlaps(path, data):
    shape = data.draw(st.lists(st.integers(0, 5), max_size=3))
    base = data.draw(laid_out(shape, data.draw(st.sampled_from(["f4", "i2", "c8"]))))
    arrays = {}
    for name in data.draw(st.sets(st.text('ab/."\\é\n', min_size=1), max_size=5)):
        cuts = [data.draw(st.just(slice(None)) | st.slices(size)) for size in shape]
        arrays[name] = base[(*cuts, ...)].transpose(data.draw(st.permutations(range(len(shape)))))
    kinds = st.sampled_from([np.asarray, tw.Tensor, lambda array: tw.Tensor(array).torch()])
    tw.save(path, {name: data.draw(kinds)(array) for name, array in arrays.items()})
    assert_saved(path, {name: torch.from_numpy(array.copy()) for name, array in arrays.items()})


def test_tensors_larger_than_the_buffer(path):
    numbers = torch.arange(3_000_000, dtype=torch.int32)
    tensors = {
        "small": numbers[:3].clone(),
        "wide": numbers.view(2, -1),
        "turned": numbers.clone().view(1000, -1).T,
    }
    tw.save(path, tensors)
    assert_saved(path, tensors)


@pytest.mark.builds
def test_more_records_than_a_plain_zip_counts(tmp_path):
    tw.save(tmp_path / "many.npz", {str(i): np.array(i) for i in range(66_000)})
    assert (
        np.load(tmp_path / "many.npz")["65999"]
        == tw.open(tmp_path / "many.npz")["65999"].item()
        == 65_999
    )


scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(-(2**2000), 2**2000)
    | st.floats()
    | st.text()
    | st.binary()
)
keys = st.integers() | st.text() | st.tuples(st.integers(), st.none())
values = st.recursive(
    scalars | st.sets(st.integers(0, 7)).map(sorted).map(set) | st.binary().map(bytearray),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(keys, inner)
        | st.dictionaries(keys, inner).map(collections.OrderedDict)
    ),
)


@given(value=values)
def test_nested_values_round_trip(tmp_path, value):
    tw.save(tmp_path / "a.pt", value)
    assert repr(torch.load(tmp_path / "a.pt")) == repr(tw.load(tmp_path / "a.pt")) == repr(value)


@pytest.mark.filterwarnings("ignore")
def test_torchs_own_values(tmp_path):
    value = [
        torch.Size([2, 3]),
        torch.device("cuda:1"),
        torch.half,
        1j,
        collections.Counter("aab"),
        torch.nn.Parameter(torch.ones(1)),
    ]
    value += [torch.ones(1, requires_grad=True), torch.ones(2, device="meta"), sparse_tensors()]
    value += [quantized_tensors(), torch.nn.Parameter(torch.eye(2).to_sparse())]
    value.append(value)
    tw.save(tmp_path / "a.pt", value)
    assert repr(torch.load(tmp_path / "a.pt")) == repr(value)


@pytest.mark.parametrize("framework", ["tw", "numpy", "torch"])
def test_a_training_checkpoint_survives_load_and_save(save, framework):
    def round_trip(state):
        path = save(state)
        tw.save(path, tw.load(path, framework=framework))
        return torch.load(path)

    assert_resumes(round_trip)


def test_only_the_given_elements_are_written_and_views_stay_views(tmp_path):
    secret, base = torch.arange(100_000.0), torch.arange(10_000.0).view(100, 100)
    tensors = {
        "few": secret[::50_000],
        "again": secret[::50_000],
        "row": base[3],
        "base": base.T,
        "alias": base.numpy(),
    }
    tw.save(tmp_path / "a.pt", tensors)
    assert (tmp_path / "a.pt").stat().st_size < 42_000
    loaded = torch.load(tmp_path / "a.pt")
    assert len({tensor.untyped_storage().data_ptr() for tensor in loaded.values()}) == 2
    assert all(np.array_equal(loaded[name], tensor) for name, tensor in tensors.items())


def test_equal_input_gives_equal_bytes(path):
    array = np.arange(6.0).reshape(2, 3)
    contents = set()
    for tensor in (
        array,
        np.asfortranarray(array),
        torch.tensor(array),
        np.repeat(array, 2, 1)[:, ::2],
    ):
        tw.save(path, {"w": tensor})
        contents.add(path.read_bytes())
    assert len(contents) == 1


def test_options(tmp_path):
    tensors = {"w": torch.tensor([0.1]), "n": torch.tensor([1])}
    tw.save(
        tmp_path / "a", tensors, format="safetensors", metadata={"k": "\0é"}, float_dtype="bfloat16"
    )
    with safetensors.safe_open(tmp_path / "a", "pt") as file:
        assert file.metadata() == {"k": "\0é"}
    assert_holds(tmp_path / "a", tensors | {"w": tensors["w"].bfloat16()})


T = torch.ones(1)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("a.safetensors", {"a": {"b": T}}, "can't hold the value of 'a'"),
        ("a.safetensors", {"__metadata__": T}, "can't hold"),
        ("a.npz", {1: T}, "no string"),
        ("a.npz", {"a\0": T}, "NUL"),
        ("a.npz", T, "flat dict"),
        ("a.pt", {"a": [tw.Record("os.system", ("true",))]}, "'os.system', at 'a.0'"),
        ("a.pt", argparse.Namespace(), "Namespace"),
        ("a.pt", torch.nn.ReLU(), "state_dict"),
        ("a.pt", np.array(["a"]), "no dtype"),
        ("a.pt", np.ma.array([1.0], mask=[True]), "MaskedArray"),
        ("a.pt", np.timedelta64(5, "ns"), "timedelta64"),
        ("a.npz", {"a": T, "a.npy": T}, "beside"),
        ("a.pt", 2**3000, "integer"),
        ("a.onnx", {}, "extension"),
        ("missing/a.pt", {}, "No such file"),
    ],
    ids=range(15),
)
def test_what_a_format_cannot_hold(tmp_path, name, value, words):
    with pytest.raises(tw.Error, match=f"{name}.*{words}"):
        tw.save(tmp_path / name, value)
    assert not list(tmp_path.iterdir())


def test_saving_over_an_open_file_through_a_link(path):
    weight = torch.randn(1000, 100)
    tw.save(path, {"w": weight})
    path.chmod(0o600)
    (link := path.with_stem("link")).symlink_to(path)
    with tw.open(link) as checkpoint:
        tw.save(link, {"t": checkpoint["w"].T})
        assert torch.equal(checkpoint["w"].torch(), weight)
    assert_saved(path, {"t": weight.T})
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.builds
def test_a_full_disk_or_a_kill_leaves_the_old_file(path):
    tw.save(path, {"w": T})
    code = """if True:
        import resource, signal, sys, numpy, tw
        resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000, 5_000_000))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
        try:
            tw.save(sys.argv[1], {"w": numpy.ones(2_000_000)})
        except OSError as error:
            print(error)
    """
    assert "too large" in python(code, path, "SIG_IGN")
    assert subprocess.run([sys.executable, "-c", code, path, "SIG_DFL"], check=False).returncode < 0
    assert list(path.parent.iterdir()) == [path]
    assert_saved(path, {"w": T})
