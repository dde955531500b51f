/* The operands and results of operations, as views on the stack.
 *
 * Only plain operands are read here: tw's tensors, and ordinary CPU arrays of the libraries that
 * tw._operands has introduced. tw._operands turns any other operand into a Handle, or raises. */
#ifndef TWPY_OPERAND_H
#define TWPY_OPERAND_H

#include "glue.h"

enum { kPlainDims = 8 };

typedef enum { kFailed = -1, kNotPlain = 0, kPlain = 1 } Reading;

/* The layout is a copy, since another thread may reshape an array while the GIL is released. */
typedef struct {
  tw_view view;
  PyObject *keeper; /* NULL, or a reference to what owns the elements */
  int64_t shape[kPlainDims], strides[kPlainDims];
} Operand;

/* The number of elements, as a double so that it can't overflow. */
static inline double count_of(const tw_view *view) {
  double count = 1;
  for (int32_t i = 0; i < view->ndim; ++i) count *= (double)view->shape[i];
  return count;
}

/* The readers take an object of their library's type, and leave no exception set. `new_*` make a
 * result in C order with the dtype and shape of `view`, and set its `data`. */

int is_numpy_type(PyObject *type);
Reading read_numpy(PyObject *array, Operand *out);
PyObject *new_numpy(tw_view *view);

/* Between these two calls, NumPy allocates on cache lines. start_aligning() returns the handler
 * that stop_aligning() restores and releases, or NULL with an exception set. */
PyObject *start_aligning(void);
void stop_aligning(PyObject *previous);

int is_torch_type(PyObject *type);
Reading read_torch(PyObject *tensor, Operand *out);
PyObject *new_torch(tw_view *view);

/* Whether a tracer or a mode of torch is active, or forward gradients may be being taken. */
int torch_is_tracking(void);

/* Tells autograd that the tensor is about to change. Returns 0, or -1 with an exception set. */
int mark_torch_written(PyObject *tensor);

#endif
