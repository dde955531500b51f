"""DTensors, ShardedTensors and distributed checkpoints whose ranks each saved on their own."""

import copyreg
import itertools
import random
from collections import OrderedDict

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from torch.distributed import checkpoint
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

import tw
from support.files import Call
from support.ranks import as_rank, one_rank_files, save_ranks, sharded_tensor, spread
from support.tensors import assert_holds, assert_same

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")

WHOLE = torch.arange(24.0).reshape(8, 3)


def rows(mesh, whole=WHOLE):
    return {"w": spread(whole, mesh, Shard(0))}


@pytest.mark.parametrize("mesh_shape", [(1,), (3,), (2, 3), (2, 1, 2)])
def test_any_placements(tmp_path, mesh_shape):
    choose = random.Random(0)
    cases = {}
    for i in range(40):
        shape = [choose.choice([0, 1, 2, 5, 7, 12]) for _ in range(choose.randint(1, 3))]
        dims = range(len(shape))
        kinds = [Replicate(), *map(Shard, dims)]
        kinds += [_StridedShard(dim, split_factor=choose.randint(2, 3)) for dim in dims]
        dtype = choose.choice([torch.int8, torch.bfloat16, torch.float64])
        whole = torch.randperm(torch.Size(shape).numel()).reshape(shape).to(dtype)
        cases[f"t{i}"] = (whole, choose.choices(kinds, k=len(mesh_shape)))
    cases["scalar"] = (torch.tensor(2.0), [Replicate()] * len(mesh_shape))
    save_ranks(
        tmp_path,
        mesh_shape,
        lambda mesh: {name: spread(whole, mesh, *at) for name, (whole, at) in cases.items()},
    )
    assert_holds(tmp_path, {name: whole for name, (whole, _) in cases.items()})


class State:
    """Pickles as an instance of `kind` with these attributes."""

    def __init__(self, kind, **attributes):
        self.reduced = (copyreg._reconstructor, (kind, object, None), attributes)

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize(
    "shape_attributes",
    [
        {"mesh": torch.arange(4).reshape(2, 2)},
        {"_layout": State(object, shape=(2, (2, 1)), stride=(2, (1, 1)))},
    ],
    ids=["a tensor of ranks", "a nested layout"],
)
def test_the_meshes_of_earlier_releases(tmp_path, shape_attributes):
    for rank, (row, column) in enumerate(itertools.product(range(2), repeat=2)):
        mesh = State(dist.DeviceMesh, _coordinate_on_dim=[row, column], **shape_attributes)
        spec = State(object, mesh=mesh, placements=(Shard(1), Shard(0)))
        local = WHOLE.chunk(2, 1)[row].chunk(2, 0)[column]
        wrapper = (DTensor, WHOLE.dtype, (8, 3), (3, 1), 0, torch.strided, "cpu", False)
        tensor = Call(
            torch._tensor._rebuild_from_type_v2,
            torch._utils._rebuild_wrapper_subclass,
            DTensor,
            wrapper,
            (None, {"_local_tensor": local, "_spec": spec}),
        )
        torch.save({"w": tensor}, tmp_path / f"rank_{rank}.pt")
    assert_holds(tmp_path, {"w": WHOLE})


def test_an_order_of_sharding(tmp_path):
    from torch.distributed.tensor._dtensor_spec import ShardOrderEntry

    def value_of(mesh):
        row, column = mesh.get_coordinate()
        tensor = spread(WHOLE.clone(), mesh, Shard(0), Shard(0))
        tensor._local_tensor.copy_(WHOLE.chunk(2)[column].chunk(2)[row])
        tensor._spec.shard_order = (ShardOrderEntry(0, (1, 0)),)
        return {"w": tensor}

    assert_holds(save_ranks(tmp_path, (2, 2), value_of), {"w": WHOLE})


