"""Folders as transformers, diffusers and PEFT write and read them."""

import json
import os
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch

import tw
from support.tensors import assert_holds

MODEL = {"a": torch.arange(3.0), "b": torch.ones(2, 2)}
OTHER = {"a": -torch.arange(3.0), "b": torch.zeros(2, 2)}


def write(path, tensors):
    path.parent.mkdir(exist_ok=True)
    (safetensors.torch.save_file if path.suffix == ".safetensors" else torch.save)(tensors, path)


def write_index(path, weight_map):
    path.write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def write_shards(folder, index, shard, tensors=MODEL):
    files = {name: shard.format(i + 1) for i, name in enumerate(tensors)}
    for name, file in files.items():
        write(folder / file, {name: tensors[name]})
    write_index(folder / index, files)


def warnings_of(source):
    return " ".join(tw.open(source).warnings)


@pytest.mark.parametrize(
    ("index", "shard"),
    [
        ("model.safetensors.index.fp16.json", "model.fp16-0000{}-of-00002.safetensors"),
        ("pytorch_model.bin.index.fp16.json", "pytorch_model.fp16-0000{}-of-00002.bin"),
        ("model.safetensors.index.json", "model-{}-of-2.safetensors"),
        ("diffusion_pytorch_model.bin.index.json", "diffusion_pytorch_model-0000{}-of-00002.bin"),
        (
            "diffusion_pytorch_model.safetensors.fp16.index.json",
            "diffusion_pytorch_model-0000{}-of-00002.fp16.safetensors",
        ),
        ("weights.safetensors.index.ema.json", "weights.ema-{}-of-2.safetensors"),
    ],
)
def test_the_spellings_of_shards(tmp_path, index, shard):
    write_shards(tmp_path, index, shard)
    write(tmp_path / "training_args.bin", {})
    write(tmp_path / "optimizer.pt", OTHER)
    assert_holds(tmp_path, MODEL)
    assert not warnings_of(tmp_path)
    for name in (index, shard.format(2), "optimizer.pt"):
        (tmp_path / name).unlink()
        with pytest.raises(tw.FormatError, match="index is missing"):
            tw.open(tmp_path)


def test_what_transformers_saves(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=8, num_hidden_layers=1, **sizes)
    )
    model.save_pretrained(tmp_path, variant="fp16", max_shard_size=400)
    torch.testing.assert_close(tw.load(tmp_path, framework="torch"), model.state_dict())


@pytest.mark.parametrize(
    ("preferred", "other"),
    [
        ("model.safetensors", "pytorch_model.bin"),
        ("pytorch_model.bin", "model.fp16.safetensors"),
        ("model.fp16.safetensors", "pytorch_model.fp16.bin"),
        ("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"),
        ("diffusion_pytorch_model.bin", "diffusion_pytorch_model.fp16.bin"),
        ("adapter_model.safetensors", "adapter_model.bin"),
    ],
)
def test_other_forms_of_one_model(tmp_path, preferred, other):
    write(tmp_path / preferred, MODEL)
    write(tmp_path / other, OTHER)
    assert_holds(tmp_path, MODEL)
    assert not warnings_of(tmp_path)


def test_several_variants(tmp_path):
    write(tmp_path / "model.fp16.safetensors", MODEL)
    write_shards(tmp_path, "model.safetensors.index.ema.json", "model.ema-{}-of-2.safetensors")
    with pytest.raises(tw.FormatError, match="several checkpoints"):
        tw.open(tmp_path)


def test_the_file_that_the_configuration_names(tmp_path):
    write(tmp_path / "model.safetensors", OTHER)
    write(tmp_path / "tuned.safetensors", MODEL)
    (tmp_path / "config.json").write_text('{"transformers_weights": "tuned.safetensors"}')
    assert_holds(tmp_path, MODEL)


@pytest.mark.parametrize(("stem", "winner"), [("model", OTHER), ("diffusion_pytorch_model", MODEL)])
def test_one_file_beside_shards(tmp_path, stem, winner):
    write(tmp_path / f"{stem}.safetensors", OTHER)
    write_shards(tmp_path, f"{stem}.safetensors.index.json", stem + "-{}-of-2.safetensors")
    assert_holds(tmp_path, winner)
    assert "stale" in warnings_of(tmp_path)
    for shard in tmp_path.glob("*-of-*"):
        shard.unlink()
    assert_holds(tmp_path, OTHER)


@pytest.mark.parametrize(
    ("part", "listing"),
    [
        ("adapter_model.safetensors", "adapter_config.json"),
        ("2_Dense/model.safetensors", "modules.json"),
        ("unet/diffusion_pytorch_model.bin", "model_index.json"),
    ],
)
def test_a_part_of_the_model_beside_it(tmp_path, part, listing):
    write(tmp_path / "model.safetensors", MODEL)
    write(tmp_path / part, {"extra": torch.ones(1)})
    (tmp_path / listing).write_text("{}")
    assert_holds(tmp_path, MODEL)
    assert part.split("/")[0] in warnings_of(tmp_path)


