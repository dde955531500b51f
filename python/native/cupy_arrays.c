/* CuPy's arrays as operands and results. */
#include "operand.h"

/* CuPy exports a negative stride as a positive one that is at least this large. */
static const int64_t kWrappedStride = INT64_C(1) << 59;

typedef struct {
  PyObject *array, *empty, *current_device, *current_stream;
  PyObject *export_name, *handle_name, *no_arguments, *without_ordering;
} Cupy;

static Cupy cupy;
static int has_cupy;

PyObject *use_cupy(PyObject *module, PyObject *args) {
  Cupy found;
  if (!PyArg_ParseTuple(args, "OOOO", &found.array, &found.empty, &found.current_device,
                        &found.current_stream) ||
      !(found.export_name = PyUnicode_InternFromString("__dlpack__")) ||
      !(found.handle_name = PyUnicode_InternFromString("ptr")) ||
      !(found.no_arguments = PyTuple_New(0)) ||
      !(found.without_ordering = Py_BuildValue("{si}", "stream", -1))) {
    return NULL;
  }
  Py_INCREF(args); /* keeps every argument alive for the rest of the process */
  Py_BEGIN_CRITICAL_SECTION(module);
  if (cupy.array != found.array) cupy = found;
  PUBLISH(has_cupy, 1);
  Py_END_CRITICAL_SECTION();
  Py_RETURN_NONE;
}

int is_cupy_type(PyObject *type) { return PUBLISHED(has_cupy) && type == cupy.array; }

Reading read_cupy(PyObject *array, Operand *out) {
  PyObject *export = PyObject_GetAttr(array, cupy.export_name);
  PyObject *capsule =
      export ? PyObject_Call(export, cupy.no_arguments, cupy.without_ordering) : NULL;
  Py_XDECREF(export);
  if (read_capsule(capsule, out) != kPlain) return kNotPlain;
  for (int32_t i = 0; i < out->view.ndim; ++i) {
    if (out->strides[i] >= kWrappedStride) return kNotPlain;
  }
  /* CuPy's current stream and its allocations are those of its current GPU. */
  if (integer_or(PyObject_CallNoArgs(cupy.current_device), -1) != out->view.device.index) {
    return kNotPlain;
  }
  PyObject *stream = PyObject_CallNoArgs(cupy.current_stream);
  const int64_t handle = integer_or(stream ? PyObject_GetAttr(stream, cupy.handle_name) : NULL, -1);
  Py_XDECREF(stream);
  out->stream = (tw_stream)handle;
  return handle == -1 ? kNotPlain : kPlain;
}

PyObject *empty_cupy(const tw_view *view) {
  return PyObject_CallFunction(cupy.empty, "Ns", tuple_of(view->ndim, view->shape),
                               tw_dtype_name(view->dtype));
}
