"""Saving over a model leaves the old one or the new one, whole, and harms no other file."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
import safetensors.numpy
import torch

import tw
from support.programs import ROOT, python

# The bytes in a shard that split a model's six tensors into so many files.
SHARD_BYTES = {1: 0, 2: 48, 3: 32}
CANNOT_TRACE = 100


def model(number):
    return {f"w{i}": np.full(4, 10 * number + i, np.float32) for i in range(6)}


def save_model(path, number, files):
    path.parent.mkdir(exist_ok=True)
    tw.save(path, model(number), max_shard_bytes=SHARD_BYTES[files] or None)


def number_of(tensors):
    """Which model these are all the tensors of."""
    number = int(tensors["w0"][0]) // 10
    assert {name: tensor.tolist() for name, tensor in tensors.items()} == {
        name: tensor.tolist() for name, tensor in model(number).items()
    }
    return number


def read_with_tw(path):
    return number_of(tw.load(path, framework="numpy"))


def read_as_transformers(path):
    """The file if it is there, and else every tensor of every shard that the index names."""
    files = [path]
    if not path.is_file():
        index = json.loads(path.with_name(f"{path.name}.index.json").read_text())
        files = [path.parent / name for name in set(index["weight_map"].values())]
    tensors = {}
    for file in files:
        is_safetensors = file.name.endswith(".safetensors")
        tensors |= safetensors.numpy.load_file(file) if is_safetensors else torch.load(file)
    return number_of(tensors)


def expected_names(path, files):
    if files == 1:
        return {path.name}
    shards = {f"{path.stem}-{i + 1:05}-of-{files:05}{path.suffix}" for i in range(files)}
    return shards | {f"{path.name}.index.json"}


def names_in(folder):
    return {file.name for file in folder.iterdir()}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


class Stepped:
    """A conversion in another process, which waits before each of its system calls."""

    def __init__(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(list(map(str, command)), bufsize=0, **pipes)

    def calls(self):
        for number in count():
            if not self.process.stdout.readline():
                return
            yield number
            self.process.stdin.write(b"s")

    def run_to(self, call):
        return call in self.calls()

    def finish(self, command=b""):
        _, self.message = self.process.communicate(command)
        if self.process.returncode == CANNOT_TRACE:
            pytest.skip("this process may not trace its children")
        return self.process.returncode


@pytest.fixture(scope="module")
def stepped(toolchain):
    program = toolchain.c(ROOT / "tests" / "programs" / "stepped_convert.c")
    return lambda source, target, files, file_system="local": Stepped(
        program, source, target, SHARD_BYTES[files], file_system
    )


@pytest.mark.builds
@pytest.mark.filterwarnings("ignore:.*(holds both|were not read)")
@pytest.mark.parametrize(
    ("name", "old_files", "new_files", "file_system"),
    [
        ("model.safetensors", 2, 2, "local"),
        ("model.safetensors", 3, 2, "local"),
        ("model.safetensors", 2, 1, "local"),
        ("model.safetensors", 1, 2, "local"),
        ("model.safetensors", 1, 1, "local"),
        ("pytorch_model.bin", 2, 2, "nfs"),
        ("pytorch_model.bin", 2, 3, "fat"),
        ("pytorch_model.bin", 1, 1, "nfs"),
        ("weights.safetensors", 2, 2, "fat"),
        ("weights.pt", 2, 1, "local"),
        ("weights.pt", 1, 2, "local"),
    ],
)
def test_a_kill_at_every_system_call(stepped, tmp_path, name, old_files, new_files, file_system):
    folder, source = tmp_path / "model", tmp_path / "new.pt"
    path = folder / name
    save_model(source, 2, 1)

    def start():
        shutil.rmtree(folder, ignore_errors=True)
        save_model(path, 1, old_files)
        return stepped(source, path, new_files, file_system)

    # A kill leaves the folder as it is at that moment, so one run shows what each kill would leave.
    conversion, states, seen = start(), [], []
    for _ in conversion.calls():
        if not states or contents(folder) != states[-1]:
            states.append(contents(folder))
            seen.append((read_with_tw(folder), read_as_transformers(path)))
            assert not any(file.startswith(".") for file in states[-1])
    assert conversion.finish() == 0
    assert (seen[0], seen[-1], sorted(seen)) == ((1, 1), (2, 2), seen)
    assert names_in(folder) == expected_names(path, new_files)

    for wanted in range(1, len(states)):
        conversion, changes, state = start(), 0, states[0]
        for _ in conversion.calls():
            changes += state != (state := contents(folder))
            if changes == wanted:
                break
        assert conversion.finish(b"k") != 0
        assert (read_with_tw(folder), read_as_transformers(path)) == seen[wanted]
        files = wanted % 3 + 1
        save_model(path, 3, files)
        assert names_in(folder) == expected_names(path, files)
        assert read_with_tw(folder) == 3


@pytest.mark.builds
def test_a_kill_while_shards_are_written_leaves_nothing(stepped, tmp_path):
    save_model(tmp_path / "new.pt", 2, 1)
    save_model(path := tmp_path / "model" / "model.safetensors", 1, 3)
    old = contents(path.parent)
    conversion = stepped(tmp_path / "new.pt", path, 3)
    for _ in conversion.calls():
        if contents(path.parent) != old:
            break
    conversion.finish(b"k")
    assert contents(path.parent) == old | {"model.safetensors.tw-lock": b""}


@pytest.mark.builds
@pytest.mark.parametrize(("old_files", "new_files"), [(2, 2), (2, 3), (2, 1), (1, 2)])
def test_a_save_at_every_system_call_of_a_reader(stepped, tmp_path, old_files, new_files):
    path, copy = tmp_path / "model" / "model.safetensors", tmp_path / "copy" / "model.safetensors"
    copy.parent.mkdir()
    seen = []
    while seen[-3:] != [1, 1, 1]:  # by which time the reader has opened all its files
        save_model(path, 1, old_files)
        reader = stepped(path.parent, copy, 1)
        reader.run_to(len(seen))
        save_model(path, 2, new_files)
        assert reader.finish(b"c") == 0, reader.message
        seen.append(read_with_tw(copy))
    assert seen[0] == 2


def test_threads_that_save_to_one_place(tmp_path):
    path = tmp_path / "model.safetensors"
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: save_model(path, number, number % 3 + 1), range(24)))
    assert names_in(tmp_path) == expected_names(path, read_with_tw(tmp_path) % 3 + 1)


@pytest.mark.builds
def test_more_shards_than_descriptors(tmp_path):
    code = """if True:
        import resource, sys, numpy, tw
        from tw._cli import main
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        path = sys.argv[1] + "/model.safetensors"
        tw.save(path, {str(i): numpy.full(1, i, "f8") for i in range(300)}, max_shard_bytes=1)
        sys.exit(main(["convert", sys.argv[1], path, "--max-shard-size", "1", "--dtype", "fp32"]))
    """
    assert "in 300 shards" in python(code, tmp_path)
    assert names_in(tmp_path) == expected_names(tmp_path / "model.safetensors", 300)
    loaded = tw.load(tmp_path, framework="numpy")
    assert [(str(t.dtype), t.item()) for t in loaded.values()] == [
        ("float32", i) for i in range(300)
    ]


@pytest.mark.builds
def test_a_full_disk_in_the_last_shard_leaves_the_old_model(tmp_path):
    save_model(tmp_path / "model.safetensors", 1, 2)
    old = contents(tmp_path)
    code = """if True:
        import resource, sys, numpy, tw
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        try:
            tw.save(sys.argv[1], {"a": numpy.ones(1), "b": numpy.ones(1000)}, max_shard_bytes=8)
        except OSError as error:
            print(error)
    """
    assert "too large" in python(code, tmp_path / "model.safetensors")
    assert contents(tmp_path) == old


def write_index(path, files):
    path.write_text(json.dumps({"weight_map": {f"t{i}": file for i, file in enumerate(files)}}))


@pytest.mark.parametrize("new_files", [1, 2, 3])
def test_only_the_old_models_own_shards_are_removed(tmp_path, new_files):
    (folder := tmp_path / "model").mkdir()
    save_model(folder / "pytorch_model.bin", 7, 2)
    save_model(folder / "model.fp16.safetensors", 8, 2)
    save_model(tmp_path / "outside.safetensors", 9, 2)
    for name in ("config.json", "model-00001-of-00009.safetensors", "shared-1-of-2.safetensors"):
        (folder / name).write_text(name)
    write_index(folder / "other.safetensors.index.json", ["shared-1-of-2.safetensors"])
    others, outside = contents(folder), "../outside-00001-of-00002.safetensors"

    (folder / "model-1-of-61.safetensors").write_text("its own")
    listed = ["model-1-of-61.safetensors", "shared-1-of-2.safetensors", "config.json", outside]
    write_index(folder / "model.safetensors.index.json", listed)
    save_model(path := folder / "model.safetensors", 2, new_files)
    assert names_in(folder) == others.keys() | expected_names(path, new_files)
    assert others.items() <= contents(folder).items()
    assert (folder / outside).exists()


def test_a_shard_of_another_index_is_not_overwritten(tmp_path):
    save_model(path := tmp_path / "model.safetensors", 1, 2)
    (tmp_path / "model.safetensors.index.json").rename(tmp_path / "best.safetensors.index.json")
    old = contents(tmp_path)
    with pytest.raises(OSError, match=r"belongs to 'best\.safetensors\.index\.json'"):
        save_model(path, 2, 2)
    assert contents(tmp_path) == old


def test_the_index_of_a_variant_has_the_name_that_transformers_reads(tmp_path):
    save_model(path := tmp_path / "model.fp16.safetensors", 1, 2)
    index = tmp_path / "model.safetensors.index.fp16.json"
    assert read_with_tw(index) == 1
    save_model(path, 2, 2)
    assert (read_with_tw(index), len(contents(tmp_path))) == (2, 3)


@pytest.mark.parametrize("new_files", [1, 2, 3])
@pytest.mark.parametrize("old_files", [1, 2])
def test_links_into_a_model_cache_are_replaced_and_not_followed(tmp_path, old_files, new_files):
    save_model(path := tmp_path / "snapshot" / "model.safetensors", 1, old_files)
    (blobs := tmp_path / "blobs").mkdir()
    for number, file in enumerate(list(path.parent.iterdir())):
        file.rename(blobs / f"{number:064x}")
        file.symlink_to(f"../blobs/{number:064x}")
    old = contents(blobs)
    save_model(path, 2, new_files)
    assert contents(blobs) == old
    assert names_in(path.parent) == expected_names(path, new_files)
    assert read_as_transformers(path) == 2


def test_a_dangling_link_is_followed(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "latest.pt").symlink_to("runs/best.pt")
    (tmp_path / "runs" / "best.pt").symlink_to("7.pt")
    save_model(tmp_path / "latest.pt", 2, 1)
    assert (tmp_path / "latest.pt").is_symlink()
    assert names_in(tmp_path / "runs") == {"7.pt", "best.pt"}
    assert read_as_transformers(tmp_path / "runs" / "7.pt") == 2

    (tmp_path / "loop.pt").symlink_to("loop.pt")
    with pytest.raises(OSError, match="symbolic links"):
        save_model(tmp_path / "loop.pt", 2, 1)


@pytest.mark.parametrize("new_files", [1, 2, 3])
@pytest.mark.parametrize("old_files", [1, 2])
def test_no_read_only_file_is_replaced(tmp_path, old_files, new_files):
    save_model(path := tmp_path / "model.safetensors", 1, old_files)
    old = contents(tmp_path)
    for name in old:
        (tmp_path / name).chmod(0o444)
        with pytest.raises(PermissionError, match=f"{name}.*read-only"):
            save_model(path, 2, new_files)
        assert contents(tmp_path) == old
        (tmp_path / name).chmod(0o644)


@pytest.mark.parametrize("new_files", [1, 2, 3])
@pytest.mark.parametrize("old_files", [1, 2])
def test_the_new_files_get_the_owner_and_mode_of_the_old(tmp_path, old_files, new_files):
    save_model(path := tmp_path / "model.safetensors", 1, old_files)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for file in tmp_path.iterdir():
        os.chown(file, *owner)
        file.chmod(0o600)
    save_model(path, 2, new_files)
    statuses = [file.stat() for file in tmp_path.iterdir()]
    assert {(s.st_uid, s.st_gid, s.st_mode & 0o777) for s in statuses} == {(*owner, 0o600)}


def test_the_longest_name_can_be_replaced(tmp_path):
    path = tmp_path / ("é" * 126 + ".pt")
    for number in (1, 2):
        save_model(path, number, 1)
    assert (read_with_tw(path), names_in(tmp_path)) == (2, {path.name})
