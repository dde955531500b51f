/* The operands and results of operations, as views on the stack.
 *
 * Only plain operands are read here: tw's tensors, and ordinary arrays of the libraries that
 * tw._operands has introduced. tw._operands turns any other operand into a Handle, or raises. */
#ifndef TWPY_OPERAND_H
#define TWPY_OPERAND_H

#include "glue.h"

enum { kPlainDims = 8 };

typedef enum { kFailed = -1, kNotPlain = 0, kPlain = 1 } Reading;

/* The layout is a copy, since another thread may reshape an array while the GIL is released. */
typedef struct {
  tw_view view;
  tw_stream stream; /* on a GPU, where the array's library now queues its work */
  PyObject *keeper; /* NULL, or a reference to what owns the elements */
  int64_t shape[kPlainDims], strides[kPlainDims];
} Operand;

/* The number of elements, as a double so that it can't overflow. */
static inline double count_of(const tw_view *view) {
  double count = 1;
  for (int32_t i = 0; i < view->ndim; ++i) count *= (double)view->shape[i];
  return count;
}

/* is() and integer_or() release the result of a call, and clear its exception if it failed. */

static inline int is(PyObject *result, PyObject *expected) {
  if (!result) PyErr_Clear();
  Py_XDECREF(result);
  return result == expected;
}

static inline int64_t integer_or(PyObject *result, int64_t otherwise) {
  int overflow = 0;
  const int64_t value = result ? PyLong_AsLongLongAndOverflow(result, &overflow) : -1;
  Py_XDECREF(result);
  if (value != -1 || !(overflow || PyErr_Occurred())) return value;
  PyErr_Clear();
  return otherwise;
}

/* As DLPack declares it. */
typedef struct {
  void *data;
  int32_t device_type, device_index, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;

/* Both set only the operand's view. read_capsule() takes an unversioned capsule, or the NULL of a
 * call that failed, and releases it. */
Reading read_dlpack(const DLTensor *tensor, Operand *out);
Reading read_capsule(PyObject *capsule, Operand *out);

/* Allocates a CPU tensor in C order with the dtype and shape of `view`, and sets the view's `data`.
 * Returns NULL with an exception set if that fails. */
struct DLManagedTensorVersioned *new_dlpack(tw_view *view);

/* The readers take an object of their library's type, and leave no exception set.
 *
 * `new_*` make a result in C order on the CPU with the dtype and shape of `view`, and set its
 * `data`. `empty_*` only call the library's own `empty`, and return what that returns. */

int is_numpy_type(PyObject *type);
Reading read_numpy(PyObject *array, Operand *out);
PyObject *new_numpy(tw_view *view);

/* Must come before start_aligning(). Returns 0, or -1 with an exception set. */
int prepare_aligning(void);

/* Between these two calls, NumPy allocates on cache lines. start_aligning() returns the handler
 * that stop_aligning() restores and releases, or NULL with an exception set. */
PyObject *start_aligning(void);
void stop_aligning(PyObject *previous);

int is_torch_type(PyObject *type);
Reading read_torch(PyObject *tensor, Operand *out);
PyObject *empty_torch(PyObject *like, const tw_view *view);
PyObject *new_torch(tw_view *view); /* only if torch_has_exchange_api() */
int torch_has_exchange_api(void);

/* Whether a tracer or a mode of torch is active, or forward gradients may be being taken. */
int torch_is_tracking(void);

/* Tells autograd that the tensor is about to change. Returns 0, or -1 with an exception set. */
int mark_torch_written(PyObject *tensor);

int is_cupy_type(PyObject *type);
Reading read_cupy(PyObject *array, Operand *out);
PyObject *empty_cupy(const tw_view *view);

#endif
