"""Making the files that torch.save doesn't: re-zipped, damaged and written opcode by opcode."""

import io
import pickle
import zipfile
from collections import OrderedDict

import torch


def records_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def zip_of(records, folder="archive/", compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in records.items():
            archive.writestr(folder + name, content)
    return buffer.getvalue()


class Call:
    """Pickles as a call, with a state if one is given."""

    def __init__(self, function, *args, state=None):
        self.reduced = (function, args, state)

    def __reduce__(self):
        return self.reduced


class Reference:
    """Pickles as a persistent id."""

    def __init__(self, *fields):
        self.fields = fields


def storage(count, key="0", kind=torch.FloatStorage, *view):
    return Reference("storage", kind, key, "cpu", count, *view)


def strided(source, offset, shape, strides):
    return Call(
        torch._utils._rebuild_tensor_v2, source, offset, shape, strides, False, OrderedDict()
    )


def crafted(value, **storages):
    """A zip checkpoint of Calls and References. ``s0=b"..."`` is the storage with the key "0"."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return value.fields if isinstance(value, Reference) else None

    buffer = io.BytesIO()
    Pickler(buffer, protocol=2).dump(value)
    data = {f"data/{key[1:]}": content for key, content in storages.items()}
    return zip_of({"data.pkl": buffer.getvalue(), **data})
