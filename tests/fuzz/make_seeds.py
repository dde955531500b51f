"""Write small files of every format, for the fuzzer to start from. usage: make_seeds.py FOLDER"""

import argparse
import collections
import gzip
import io
import pickle
import re
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.files import first_container, records_of, zip_of
from support.tensors import quantized_tensors, sparse_tensors


def written(write, *args, **options):
    buffer = io.BytesIO()
    write(buffer, *args, **options)
    return buffer.getvalue()


def saved(value, **options):
    return written(lambda file: torch.save(value, file, **options))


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
    yield from sparse_tensors().values()
    yield from quantized_tensors().values()


def seeds():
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


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (folder / f"seed{number}").write_bytes(without_checksums(seed))
