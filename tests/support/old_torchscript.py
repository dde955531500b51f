"""TorchScript as torch 1.0 to 1.2 wrote it, which no torch that installs today can."""

import json
import pickle

import torch
from torch.jit import _pickle

from support.files import Call, zip_of

DATA_TYPES = {
    torch.float16: "FLOAT16",
    torch.float32: "FLOAT",
    torch.float64: "DOUBLE",
    torch.bool: "BOOL",
    torch.uint8: "UINT8",
    torch.int8: "INT8",
    torch.int16: "INT16",
    torch.int32: "INT32",
    torch.int64: "INT64",
    torch.qint8: "INT8",
    torch.quint8: "UINT8",
}


def module(name, submodules=(), attributes=None, **parameters):
    """Each parameter is a place in the table of tensors, and each attribute one in the pickle."""
    fields = {
        "submodules": list(submodules),
        "parameters": [
            {"isBuffer": False, "tensorId": str(place), "name": key}
            for key, place in parameters.items()
        ],
        "attributes": [
            {"type": "Tensor", "name": key, "id": str(place)}
            for key, place in (attributes or {}).items()
        ],
    }
    return {"name": name, "optimize": True} | {key: each for key, each in fields.items() if each}


def attributes_of_1_1(*places):
    """A list of references to tensors, then the IntList [3, 4]."""
    tensors = b"".join(b"c__main__\nTensorID\n)\x81J%c\0\0\0b" % place for place in places)
    return b"\x80\x02](" + tensors + b"c__main__\nIntList\n)\x81](K\x03K\x04ebe."


def tensor_of_1_2(place):
    return Call(_pickle.build_tensor_from_id, place)


def attributes_of_1_2(*values):
    return pickle.dumps(values, protocol=2)


def old_torchscript(main, tensors, attributes=None):
    records, keys, table = {"version": b"1\n"}, {}, []
    for place, tensor in enumerate(tensors):
        storage = tensor.untyped_storage()
        key = keys.setdefault(storage.data_ptr(), f"tensors/{place}")
        records[key] = bytes(storage.tolist())
        entry = {
            "dims": [str(size) for size in tensor.shape],
            "offset": str(tensor.storage_offset()),
            "strides": [str(step) for step in tensor.stride()],
            "requiresGrad": tensor.requires_grad,
            "dataType": DATA_TYPES[tensor.dtype],
            "data": {"key": key},
            "device": "cpu",
        }
        if tensor.is_quantized:
            entry["isQuantized"] = True
            entry |= {"scale": tensor.q_scale(), "zeroPoint": str(tensor.q_zero_point())}
        table.append({key: each for key, each in entry.items() if each != []})
    model = {"protoVersion": "1", "mainModule": main, "producerName": "pytorch", "tensors": table}
    if attributes is not None:
        records["attributes.pkl"] = attributes
    return zip_of(records | {"model.json": json.dumps(model)})