def test_other_weights_are_mentioned(tmp_path):
    write(tmp_path / "adapter_model.bin", MODEL)
    write(tmp_path / "non_lora_trainables.bin", OTHER)
    write(tmp_path / "french" / "adapter_model.bin", OTHER)
    (tmp_path / "adapter_config.json").write_text("{}")
    assert_holds(tmp_path, MODEL)
    assert "non_lora_trainables.bin" in warnings_of(tmp_path)
    assert "french" in warnings_of(tmp_path)


def test_a_folder_of_models(tmp_path):
    write(tmp_path / "training_args.bin", {})
    write(tmp_path / "unet" / "diffusion_pytorch_model.safetensors", MODEL)
    with pytest.raises(tw.FormatError, match="subfolder 'unet'"):
        tw.open(tmp_path)
    write(tmp_path / "data.pt", {})
    assert "subfolder 'unet'" in warnings_of(tmp_path)


def test_an_index_that_is_out_of_date(tmp_path):
    tensors = MODEL | {"twice": torch.ones(1), "unlisted": torch.ones(3)}
    write(tmp_path / "one.safetensors", {name: tensors[name] for name in ("a", "b", "twice")})
    write(tmp_path / "two.bin", {"twice": torch.zeros(1), "unlisted": tensors["unlisted"]})
    weight_map = {"a": "one.safetensors", "b": "two.bin", "twice": "one.safetensors"}
    write_index(tmp_path / "model.safetensors.index.json", weight_map | {"gone": "two.bin"})
    assert_holds(tmp_path, tensors)
    assert "'gone'" in warnings_of(tmp_path)
    assert "'twice'" in warnings_of(tmp_path)


def test_a_shard_that_the_index_does_not_list(tmp_path):
    write_shards(tmp_path, "model.safetensors.index.json", "model-{}-of-3.safetensors")
    assert not warnings_of(tmp_path)
    write(tmp_path / "model-3-of-3.safetensors", {"c": torch.ones(1)})
    assert "model-3-of-3" in warnings_of(tmp_path)


@pytest.mark.parametrize("space", [b" ", b"\n\t\r ", b" " * 5000])
def test_space_before_a_safetensors_header(tmp_path, space):
    content = safetensors.torch.save(MODEL)
    (size,) = struct.unpack_from("<Q", content)
    content = struct.pack("<Q", size + len(space)) + space + content[8:]
    expected = safetensors.torch.load(content)
    (tmp_path / "weights").write_bytes(content)
    for source in (content, tmp_path / "weights"):
        torch.testing.assert_close(tw.load(source, framework="torch"), expected)


def write_many_shards(folder, count):
    """Write a model of zeros, and return the paths of its index and of its last shard."""
    folder.mkdir()
    content = safetensors.torch.save({f"#####.{i}": torch.zeros(1) for i in range(4)})
    weight_map = {}
    for shard in range(count):
        name = f"model-{shard + 1}-of-{count}.safetensors"
        (folder / name).write_bytes(content.replace(b"#####", b"%05d" % shard))
        weight_map |= {f"{shard:05}.{i}": name for i in range(4)}
    write_index(index := folder / "model.safetensors.index.json", weight_map)
    return index, folder / name


def test_opening_many_shards_takes_linear_time(tmp_path):
    def seconds_for(count):
        index, _ = write_many_shards(tmp_path / str(count), count)
        start = time.thread_time()
        assert len(tw.open(index.parent)) == 4 * count
        return time.thread_time() - start

    assert seconds_for(5000) < 30 * seconds_for(500)


def is_open(path):
    with os.scandir("/proc/self/fd") as descriptors:
        return any(os.path.realpath(each) == str(path.resolve()) for each in descriptors)


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_model_that_is_replaced_while_it_is_opened(tmp_path, is_removed):
    index, last = write_many_shards(tmp_path / "model", 1000)
    write(tmp_path / "new.safetensors", {f"00999.{i}": torch.ones(1) for i in range(4)})
    write_index(tmp_path / "new.json", {"00999.0": last.name})
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(tw.open, index.parent)
        while not (opening.done() or is_open(index)):
            pass
        (tmp_path / "new.json").rename(index)
        last.unlink() if is_removed else (tmp_path / "new.safetensors").rename(last)
        try:
            outcome = str({tensor.item() for tensor in opening.result().values()})
        except tw.Error as error:
            outcome = str(error)
    assert outcome in ("{0.0}", "{1.0}") or "replaced" in outcome or "removed" in outcome


@pytest.mark.parametrize("name", ["model-00001-of-00002.safetensors", "non_lora_trainables.bin"])
def test_weights_beside_an_adapter_are_a_loss(tmp_path, name):
    write(tmp_path / "adapter_model.safetensors", MODEL)
    write(tmp_path / name, OTHER)
    with pytest.raises(tw.UnsupportedError, match=f"{name}' was not read"):
        tw.ParamsProvider().load(tmp_path)


@pytest.mark.parametrize(
    "name", ["model.vision.safetensors", "model-1-of-2.safetensors", "ema.pkl", "best.pth.tar"]
)
def test_other_weights_beside_a_model_are_mentioned(tmp_path, name):
    write(tmp_path / "model.safetensors", MODEL)
    write(tmp_path / name, OTHER)
    assert name in warnings_of(tmp_path)


def test_a_lone_file_of_a_less_usual_name(tmp_path):
    write(tmp_path / "model.pth.tar", MODEL)
    assert_holds(tmp_path, MODEL)
