"""Write small files of every format, for the fuzzer to start from. usage: make_seeds.py FOLDER"""

import argparse
import collections
import functools
import gzip
import io
import json
import pickle
import re
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import cloudpickle
import dill
import joblib
import numpy as np
import safetensors.torch
import torch
from joblib.numpy_pickle_compat import write_zfile
from torch.distributed import checkpoint
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.tensor import Shard
from torch.jit.mobile import _backport_for_mobile_to_buffer
from torch.testing._internal.two_tensor import TwoTensor

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import old_torchscript as old
from support.editing import GRAPH
from support.exporting import Function
from support.files import first_container, records_of, saved, written, zip_of
from support.gguf_files import DECODED, Type, random_blocks, write_gguf
from support.ranks import as_rank, one_rank_files, save_ranks, spread
from support.recorded import RECORDINGS
from support.tensors import quantized_tensors, sparse_tensors


def without_checksums(content):
    """The fuzzer can't mend a checksum, and one of zero is not checked."""
    return re.sub(rb"(PK\x01\x02.{12}).{4}", lambda m: m[1] + bytes(4), content, flags=re.DOTALL)


def values():
    base = torch.arange(12.0).reshape(3, 4)
    cycle = [1.5, 2**70, b"\xff", {1, 2}, collections.deque("a"), collections.Counter("aa")]
    cycle.append({(1, "k", None): cycle})
    yield {"a": base, "b": base.T[1:], "c": base.to(torch.uint16), "d": torch.tensor([1j]).conj()}
    yield [torch.nn.Linear(1, 1), torch.empty(2, device="meta"), argparse.Namespace(x=cycle)]
    yield [np.ones((2, 3), ">i2").T, np.float16(1), np.str_("s"), np.array([None])]
    noted = torch.ones(2)
    noted.scale, noted.itself = torch.ones(1), [base]
    yield [noted, TwoTensor(base, base + 1)]
    yield from sparse_tensors().values()
    yield from quantized_tensors().values()


def files():
    for value in values():
        yield saved(value, _use_new_zipfile_serialization=False)
        yield saved(value, pickle_protocol=4)
    tensors = {"w": torch.ones(2, 2), "i": torch.arange(3)}
    for protocol in range(6):
        yield pickle.dumps([*list(values())[1:3], tensors], protocol)
    records = records_of(io.BytesIO(saved(tensors)))
    yield zip_of(records | {"byteorder": b"big"}, compression=zipfile.ZIP_DEFLATED)
    yield saved(tensors)[:-601]
    yield saved(tensors)[:-600]
    yield zip_of({"one.pt": without_checksums(saved(tensors)), "two.npy": written(np.save, [1])})
    yield gzip.compress(pickle.dumps([1]))
    yield first_container()[0]
    yield safetensors.torch.save(tensors, {"é": "\n"})
    yield written(np.save, np.ones((2, 3), ">f4").T)
    yield written(np.save, {"a": np.ones(1)})
    yield written(np.savez, a=np.ones(2), s=np.array("s"))
    yield written(np.savez_compressed, a=np.ones(2))
    program = torch.export.export(torch.nn.Linear(1, 1), (torch.ones(1),))
    records = records_of(io.BytesIO(written(lambda file: torch.export.save(program, file))))
    yield zip_of({name: data for name, data in records.items() if len(data) < 1000})


def other_picklers():
    ragged = np.array([np.ones(1), None], dtype=object)
    records = np.zeros(1, [("descr", "f4", (2,)), ("b", [("c", "U1")])])
    arrays = [np.ones((2, 3), ">i2").T, ragged, records, np.ma.array([1.0], mask=[True]), {1}]
    for options in ({"protocol": 0}, {"protocol": 2}, {}, {"compress": 1}):
        yield written(lambda file, options=options: joblib.dump(arrays, file, **options))
    yield written(write_zfile, pickle.dumps(arrays[0], 2))
    yield dill.dumps(arrays, 2)
    yield cloudpickle.dumps([arrays[0], lambda: 1])
    yield written(np.savez, r=records)
    yield zip_of({"a.npy": written(np.save, [1]) * 2, "b.pkl": pickle.dumps(arrays[0])}, "")
    yield pickle.dumps(1) + pickle.dumps(2) + pickle.dumps(arrays[0])
    inner = without_checksums(saved(torch.ones(1)))
    yield pickle.dumps([inner, io.BytesIO(pickle.dumps([written(np.save, [1])]))])
    yield pickle.dumps(bytearray(safetensors.torch.save({"w": torch.ones(1)})), 2)


def torchscript():
    def without_code(content):
        records = records_of(io.BytesIO(content))
        return zip_of({name: data for name, data in records.items() if "code/__" not in name})

    frozen = torch.jit.freeze(torch.jit.script(torch.nn.Linear(1, 1).eval()))
    lite = frozen._save_to_buffer_for_lite_interpreter()
    yield without_code(lite)
    yield without_code(_backport_for_mobile_to_buffer(io.BytesIO(lite), 4))
    quantized = torch.quantize_per_tensor(torch.ones(2), 0.5, 1, torch.qint8)
    tensors = [torch.ones(2, 2).T, quantized, torch.tensor(1)]
    main = old.module("m", [old.module("0", w=0) | {"getStateAttributeId": "0"}], {"a": 0})
    yield old.old_torchscript(main, tensors, old.attributes_of_1_1(1))
    yield old.old_torchscript(main, tensors, old.attributes_of_1_2([old.tensor_of_1_2(1)]))


