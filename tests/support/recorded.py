"""Tiny checkpoints that the quantizers' own packages wrote, each with its dequantized weight.

record_quantizers.py makes the recordings. Every checkpoint has one weight, "layer.weight", except
that gpt-oss's is "layer.down_proj".
"""

import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass
class Recording:
    files: dict  # from each file's name to its bytes
    name: str  # of the weight
    weight: np.ndarray
    tolerance: float  # relative; 0 if the package rounds only where libtw does

    def write(self, folder):
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        return folder

    @property
    def config(self):
        text = self.files.get("config.json")
        return text and json.loads(text)["quantization_config"]


def read_recordings():
    for path in sorted(Path(__file__).with_name("recordings").glob("*.zip")):
        with zipfile.ZipFile(path) as archive:
            for case, facts in json.loads(archive.read("cases.json")).items():
                files = {name: archive.read(f"{case}/{name}") for name in facts["files"]}
                weight = np.load(io.BytesIO(archive.read(f"{case}.npy")))
                yield case, Recording(files, facts["name"], weight, facts["tolerance"])


RECORDINGS = dict(read_recordings())
