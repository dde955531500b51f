"""Making the files that torch.save doesn't: re-zipped, damaged and written opcode by opcode."""

import io
import pickle
import struct
import tarfile
import zipfile
from collections import OrderedDict

import torch


def written(write, *args, **options):
    buffer = io.BytesIO()
    write(buffer, *args, **options)
    return buffer.getvalue()


def saved(value, **options):
    return written(lambda file: torch.save(value, file, **options))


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


def first_container():
    """A tar as torch 0.1 wrote it, and the tensors that it holds."""

    def dumps(*values):
        return b"".join(pickle.dumps(value, protocol=2) for value in values)

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return value.fields[0] if isinstance(value, Reference) else None

    values = torch.arange(6.0)
    root = io.BytesIO()
    Pickler(root, protocol=2).dump(OrderedDict(w=Reference("20"), view=Reference("21")))
    members = {
        "sys_info": dumps({"protocol_version": 1000, "little_endian": True}),
        "pickle": root.getvalue(),
        "tensors": dumps(2, (20, 10, torch.FloatTensor))
        + struct.pack("<6q", 2, 3, 2, 1, 3, 0)
        + dumps((21, 11, torch.FloatTensor))
        + struct.pack("<4q", 1, 2, 1, 1),
        "storages": dumps(1, (10, "cpu", torch.FloatStorage))
        + struct.pack("<q", 6)
        + values.numpy().tobytes()
        + dumps([(11, 10, 2, 4)]),
    }
    return tar_of(members), {"w": values.view(2, 3).T, "view": values[3:5]}


def tar_of(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
