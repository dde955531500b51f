/* torch's tensors as operands and results. They are read through DLPack's C exchange API, or
 * through a capsule if torch is too old to have that API. */
#include "operand.h"

typedef struct {
  uint32_t major, minor;
  void *older_api;
  void (*allocate)(void);
  void (*export_managed)(void);
  int (*import_managed)(struct DLManagedTensorVersioned *managed, void **out_object);
  int (*describe)(void *object, DLTensor *out); /* may be NULL */
} ExchangeApi;

/* What this file uses of torch: X(member, its path in that module). Looking a method up costs as
 * much as calling it. */
#define TORCH_OBJECTS(X)                        \
  X(core, "_C")                                 \
  X(int8, "int8")                               \
  X(to_dlpack, "_C._to_dlpack")                 \
  X(is_grad_enabled, "is_grad_enabled")         \
  X(forward_ad, "autograd.forward_ad")          \
  X(increment_version, "_C._increment_version") \
  X(is_neg, "Tensor.is_neg")                    \
  X(storage, "Tensor.untyped_storage")          \
  X(data_ptr, "UntypedStorage.data_ptr")        \
  X(tensor, "Tensor")                           \
  X(parameter, "nn.Parameter")

enum { kRequiresGrad, kDtype, kDevice, kDualLevel, kEmpty, kStream, kNameCount };

typedef struct {
  const ExchangeApi *api; /* may be NULL */
  PyObject *module, *hints, *is_watching, *names[kNameCount];
#define DECLARE(member, path) PyObject *member;
  TORCH_OBJECTS(DECLARE)
} Torch;

static Torch torch;
static int has_torch;

PyObject *use_torch(PyObject *module, PyObject *args) {
  static const char *const kNames[kNameCount] = {
      "requires_grad", "dtype", "device", "_current_level", "empty", "_cuda_getCurrentRawStream"};
  Torch found = {0};
  PyObject *find, *capsule;
  if (!PyArg_ParseTuple(args, "OOOOO", &found.module, &find, &capsule, &found.hints,
                        &found.is_watching)) {
    return NULL;
  }
  Py_INCREF(args); /* keeps every argument alive for the rest of the process */
  for (int i = 0; i < kNameCount; ++i) {
    if (!(found.names[i] = PyUnicode_InternFromString(kNames[i]))) return NULL;
  }
  const ExchangeApi *api = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  PyErr_Clear();
  if (api && api->major == 1 && api->describe) found.api = api;
#define FIND(member, path) \
  if (!(found.member = PyObject_CallFunction(find, "s", path))) return NULL;
  TORCH_OBJECTS(FIND)
  Py_BEGIN_CRITICAL_SECTION(module);
  if (!has_torch) torch = found;
  PUBLISH(has_torch, 1);
  Py_END_CRITICAL_SECTION();
  Py_RETURN_NONE;
}

int is_torch_type(PyObject *type) {
  return PUBLISHED(has_torch) && (type == torch.tensor || type == torch.parameter);
}

int torch_has_exchange_api(void) { return torch.api != NULL; }

static PyObject *call(PyObject *function, PyObject *argument) {
  return PyObject_CallFunctionObjArgs(function, argument, NULL);
}

int torch_is_tracking(void) {
  for (Py_ssize_t i = PyTuple_Size(torch.hints); i-- > 0;) {
    if (integer_or(PyObject_CallNoArgs(PyTuple_GetItem(torch.hints, i)), 1) != 0 &&
        !is(PyObject_CallNoArgs(torch.is_watching), Py_False)) {
      return 1;
    }
  }
  return integer_or(PyObject_GetAttr(torch.forward_ad, torch.names[kDualLevel]), 0) >= 0;
}

int mark_torch_written(PyObject *tensor) {
  PyObject *none = PyObject_CallFunction(torch.increment_version, "((O))", tensor);
  Py_XDECREF(none);
  return none ? 0 : -1;
}

/* A storage can be freed or shrunk under its tensors. */
static int lies_within(const tw_view *view, PyObject *storage) {
  int64_t last = 0;
  for (int32_t i = 0; i < view->ndim; ++i) {
    if (view->shape[i] == 0) return 0;
    last += (view->shape[i] - 1) * view->strides[i];
  }
  const int64_t start = integer_or(call(torch.data_ptr, storage), 0);
  const int64_t end = (intptr_t)view->data + (last + 1) * (int64_t)tw_dtype_size(view->dtype);
  const Py_ssize_t size = PyObject_Size(storage);
  if (size < 0) PyErr_Clear();
  return start != 0 && end - start <= size;
}

static Reading read_layout(PyObject *tensor, Operand *out) {
  if (!torch.api) return read_capsule(call(torch.to_dlpack, tensor), out);
  DLTensor layout;
  return torch.api->describe(tensor, &layout) == 0 ? read_dlpack(&layout, out) : kNotPlain;
}

static Reading read_stream(Operand *out) {
  PyObject *index = PyLong_FromLong(out->view.device.index);
  const int64_t handle = integer_or(
      index ? PyObject_CallMethodObjArgs(torch.core, torch.names[kStream], index, NULL) : NULL, -1);
  Py_XDECREF(index);
  out->stream = (tw_stream)handle;
  return handle == -1 ? kNotPlain : kPlain;
}

Reading read_torch(PyObject *tensor, Operand *out) {
  if (!is(PyObject_GetAttr(tensor, torch.names[kRequiresGrad]), Py_False) &&
      !is(PyObject_CallNoArgs(torch.is_grad_enabled), Py_False)) {
    return kNotPlain;
  }
  if (!is(call(torch.is_neg, tensor), Py_False)) return kNotPlain; /* DLPack would drop that */
  /* Hold the storage, since methods such as Module.half() give a tensor another storage. */
  if (!(out->keeper = call(torch.storage, tensor)) || read_layout(tensor, out) != kPlain) {
    PyErr_Clear();
    return kNotPlain;
  }
  /* torch exports its integers of 1 to 7 bits as bytes. */
  const int is_bytes = out->view.dtype == TW_INT8 || out->view.dtype == TW_UINT8;
  if (is_bytes && !is(PyObject_GetAttr(tensor, torch.names[kDtype]), torch.int8)) return kNotPlain;
  if (!lies_within(&out->view, out->keeper)) return kNotPlain;
  return out->view.device.type == TW_DEVICE_CPU ? kPlain : read_stream(out);
}

PyObject *empty_torch(PyObject *like, const tw_view *view) {
  PyObject *empty = NULL, *args = NULL, *options = NULL, *result = NULL;
  if ((empty = PyObject_GetAttr(torch.module, torch.names[kEmpty])) &&
      (args = Py_BuildValue("(N)", tuple_of(view->ndim, view->shape))) &&
      (options =
           Py_BuildValue("{ONON}", torch.names[kDtype],
                         PyObject_GetAttrString(torch.module, tw_dtype_name(view->dtype)),
                         torch.names[kDevice], PyObject_GetAttr(like, torch.names[kDevice])))) {
    result = PyObject_Call(empty, args, options);
  }
  Py_XDECREF(options);
  Py_XDECREF(args);
  Py_XDECREF(empty);
  return result;
}

PyObject *new_torch(tw_view *view) {
  struct DLManagedTensorVersioned *managed = new_dlpack(view);
  if (!managed) return NULL;
  void *result;
  return torch.api->import_managed(managed, &result) == 0 ? result : NULL;
}