def folder_of(files, target=""):
    """Describe a folder, and the path to open in it, as fuzz_reader.cpp expects."""
    parts = [f"\n=FILE {name}\n".encode() + content for name, content in files.items()]
    return f"FOLDER {target}".encode() + b"".join(parts)


def folders():
    tensors = {"w": torch.ones(2, 2), "i": torch.arange(3)}
    legacy = saved(tensors, _use_new_zipfile_serialization=False)
    for content in (saved(tensors), legacy, written(np.savez_compressed, a=np.ones(2))):
        yield folder_of({"m.pt": content}, "m.pt")
    unzipped = records_of(io.BytesIO(saved(tensors)))
    yield folder_of({f"archive/{name}": content for name, content in unzipped.items()})
    shards = {
        "model-00001-of-00002.safetensors": safetensors.torch.save({"w": tensors["w"]}),
        "model-00002-of-00002.safetensors": saved({"i": tensors["i"]}),
    }
    index = json.dumps({"weight_map": dict(zip(tensors, shards, strict=True))}).encode()
    for name in ("model.safetensors.index.json", "model.safetensors.index.fp16.json"):
        yield folder_of({name: index} | shards)


def folder_written_by(write):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        return folder_of({path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())})


def gguf_files():
    def write(folder, kinds, **options):
        tensors = {kind.name: (random_blocks(kind, (1, 256)), kind) for kind in kinds}
        metadata = {"n": 1.5, "list": [["a", "b"], [True]]}
        write_gguf(folder / "m.gguf", tensors | {"f": np.ones(2, "f2")}, metadata, **options)

    for start in range(0, len(DECODED), 4):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), DECODED[start : start + 4], alignment=2)
            yield Path(folder, "m.gguf").read_bytes()
    yield folder_written_by(lambda at: write(at, [Type.Q8_K, Type.TQ1_0], split_max_tensors=2))


def quantized_weights():
    """One recording for each decoder. Its config goes first, where a cut leaves it whole."""
    cases = ["gptq-3", "gptq-desc-act", "auto_round", "awq-gemm", "awq-gemv", "fp8-experts"]
    cases += ["mxfp4-gpt-oss", "bnb-int8", "bnb-odd", "bnb-nested", "compressed-3-zeros"]
    cases += ["compressed-actorder", "compressed-fp8-partial-blocks", "compressed-nvfp4"]
    cases += ["torchao-int4-flat", "torchao-intx", "torchao-nf4", "torchao-affine-dynamic"]
    for case in cases:
        yield folder_of(dict(sorted(RECORDINGS[case].files.items())))


def distributed():
    whole = torch.arange(8.0).reshape(4, 2)

    def rows(mesh):
        return {"w": spread(whole, mesh, Shard(0)), "step": 1}

    def each_rank_alone(folder):
        for rank in range(2):
            with as_rank(rank, 2) as mesh:
                checkpoint.save(rows(mesh), checkpoint_id=folder, use_collectives=False)

    def one_process(folder, kind):
        writer = checkpoint.FileSystemWriter(folder, serialization_format=kind)
        checkpoint.save({"a": {"w": whole}, "step": 1}, storage_writer=writer)

    def slice_from(row):
        places = {"DCP_SHARDING_INFO": json.dumps({"w": {"saved_offsets": [row, 0]}})}
        return safetensors.torch.save({"w": whole}, places)

    yield from one_rank_files().values()
    yield folder_written_by(lambda folder: save_ranks(folder, (2,), rows))
    yield folder_written_by(each_rank_alone)
    for kind in SerializationFormat:
        yield folder_written_by(functools.partial(one_process, kind=kind))
    name = "shard-0000{}-model-00001-of-00001.safetensors"
    yield folder_of({name.format(rank + 1): slice_from(4 * rank) for rank in range(2)})
    states = dict.fromkeys(["mp_rank_00_model", "zero_pp_rank_0_mp_rank_00_optim"], saved({}))
    yield folder_of({f"global_step1/{name}_states.pt": data for name, data in states.items()})


def programs():
    """Models to run, without the metadata that is most of their text."""

    def text(ids):
        x = parts["embedding"](ids)
        x = torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        return parts["linear"](x).softmax(-1)[:, 1:].topk(1)[0]

    def image(x):
        x = torch.nn.functional.max_pool2d(parts["convolution"](x).relu_(), 2)
        return torch.cond(x.sum() > 0, torch.cos, torch.sin, (x,))[x > 0]

    parts = {
        "embedding": torch.nn.Embedding(3, 2),
        "linear": torch.nn.Linear(2, 2),
        "convolution": torch.nn.Conv2d(1, 2, 3, padding=1),
    }
    for function, x in ((text, torch.ones(2, 4).long()), (image, torch.ones(2, 1, 4, 4))):
        dynamic = (({0: torch.export.Dim.AUTO},),)
        program = torch.export.export(Function(function, **parts), (x,), dynamic_shapes=dynamic)
        records = records_of(io.BytesIO(written(functools.partial(torch.export.save, program))))
        graph = json.loads(
            records[GRAPH], object_hook=lambda x: x | {"metadata": {}} if "target" in x else x
        )
        records = {name: data for name, data in records.items() if "sample_inputs" not in name}
        yield zip_of(records | {GRAPH: json.dumps(graph, separators=(",", ":"))})


def seeds():
    groups = files, other_picklers, torchscript, folders, gguf_files, distributed, programs
    for group in (*groups, quantized_weights):
        yield from group()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (folder / f"seed{number}").write_bytes(without_checksums(seed))