def test_one_file_gives_only_what_it_holds_whole():
    files = one_rank_files()
    with tw.open(files["dtensors.pt"]) as checkpoint:
        assert list(checkpoint) == ["copy", "slice"]
        assert_same(checkpoint["copy"], WHOLE)
        assert checkpoint["slice"].shape == WHOLE.shape
    for read in (tw.load, tw.ParamsProvider().load):
        for name in ("dtensors.pt", "slices.safetensors"):
            with pytest.raises(tw.Error, match=r"one rank's slice.*open the folder"):
                read(files[name])
    assert_holds(files["sharded_tensor.pt"], {"tensor": WHOLE})


def test_sharded_tensors(tmp_path):
    save_ranks(tmp_path, (2,), lambda _: {"w": sharded_tensor(WHOLE, dist.get_rank(), 2)})
    assert_holds(tmp_path, {"w": WHOLE})
    with pytest.raises(tw.Error, match="one rank's slice"):
        tw.load(next(tmp_path.iterdir()))


NAMES = ["model_world_size_3_rank_{rank}.pt", "rank{rank}.pth", "step9-{rank:05}.bin"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("lost", range(3))
def test_a_missing_rank(tmp_path, name, lost):
    assert_holds(save_ranks(tmp_path, (3,), rows, name), {"w": WHOLE})
    params = tw.ParamsProvider()
    params.load(tmp_path)
    assert list(params) == ["w"]
    (tmp_path / name.format(rank=lost)).unlink()
    with pytest.raises(tw.FormatError, match="a rank is missing"):
        tw.open(tmp_path)


def test_rank_files_of_two_saves(tmp_path):
    save_ranks(tmp_path, (3,), rows)
    save_ranks(tmp_path, (2,), lambda mesh: rows(mesh, -WHOLE))
    with pytest.raises(tw.FormatError, match="several checkpoints"):
        tw.open(tmp_path)
    assert_holds(tmp_path / "model_world_size_2_rank_*.pt", {"w": -WHOLE})
    with pytest.raises(FileNotFoundError):
        tw.open(tmp_path / "model_world_size_4_rank_*.pt")


def test_numbered_checkpoints_are_not_ranks(tmp_path):
    torch.save({"w": WHOLE}, tmp_path / "lora_rank_0.pt")
    assert_holds(tmp_path, {"w": WHOLE})
    torch.save({"w": WHOLE}, tmp_path / "lora_rank_1.pt")
    with pytest.raises(tw.FormatError, match="several checkpoints"):
        tw.open(tmp_path)


def test_the_other_values_of_ranks(tmp_path):
    def value_of(mesh):
        rank, weight = dist.get_rank(), spread(WHOLE, mesh, Shard(0))
        value = OrderedDict(w=[weight], tied=weight, step=7, seen=(rank, 1), tags={"a", "b"})
        value |= {f"stage{rank}": WHOLE + rank, "queue": torch.ones(rank + 1), 1: "a", "1": "b"}
        value["cycle"] = value
        return value

    value = tw.load(save_ranks(tmp_path, (2,), value_of), framework="torch")
    assert value.pop("cycle") is value
    assert value["tied"].data_ptr() == value["w"][0].data_ptr()
    assert [value.pop(key) for key in ("tags", 1, "1")] == [{"a", "b"}, "a", "b"]
    torch.testing.assert_close(
        value,
        {
            "w": [WHOLE],
            "tied": WHOLE,
            "step": 7,
            "seen": {"rank_0": (0, 1), "rank_1": (1, 1)},
            "stage0": WHOLE,
            "stage1": WHOLE + 1,
            "queue": {"rank_0": torch.ones(1), "rank_1": torch.ones(2)},
        },
    )
    assert "'seen'" in tw.open(tmp_path).warnings[0]


def test_attributes_and_the_inner_tensors_of_wrappers(tmp_path):
    def value_of(mesh):
        weight = spread(WHOLE, mesh, Shard(0))
        weight.scale = spread(-WHOLE, mesh, Shard(1))
        wrapper = (torch.Tensor, WHOLE.dtype, (8, 3), (3, 1), 0, torch.strided, "cpu", False)
        packed = Call(
            torch._tensor._rebuild_from_type_v2,
            torch._utils._rebuild_wrapper_subclass,
            torch.Tensor,
            wrapper,
            {"codes": spread(WHOLE.char(), mesh, Shard(0)), "own": WHOLE + dist.get_rank()},
        )
        return {"w": weight, "packed": packed}

    with tw.open(save_ranks(tmp_path, (2,), value_of)) as opened:
        assert_same(opened["packed.codes"], WHOLE.char())
        with pytest.raises(tw.FormatError, match="rank 1 holds different values"):
            opened["packed.own"].numpy()
    save_ranks(tmp_path, (2,), lambda mesh: value_of(mesh)["w"])
    assert torch.equal(tw.load(tmp_path, framework="torch").scale, -WHOLE)


def test_replicas_are_compared_when_they_are_read(tmp_path):
    def value_of(mesh):
        mine = WHOLE.clone()
        mine[-1, -1] = mesh.get_coordinate()[0]
        same = torch.tensor([[torch.nan, 1], [2, 3]]).T
        return {"w": spread(mine, mesh, Replicate(), Shard(0)), "plain": mine, "same": same}

    with tw.open(save_ranks(tmp_path, (2, 2), value_of)) as opened:
        assert_same(opened["same"], torch.tensor([[torch.nan, 2], [1, 3]]))
        for name, rank in [("w", 3), ("plain", 2)]:
            with pytest.raises(tw.FormatError, match=f"'{name}'.*rank {rank} holds different"):
                opened[name].numpy()


def save_alone(folder, size, value_of):
    for rank in range(size):
        with as_rank(rank, size) as mesh:
            checkpoint.save(value_of(mesh), checkpoint_id=folder, use_collectives=False)
    return folder


def test_a_save_without_collectives(tmp_path):
    def value_of(mesh):
        return rows(mesh) | {"run": {"steps": [{"n": 7}], "rank": dist.get_rank()}}

    value = tw.load(save_alone(tmp_path, 3, value_of), framework="torch")
    assert torch.equal(value["w"], WHOLE)
    assert value["run"] == {"steps": [{"n": 7}], "rank": {"rank_0": 0, "rank_1": 1, "rank_2": 2}}
    for rank in (1, 2):
        (tmp_path / f"__{rank}.metadata").rename(tmp_path / "aside")
        with pytest.raises(tw.FormatError, match="a rank is missing"):
            tw.open(tmp_path)
        (tmp_path / "aside").rename(tmp_path / f"__{rank}.metadata")


def test_ranks_with_different_tensors_under_one_name(tmp_path):
    save_alone(tmp_path, 2, lambda _: {"w": WHOLE + dist.get_rank()})
    with pytest.raises(tw.FormatError, match="rank 1 holds different values"):
        tw.load(tmp_path)
    assert_holds(tmp_path / "__1.metadata", {"w": WHOLE + 1})


@pytest.mark.parametrize(
    "earlier",
    [
        lambda mesh: rows(mesh, -WHOLE),
        lambda mesh: rows(mesh, WHOLE[:7]),
        lambda mesh: rows(mesh) | {"step": 1},
        lambda _: {"w": -WHOLE},
    ],
    ids=["other values", "another shape", "another name", "replicas"],
)
def test_two_ranks_over_three(tmp_path, earlier):
    save_alone(tmp_path, 3, earlier)
    save_alone(tmp_path, 2, rows)
    with pytest.raises(tw.FormatError, match=r"stale.*earlier save"):
        tw.load(tmp_path)


def test_chunks_that_overlap_and_agree(tmp_path):
    save_alone(tmp_path, 3, rows)
    assert_holds(save_alone(tmp_path, 2, rows), {"w": WHOLE})


def test_two_saves_that_the_chunks_cannot_tell_apart(tmp_path):
    checkpoint.save({"old": WHOLE}, checkpoint_id=tmp_path)
    checkpoint.save({"new": -WHOLE}, checkpoint_id=tmp_path, use_collectives=False)
    with pytest.raises(tw.FormatError, match="two saves"):
        tw.open(tmp_path)


@pytest.mark.parametrize(
    "writer",
    [
        lambda path: checkpoint.FileSystemWriter(
            path, serialization_format=SerializationFormat.SAFETENSORS
        ),
        checkpoint.HuggingFaceStorageWriter,
    ],
)
def test_scalars_beside_safetensors(tmp_path, writer):
    state = {"step": 7, "w": WHOLE, "scale": torch.tensor(0.5), "lr": 0.25}
    checkpoint.save(state, storage_writer=writer(str(tmp_path)))
    torch.testing.assert_close(tw.load(tmp_path, framework="torch"), state)


def test_safetensors_that_one_process_saved_whole(tmp_path):
    checkpoint.save({"w": WHOLE}, storage_writer=checkpoint.HuggingFaceStorageWriter(str(tmp_path)))
    path = tmp_path / "model-00001-of-00001.safetensors"
    assert_holds(path, {"w": WHOLE})
    with pytest.raises(tw.Error, match=r"under the name model\.safetensors"):
        tw.load(path.read_bytes())
    assert_holds(path.rename(tmp_path / "model.safetensors"), {"w": WHOLE})


def test_distributed_safetensors_of_two_saves(tmp_path):
    def write(rank, start, stop):
        places = {"DCP_SHARDING_INFO": f'{{"w": {{"saved_offsets": [{start}, 0]}}}}'}
        name = f"shard-0000{rank}-model-00001-of-00001.safetensors"
        safetensors.torch.save_file({"w": WHOLE[start:stop]}, tmp_path / name, places)

    write(1, 0, 4)
    write(2, 4, 8)
    assert_holds(tmp_path, {"w": WHOLE})
    assert "no more ranks than 2" in tw.open(tmp_path).warnings[0]
    write(3, 6, 8)
    with pytest.raises(tw.FormatError, match="two saves"):
        tw.open(tmp_path)


def test_an_empty_buffer_of_deepspeed_is_no_placeholder(save):
    module = {"w": WHOLE, "_extra_state": torch.empty(0)}
    path = save({"module": module, "param_shapes": None, "ds_version": "0.15.0"})
    assert_holds(path, {f"module.{name}": tensor for name, tensor in module.items()})


@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeed_is_named(tmp_path, stage):
    (tag := tmp_path / "global_step4").mkdir()
    torch.save({}, tmp_path / "training_args.bin")
    torch.save({}, tmp_path / "rng_state_0.pth")
    torch.save({}, tag / "bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt")
    weight = WHOLE if stage == 2 else torch.empty(0)
    state = {
        "module": {"w": weight, "tied": weight, "buffer": torch.ones(1)},
        "param_shapes": [{"w": WHOLE.shape}],
        "buffer_names": ["buffer"],
    }
    model = tag / f"{'zero_pp_rank_0_' * (stage == 3)}mp_rank_00_model_states.pt"
    torch.save(state, model)
    for source in (tmp_path, tag):
        with pytest.raises(tw.UnsupportedError, match=r"DeepSpeed.*zero_to_fp32\.py") as raised:
            tw.open(source)
        assert (model.name in str(raised.value)) == (stage == 2)
    with tw.open(model) as opened:
        assert opened["module.w"].shape == WHOLE.shape
        assert_same(opened["module.buffer"], torch.ones(1))
        for name in ("module.w", "module.tied"):
            if stage == 2:
                assert_same(opened[name], WHOLE)
            else:
                with pytest.raises(tw.Error, match=r"DeepSpeed.*zero_to_fp32\.py"):
                    opened[name].numpy()


@pytest.mark.parametrize("keys_before", [0, 1000])
def test_ranks_at_different_steps_are_two_saves(tmp_path, keys_before):
    before = {f"key{i}": i for i in range(keys_before)}
    save_ranks(tmp_path, (2,), lambda mesh: rows(mesh) | before | {"step": 7 + mesh.get_rank()})
    with pytest.raises(tw.FormatError, match="two saves: rank 0 is at step 7, and rank 1 at 8"):
        tw.open(tmp_path)
