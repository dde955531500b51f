/* torch's tensors as operands and results, through DLPack's C exchange API. */
#include "operand.h"

/* The parts of DLPack 1.x that are used here. */
typedef struct {
  void *data;
  int32_t device_type, device_index, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;

typedef struct {
  uint32_t major, minor;
  void *older_api;
  void (*allocate)(void);
  void (*export_managed)(void);
  int (*import_managed)(struct DLManagedTensorVersioned *managed, void **out_object);
  int (*describe)(void *object, DLTensor *out); /* may be NULL */
} ExchangeApi;

enum { kDLCpu = 1 };
enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4 };

static struct {
  const ExchangeApi *api;
  PyObject *tensor, *parameter, *int8;
  PyObject *is_grad_enabled, *hints, *is_watching, *forward_ad, *increment_version;
} torch;

enum { kRequiresGrad, kIsNeg, kDtype, kStorage, kDataPtr, kNbytes, kDualLevel, kNameCount };
static PyObject *names[kNameCount];

PyObject *use_torch(PyObject *Py_UNUSED(module), PyObject *args) {
  static const char *const kNames[kNameCount] = {"requires_grad",   "is_neg",   "dtype",
                                                 "untyped_storage", "data_ptr", "nbytes",
                                                 "_current_level"};
  PyObject *capsule;
  if (torch.api) Py_RETURN_NONE;
  if (!PyArg_ParseTuple(args, "OOOOOOOOO", &capsule, &torch.tensor, &torch.parameter, &torch.int8,
                        &torch.is_grad_enabled, &torch.hints, &torch.is_watching, &torch.forward_ad,
                        &torch.increment_version)) {
    return NULL;
  }
  for (int i = 0; i < kNameCount; ++i) {
    if (!(names[i] = PyUnicode_InternFromString(kNames[i]))) return NULL;
  }
  const ExchangeApi *api = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  PyErr_Clear();
  if (api && api->major == 1 && api->describe) {
    Py_INCREF(args); /* keeps every argument alive for the rest of the process */
    torch.api = api;
  }
  Py_RETURN_NONE;
}

int is_torch_type(PyObject *type) {
  return torch.api && (type == torch.tensor || type == torch.parameter);
}

/* is() and integer_or() release the result of a call, and clear its exception if it failed. */

static int is(PyObject *result, PyObject *expected) {
  if (!result) PyErr_Clear();
  Py_XDECREF(result);
  return result == expected;
}

static int64_t integer_or(PyObject *result, int64_t otherwise) {
  const int64_t value = result ? PyLong_AsLongLong(result) : -1;
  Py_XDECREF(result);
  if (value != -1 || !PyErr_Occurred()) return value;
  PyErr_Clear();
  return otherwise;
}

static PyObject *call_method(PyObject *object, int name) {
  return PyObject_CallMethodObjArgs(object, names[name], NULL);
}

int torch_is_tracking(void) {
  for (Py_ssize_t i = PyTuple_Size(torch.hints); i-- > 0;) {
    if (integer_or(PyObject_CallNoArgs(PyTuple_GetItem(torch.hints, i)), 1) != 0 &&
        !is(PyObject_CallNoArgs(torch.is_watching), Py_False)) {
      return 1;
    }
  }
  return integer_or(PyObject_GetAttr(torch.forward_ad, names[kDualLevel]), 0) >= 0;
}

int mark_torch_written(PyObject *tensor) {
  PyObject *none = PyObject_CallFunctionObjArgs(torch.increment_version, tensor, NULL);
  Py_XDECREF(none);
  return none ? 0 : -1;
}

static tw_dtype dtype_of(const DLTensor *info) {
  if (info->lanes != 1) return TW_DTYPE_UNKNOWN;
  switch (info->code) {
    case kDLInt: return int_of_size(info->bits / 8);
    case kDLUInt: return uint_of_size(info->bits / 8);
    case kDLFloat: return float_of_size(info->bits / 8);
    case kDLBfloat: return TW_BFLOAT16;
    default: return TW_DTYPE_UNKNOWN;
  }
}

/* A storage can be freed or shrunk under its tensors. */
static int lies_within(const tw_view *view, PyObject *storage) {
  int64_t last = 0;
  for (int32_t i = 0; i < view->ndim; ++i) {
    if (view->shape[i] == 0) return 0;
    last += (view->shape[i] - 1) * view->strides[i];
  }
  const int64_t start = integer_or(call_method(storage, kDataPtr), 0);
  const int64_t end = (intptr_t)view->data + (last + 1) * (int64_t)tw_dtype_size(view->dtype);
  return start != 0 && end - start <= integer_or(call_method(storage, kNbytes), 0);
}

Reading read_torch(PyObject *tensor, Operand *out) {
  if (!is(PyObject_GetAttr(tensor, names[kRequiresGrad]), Py_False) &&
      !is(PyObject_CallNoArgs(torch.is_grad_enabled), Py_False)) {
    return kNotPlain;
  }
  if (!is(call_method(tensor, kIsNeg), Py_False)) return kNotPlain; /* DLPack would drop that */
  DLTensor info;
  /* Hold the storage, since methods such as Module.half() give a tensor another storage. */
  if (!(out->keeper = call_method(tensor, kStorage)) || torch.api->describe(tensor, &info) != 0) {
    PyErr_Clear();
    return kNotPlain;
  }
  const tw_dtype dtype = dtype_of(&info);
  if (dtype == TW_DTYPE_UNKNOWN || info.device_type != kDLCpu || info.ndim > kPlainDims ||
      !info.data || !info.strides) {
    return kNotPlain;
  }
  out->view = (tw_view){.data = (char *)info.data + info.byte_offset,
                        .shape = out->shape,
                        .strides = out->strides,
                        .ndim = info.ndim,
                        .dtype = dtype};
  for (int32_t i = 0; i < info.ndim; ++i) {
    out->shape[i] = info.shape[i];
    out->strides[i] = info.strides[i];
  }
  /* torch exports its integers of 1 to 7 bits as bytes. */
  if (info.bits == 8 && !is(PyObject_GetAttr(tensor, names[kDtype]), torch.int8)) return kNotPlain;
  return lies_within(&out->view, out->keeper) ? kPlain : kNotPlain;
}

PyObject *new_torch(tw_view *view) {
  tw_tensor *tensor = allocate_tensor(view);
  if (!tensor) return NULL;
  struct DLManagedTensorVersioned *managed;
  tw_error err;
  const tw_status status = tw_tensor_to_dlpack(tensor, &managed, &err);
  tw_tensor_release(tensor);
  if (status != TW_OK) return raise_error(&err);
  void *result;
  return torch.api->import_managed(managed, &result) == 0 ? result : NULL;
}
