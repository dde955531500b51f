"""A tensor owns its values, whatever happens to its file."""

import json
import os
import pickle
import resource
import shutil
import signal
import threading
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import tw
from support.files import records_of, zip_of

CHANGED = "has changed since it was opened"


def as_torch(arrays):
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


# Each writes in place, as torch.save does.
WRITERS = {
    "zip": lambda arrays, file: torch.save(as_torch(arrays), file),
    "legacy": lambda arrays, file: torch.save(
        as_torch(arrays), file, _use_new_zipfile_serialization=False
    ),
    "arrays in a zip": lambda arrays, file: torch.save(arrays, file),
    "safetensors": lambda arrays, file: file.write(safetensors.numpy.save(arrays)),
    "npz": lambda arrays, file: np.savez(file, **arrays),
    "deflated npz": lambda arrays, file: np.savez_compressed(file, **arrays),
    "pickle": lambda arrays, file: pickle.dump(arrays, file),
}


def filled(value):
    return {name: np.full((200, 100), value, np.float32) for name in "ab"}


@pytest.fixture(params=WRITERS)
def write(request):
    def write(path, value):
        with path.open("wb") as file:
            WRITERS[request.param](filled(value), file)
        return path

    return write


@pytest.fixture
def path(tmp_path, write):
    return write(tmp_path / "model", 1)


def assert_every_read_fails(checkpoint, match):
    def provide():
        tw.ParamsProvider().load(checkpoint)

    tensor = checkpoint["b"]
    for read in [
        tensor.numpy,
        tensor.torch,
        tensor.tobytes,
        tensor[3, 4].item,
        tensor[3].contiguous,
        lambda: tensor.to("float64"),
        lambda: tw.matmul(tensor, np.ones(100, np.float32)),
        lambda: tw.Linear(tensor),
        lambda: tw.load(checkpoint),
        provide,
    ]:
        with pytest.raises(tw.Error, match=match):
            read()


def test_a_file_can_be_saved_over_with_its_own_tensors(save, container):
    weights = {"w": torch.randn(300, 300), "b": torch.randn(300)}
    path = save(weights, container)
    with tw.open(path) as checkpoint:
        torch.save({name: tensor.torch() for name, tensor in checkpoint.items()}, path)
    torch.testing.assert_close(torch.load(path), weights, rtol=0, atol=0)


def test_values_that_were_read_stay_and_the_rest_raise(path, write):
    with tw.open(path) as checkpoint:
        array = checkpoint["a"].numpy()
        write(path, 2)
        assert checkpoint["a"].tobytes() == filled(1)["a"].tobytes()
        assert_every_read_fails(checkpoint, f"model: .*{CHANGED}: it was rewritten")
    assert (array == 1).all()


def test_a_file_that_is_cut_raises(path):
    with tw.open(path) as checkpoint:
        os.truncate(path, 100)
        assert_every_read_fails(checkpoint, f"{CHANGED}: .*cut short")


def test_a_copy_that_keeps_the_time_is_noticed(path, write):
    before = path.stat()
    with tw.open(path) as checkpoint:
        write(path, 2)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert_every_read_fails(checkpoint, CHANGED)


def test_a_copy_that_keeps_the_time_and_brings_a_mode_gives_no_mixture(path, write):
    before = path.stat()
    with tw.open(path) as checkpoint:
        checkpoint["a"].tobytes()
        write(path, 2).chmod(0o600)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert_every_read_fails(checkpoint, CHANGED)


@pytest.mark.parametrize("change", ["replace", "unlink", "move", "link", "chmod"])
def test_the_old_values_read_after_the_name_or_the_mode_changes(path, write, change):
    other = path.with_name("other")
    with tw.open(path) as checkpoint:
        {
            "replace": lambda: write(other, 2).replace(path),
            "unlink": path.unlink,
            "move": lambda: path.rename(other),
            "link": lambda: other.hardlink_to(path),
            "chmod": lambda: path.chmod(0o400),
        }[change]()
        tensor = checkpoint["b"]
        assert (checkpoint["a"].numpy() == 1).all()
    assert (tensor.numpy() == 1).all()


def test_loading_while_the_file_is_rewritten_gives_one_version_or_an_error(tmp_path):
    path, done = tmp_path / "model.safetensors", threading.Event()
    versions = [
        safetensors.numpy.save({str(i): np.full(9999, v) for i in range(20)}) for v in (1, 2)
    ]

    def rewrite():
        while not done.wait(0.01):
            versions.reverse()
            path.write_bytes(versions[0])

    path.write_bytes(versions[0])
    writer = threading.Thread(target=rewrite)
    writer.start()
    outcomes = []
    try:
        while len(outcomes) < 300 or "loaded" not in outcomes:
            try:
                arrays = tw.load(path, framework="numpy")
            except tw.Error:
                outcomes.append("refused")
            else:
                assert len(np.unique(list(arrays.values()))) == 1
                outcomes.append("loaded")
    finally:
        done.set()
        writer.join()


@pytest.mark.parametrize("mmap", [None, False])
@pytest.mark.parametrize("kind", ["zip", "npz", "arrays in a zip"])
def test_a_flipped_bit_passes_through_no_read(tmp_path, kind, mmap):
    path = tmp_path / "model"
    arrays = filled(1) | {"large": np.zeros(1 << 19, np.float32)}
    arrays["b"][-1, -1] = np.frombuffer(b"MARK", np.float32)[0]
    with path.open("wb") as file:
        WRITERS[kind](arrays, file)
    path.write_bytes(path.read_bytes().replace(b"MARK", b"MARJ"))
    with tw.open(path, mmap=mmap) as checkpoint:
        assert_every_read_fails(checkpoint, "CRC")
        with pytest.raises(tw.FormatError, match="CRC"):
            tw.save(tmp_path / "out.pt", {"b": checkpoint["b"]})
    assert not (tmp_path / "out.pt").exists()


