"""Checkpoints of a real job with four ranks, against what torch gathers in that job."""

import shutil
import sys

import pytest
import safetensors.torch
import torch
from torch.distributed import checkpoint
from torch.distributed.tensor import Shard

import tw
from support.programs import ROOT, run
from support.ranks import as_rank, spread

pytestmark = [pytest.mark.builds, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    run(sys.executable, ROOT / "tests" / "programs" / "save_distributed.py", folder)
    return folder


@pytest.fixture
def expected(job):
    return torch.load(job / "expected.pt")


@pytest.fixture
def copy_of(job, tmp_path):
    return lambda name: shutil.copytree(job / name, tmp_path / "copy", dirs_exist_ok=True)


def assert_loads(source, expected):
    torch.testing.assert_close(tw.load(source, framework="torch"), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["fsdp", "hsdp", "fsdp_tp"])
def test_a_folder_as_verl_writes_it(job, expected, name):
    assert_loads(job / name, expected[name]["model"])
    pattern = "optim_world_size_4_rank_*.pt"
    assert any(pattern in warning for warning in tw.open(job / name).warnings)
    optimizer = tw.load(job / name / pattern, framework="torch")
    assert optimizer["param_groups"] == expected[name]["optim"]["param_groups"]
    torch.testing.assert_close(optimizer["state"], expected[name]["optim"]["state"], rtol=0, atol=0)
    with pytest.raises(tw.FormatError, match="rank 1 holds different values"):
        tw.load(job / name / "extra_state_world_size_4_rank_*.pt")


def test_partial_results_and_parameters(job, expected):
    assert_loads(job / "others", expected["others"])
    parameter = tw.load(job / "others", framework="torch")["parameter"]
    assert isinstance(parameter, torch.nn.Parameter)
    assert parameter.requires_grad
    with pytest.raises(tw.Error, match="one rank's slice"):
        tw.open(job / "others" / "rank0.pt")["sum"].numpy()


@pytest.mark.parametrize("name", ["dcp", "dcp_safetensors", "dcp/.metadata"])
def test_a_distributed_checkpoint(job, expected, name):
    assert_loads(job / name, expected["dcp"])


def test_a_missing_chunk_file(copy_of):
    folder = copy_of("dcp")
    (folder / "__2_0.distcp").unlink()
    with pytest.raises(FileNotFoundError, match="__2_0"):
        tw.open(folder)


def test_saves_with_and_without_collectives_over_each_other(copy_of, expected):
    folder, whole = copy_of("dcp"), torch.arange(12.0)
    for rank in range(2):
        with as_rank(rank, 2) as mesh:
            state = {"w": spread(whole, mesh, Shard(0))}
            checkpoint.save(state, checkpoint_id=folder, use_collectives=False)
    assert_loads(folder, {"w": whole})
    with pytest.raises(tw.FormatError):
        tw.open(folder / ".metadata")
    assert_loads(copy_of("dcp"), expected["dcp"])


@pytest.mark.parametrize("name", ["hf", "hf_parts", "hf_consolidated/sharded"])
def test_distributed_safetensors(job, expected, name):
    assert_loads(job / name, expected["dcp"]["model"])
    assert "DCP_SHARDING_INFO" not in tw.open(job / name).metadata


def test_a_consolidation_finished_or_not(copy_of, expected):
    folder = copy_of("hf_consolidated")
    assert_loads(folder, safetensors.torch.load_file(folder / "model-00001-of-00001.safetensors"))
    (folder / "model.safetensors.index.json").unlink()
    (folder / "model-00001-of-00001.safetensors").write_bytes(b"")
    assert_loads(folder, expected["dcp"]["model"])


def test_one_rank_of_distributed_safetensors(job):
    first, *others = sorted((job / "hf").iterdir())
    for source in (first, *others, first.read_bytes(), others[0].read_bytes()):
        with pytest.raises(tw.Error, match=r"one rank's slice.*open the folder"):
            tw.load(source)


@pytest.mark.parametrize("rank", range(4))
def test_a_missing_rank_of_distributed_safetensors(copy_of, rank):
    folder = copy_of("hf")
    sorted(folder.iterdir())[rank].unlink()
    with pytest.raises(tw.FormatError, match="a rank is missing"):
        tw.open(folder)


def test_a_missing_part_of_distributed_safetensors(copy_of):
    folder = copy_of("hf_parts")
    (folder / "shard-00004-model-00002-of-00002.safetensors").unlink()
    assert "shard 4 has only 1 of 2" in tw.open(folder).warnings[0]
