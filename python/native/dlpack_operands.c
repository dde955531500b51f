/* Operands that their libraries describe through DLPack, and results that they take that way. */
#include "operand.h"
/* Python.h, which operand.h includes, must come first. */
#include <stdlib.h>

enum { kDLCpu = 1, kDLCuda = 2 };
enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 };

static tw_dtype dtype_of(const DLTensor *tensor) {
  if (tensor->lanes != 1) return TW_DTYPE_UNKNOWN;
  switch (tensor->code) {
    case kDLInt: return int_of_size(tensor->bits / 8);
    case kDLUInt: return uint_of_size(tensor->bits / 8);
    case kDLFloat: return float_of_size(tensor->bits / 8);
    case kDLBfloat: return TW_BFLOAT16;
    case kDLBool: return TW_BOOL;
    default: return TW_DTYPE_UNKNOWN;
  }
}

Reading read_dlpack(const DLTensor *tensor, Operand *out) {
  const tw_dtype dtype = dtype_of(tensor);
  if (dtype == TW_DTYPE_UNKNOWN || tensor->ndim > kPlainDims || !tensor->data || !tensor->strides) {
    return kNotPlain;
  }
  out->view = (tw_view){.data = (char *)tensor->data + tensor->byte_offset,
                        .shape = out->shape,
                        .strides = out->strides,
                        .ndim = tensor->ndim,
                        .dtype = dtype};
  for (int32_t i = 0; i < tensor->ndim; ++i) {
    out->shape[i] = tensor->shape[i];
    out->strides[i] = tensor->strides[i];
  }
  if (tensor->device_type == kDLCpu) return kPlain;
  out->view.device = (tw_device){TW_DEVICE_CUDA, tensor->device_index};
  return tensor->device_type == kDLCuda ? kPlain : kNotPlain;
}

Reading read_capsule(PyObject *capsule, Operand *out) {
  /* An unversioned DLManagedTensor starts with its DLTensor. */
  const DLTensor *tensor = capsule ? PyCapsule_GetPointer(capsule, "dltensor") : NULL;
  if (!tensor) PyErr_Clear();
  const Reading reading = tensor ? read_dlpack(tensor, out) : kNotPlain;
  Py_XDECREF(capsule);
  return reading;
}

/* As DLPack declares it. */
struct DLManagedTensorVersioned {
  uint32_t major, minor;
  void *context;
  void (*deleter)(struct DLManagedTensorVersioned *self);
  uint64_t flags;
  DLTensor tensor;
};

/* A small result and its description share one block of memory. The several allocations of a
 * tw_tensor and its export would take as long as a small product. */
typedef struct {
  struct DLManagedTensorVersioned managed;
  int64_t shape[kPlainDims], strides[kPlainDims];
} SmallResult;

enum { kSmallResultBytes = 32 << 10, kCacheLine = 64 };

static void free_small(struct DLManagedTensorVersioned *managed) { free(managed); }

static struct DLManagedTensorVersioned *new_small(tw_view *view, size_t bytes) {
  SmallResult *result = malloc(sizeof *result + kCacheLine + bytes);
  if (!result) {
    PyErr_NoMemory();
    return NULL;
  }
  char *const end = (char *)(result + 1);
  view->data = end + -(uintptr_t)end % kCacheLine;
  int64_t stride = 1;
  for (int32_t i = view->ndim; i-- > 0; stride *= view->shape[i]) {
    result->shape[i] = view->shape[i];
    result->strides[i] = stride;
  }
  result->managed = (struct DLManagedTensorVersioned){
      .major = 1,
      .deleter = free_small,
      .tensor = {.data = view->data,
                 .device_type = kDLCpu,
                 .ndim = view->ndim,
                 .code = view->dtype == TW_BFLOAT16 ? kDLBfloat : kDLFloat,
                 .bits = (uint8_t)(8 * tw_dtype_size(view->dtype)),
                 .lanes = 1,
                 .shape = result->shape,
                 .strides = result->strides}};
  return &result->managed;
}

struct DLManagedTensorVersioned *new_dlpack(tw_view *view) {
  const size_t size = tw_dtype_size(view->dtype);
  const double bytes = count_of(view) * (double)size;
  const int is_float = view->dtype == TW_BFLOAT16 || view->dtype == float_of_size((Py_ssize_t)size);
  if (is_float && bytes > 0 && bytes <= kSmallResultBytes && view->ndim <= kPlainDims) {
    return new_small(view, (size_t)bytes);
  }
  tw_tensor *tensor = allocate_tensor(view);
  if (!tensor) return NULL;
  struct DLManagedTensorVersioned *managed = NULL;
  tw_error err;
  if (tw_tensor_to_dlpack(tensor, &managed, &err) != TW_OK) raise_error(&err);
  tw_tensor_release(tensor);
  return managed;
}
