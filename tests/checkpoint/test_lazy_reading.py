"""What reading costs: the bytes that come from the file, and the memory that stays."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tw
from support.files import records_of, zip_of
from support.programs import python

MIB = 1 << 20


def bytes_read_by(function):
    def counter():
        return int(Path("/proc/self/io").read_text().split()[1])

    if not Path("/proc/self/io").exists():
        pytest.skip("this kernel doesn't count what a process reads")
    before = counter()
    function()
    return counter() - before


@pytest.fixture(scope="module")
def grid():
    return np.arange(3 * 600 * 2048, dtype=np.int32).reshape(3, 600, 2048)


@pytest.fixture(scope="module")
def files(tmp_path_factory, grid):
    folder = tmp_path_factory.mktemp("grids")
    safetensors.numpy.save_file({"w": grid}, folder / "a.safetensors")
    torch.save({"w": torch.from_numpy(grid)}, folder / "a.pt")
    torch.save(
        {"w": torch.from_numpy(grid)}, folder / "old.pt", _use_new_zipfile_serialization=False
    )
    torch.save({"w": grid}, folder / "array.pt", pickle_protocol=4)
    np.savez(folder / "a.npz", w=grid)
    with (
        zipfile.ZipFile(
            folder / "small.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as archive,
        archive.open("w.npy", "w") as member,
    ):
        np.save(member, grid)
    return {path.name: path for path in sorted(folder.iterdir())}


def test_opening_reads_only_the_index(files):
    for path in files.values():
        assert bytes_read_by(lambda path=path: tw.open(path)["w"].shape) < 100_000, path


@pytest.mark.parametrize(
    "key", [np.s_[1, 5:9], np.s_[:, ::100], np.s_[..., 7:9], np.s_[::-1, ::-50, 3], np.s_[2, 2, 2]]
)
def test_copying_a_slice_reads_only_that_part(files, grid, key):
    part = tw.open(files["a.safetensors"])["w"][key]
    assert bytes_read_by(part.contiguous) < 2 * grid[key].nbytes + 1000
    assert part.tobytes() == grid[key].tobytes()


def slices(size):
    bound = st.none() | st.integers(-size, size)
    return st.builds(slice, bound, bound, st.sampled_from([1, 1, 2, 7, 300, -1, -3]))


@settings(max_examples=40)
@given(st.tuples(slices(3), slices(600), slices(2048)), st.permutations(range(3)), st.data())
def test_any_view_is_copied_and_saved_from_the_file(files, grid, key, order, data):
    path = files[data.draw(st.sampled_from(list(files)))]
    expected, saved = grid[key].transpose(order), path.with_name("saved")

    def view():
        return tw.open(path)["w"][key].permute(order)

    assert np.array_equal(view().to("int64").numpy(), expected)
    tw.save(saved, {"v": view()}, format="safetensors")
    assert np.array_equal(safetensors.numpy.load_file(saved)["v"], expected)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_many_views_do_not_each_read_their_storage(save, compression):
    rows = torch.randint(9, (64, 1 << 14), dtype=torch.int32)
    path = save({str(i): row for i, row in enumerate(rows)})
    path.write_bytes(zip_of(records_of(path), compression=compression))
    with tw.open(path) as checkpoint:

        def read_each():
            for name, row in zip(checkpoint, rows, strict=True):
                assert torch.equal(checkpoint[name].torch(), row)

        assert bytes_read_by(read_each) < 4 * path.stat().st_size

        # One of two views that overlap is written to before the other is read.
        first = checkpoint["7"][:100].numpy()
        first += 10
        assert np.array_equal(checkpoint["7"].numpy()[:200], np.r_[first, rows[7, 100:200]])
        assert checkpoint["8"].tobytes() == rows[8].numpy().tobytes()


PEAK = """if True:
    import sys, numpy, tw
    def peak():
        return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    before, checkpoint = peak(), tw.open(sys.argv[1])
    exec(sys.argv[2])
    print(peak() - before)
"""
LOOPS = """
assert sum(t.numpy().sum() for t in checkpoint.values()) == 20 << 20
assert sum(t.numpy().sum() for _, t in checkpoint.items()) == 20 << 20
assert sum(len(checkpoint[name].tobytes()) for name in checkpoint) == 160 << 20
"""


@pytest.mark.builds
def test_a_loop_over_a_file_stays_small(save, tmp_path):
    arrays = {f"w{i}": np.ones(MIB) for i in range(20)}
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    for path in (tmp_path / "a.npz", save({k: torch.from_numpy(v) for k, v in arrays.items()})):
        assert int(python(PEAK, path, LOOPS)) < 60 * MIB


@pytest.mark.builds
def test_a_large_mask_of_zeros_opens_and_converts_in_little_memory(tmp_path):
    with (
        zipfile.ZipFile(
            tmp_path / "mask.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=6
        ) as archive,
        archive.open("mask.npy", "w") as member,
    ):
        np.save(member, np.zeros((700, 10**6), bool))
    out = tmp_path / "mask.safetensors"
    assert int(python(PEAK, tmp_path / "mask.npz", f"tw.save({str(out)!r}, checkpoint)")) < 40 * MIB
    assert out.stat().st_size // 10**6 == 700
    out.unlink()