def test_a_flipped_bit_in_a_pickle_of_arrays_spoils_its_tensors_too(save):
    path = save({"w": torch.ones(3), "note": "MARK", "large": np.zeros(1 << 19)})
    path.write_bytes(path.read_bytes().replace(b"MARK", b"MARJ"))
    with tw.open(path) as checkpoint:
        for read in (checkpoint["w"].numpy, lambda: checkpoint.metadata):
            with pytest.raises(tw.FormatError, match="CRC"):
                read()


@pytest.mark.parametrize("mmap", [None, False, True])
def test_writes_are_not_taken_for_damage(save, mmap):
    with tw.open(save({"w": torch.zeros(9)}), mmap=mmap) as checkpoint:
        array = checkpoint["w"].numpy()
        array += 1
        assert checkpoint["w"].tobytes() == np.ones(9, np.float32).tobytes()
        assert checkpoint.verify() > 0
        del array
        assert checkpoint["w"].numpy().sum() == (0 if mmap is None else 9)


@contextmanager
def descriptor_limit(count):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def open_descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


@pytest.mark.parametrize("mmap", [None, False, True])
def test_more_shards_than_descriptors(tmp_path, monkeypatch, mmap):
    files = {f"w{i}": f"part{i}.safetensors" for i in range(5000 if mmap is None else 1100)}
    for i, (name, file) in enumerate(files.items()):
        (tmp_path / file).write_bytes(safetensors.numpy.save({name: np.array([i])}))
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    monkeypatch.chdir(tmp_path)
    with descriptor_limit(1024), tw.open(".", mmap=mmap) as checkpoint:
        monkeypatch.chdir("/")
        assert open_descriptors() < 400
        assert [tensor.item() for tensor in checkpoint.values()] == list(range(len(files)))
        if mmap is None:
            for number in (0, 4999):
                shutil.copy2(tmp_path / files[f"w{number}"], tmp_path / "new")
                (tmp_path / "new").replace(tmp_path / files[f"w{number}"])
            (tmp_path / "part4998.safetensors").unlink()
            assert checkpoint["w0"].item() == 0
            for number, how in [(4999, "replaced"), (4998, "removed")]:
                with pytest.raises(tw.Error, match=f"part{number}.* {CHANGED}: it was {how}"):
                    checkpoint[f"w{number}"].item()


def test_arrays_that_outlive_their_checkpoints_keep_no_descriptor(save):
    path, before = save({"a": torch.ones(2), "b": torch.zeros(2)}), open_descriptors()
    arrays = [tw.open(path)["a"].numpy()]
    with tw.open(path) as checkpoint:
        arrays.append(checkpoint["a"].numpy())
    assert open_descriptors() == before
    assert np.sum(arrays) == 4


def test_more_open_files_than_descriptors(tmp_path):
    path, tensors = tmp_path / "sample.safetensors", []
    with descriptor_limit(256):
        for i in range(300):
            path.write_bytes(safetensors.numpy.save({"w": np.array([i])}))
            tensors.append(tw.open(path)["w"])
            path.unlink()
        assert open_descriptors() < 140
        assert [tensor.item() for tensor in tensors] == list(range(300))


def test_running_out_of_descriptors_is_said(save, tmp_path):
    path = save({"w": torch.ones(1)})
    zipfile.ZipFile(path).extractall(tmp_path / "unzipped")
    for source in (path, tmp_path / "unzipped"):
        with pytest.raises(OSError, match="Too many open files"), descriptor_limit(1):
            tw.open(source)


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


def test_a_pipe_waits_for_its_writer(save, pipe):
    content = zip_of(records_of(save({"w": torch.arange(1e5)})))

    def write_slowly():
        time.sleep(0.2)
        with pipe.open("wb", buffering=0) as file:
            file.write(content[:1000])
            time.sleep(0.2)
            file.write(content[1000:])

    writer = threading.Thread(target=write_slowly)
    writer.start()
    assert torch.equal(tw.load(pipe, framework="torch")["w"], torch.arange(1e5))
    writer.join()


def test_a_pipe_whose_writer_gives_nothing_is_empty(pipe):
    writer = threading.Thread(target=pipe.write_bytes, args=(b"",))
    writer.start()
    with pytest.raises(tw.FormatError, match="empty"):
        tw.open(pipe)
    writer.join()


@pytest.mark.parametrize("has_writer", [False, True])
def test_ctrl_c_stops_the_wait_for_a_pipe(pipe, has_writer):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread handles signals")
    with pipe.open("r+b", buffering=0) if has_writer else open(os.devnull, "wb") as file:  # noqa: PTH123
        file.write(b"PK")
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            with pytest.raises(KeyboardInterrupt):
                tw.open(pipe)
        finally:
            signal.signal(signal.SIGINT, before)


def test_a_pipe_among_the_shards_is_refused(pipe):
    index = pipe.with_name("model.safetensors.index.json")
    index.write_text(json.dumps({"weight_map": {"w": pipe.name}}))
    with pytest.raises(tw.FormatError, match="is a pipe"):
        tw.open(index)
