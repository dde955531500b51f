"""Writing a model as several files and an index, named as transformers names them."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import tw

Tensors = dict[str, tw.Tensor]


def split(tensors: Tensors, sizes: Mapping[str, int], max_bytes: int) -> list[Tensors]:
    """Keep the order. A tensor larger than ``max_bytes`` gets a shard of its own."""
    shards: list[Tensors] = [{}]
    room = max_bytes
    for name, tensor in tensors.items():
        if sizes[name] > room and shards[-1]:
            shards.append({})
            room = max_bytes
        shards[-1][name] = tensor
        room -= sizes[name]
    return shards


def write(
    path: Path, shards: list[Tensors], total_bytes: int, save: Callable[[Path, Tensors], None]
) -> Path:
    """Return the index's path. No file gets its name until all have been written."""
    paths = [
        path.with_stem(f"{path.stem}-{i:05}-of-{len(shards):05}") for i in range(1, len(shards) + 1)
    ]
    index = path.with_name(f"{path.name}.index.json")
    weight_map = {
        name: file.name for file, shard in zip(paths, shards, strict=True) for name in shard
    }
    partial = {file: file.with_name(f".tw-{os.getpid()}-{file.name}") for file in [*paths, index]}
    try:
        for file, shard in zip(paths, shards, strict=True):
            save(partial[file], shard)
        with partial[index].open("w", encoding="utf-8") as stream:
            json.dump(
                {"metadata": {"total_size": total_bytes}, "weight_map": weight_map},
                stream,
                indent=2,
            )
            stream.flush()
            os.fsync(stream.fileno())
        for file, written in partial.items():
            written.replace(file)
        path.unlink(missing_ok=True)  # readers would take it for the model, before the index
    except tw.Error as error:
        message = str(error).replace(f".tw-{os.getpid()}-", "")
        raise tw.Error(message) from None
    finally:
        for written in partial.values():
            written.unlink(missing_ok=True)
    return index
