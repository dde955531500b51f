/* NumPy's arrays as operands and results. */
#include "operand.h"
/* Python.h, which operand.h includes, must come first. */
#include <numpy/arrayobject.h>
#include <stdio.h>

/* Below this size, aligning a result costs more than the kernels gain. */
static const double kBytesWorthAligning = 32 << 10;

/* NumPy's dtype for each tw_dtype that has been met. The references are never released. */
static struct {
  PyArray_Descr *descr;
  tw_dtype dtype;
} known[64];
static size_t known_count;
static PyObject *writers_lock; /* the module; NULL until NumPy's API is imported */

static tw_dtype dtype_of(const PyArray_Descr *descr) {
  for (size_t i = 0, count = PUBLISHED(known_count); i < count; ++i) {
    if (known[i].descr->typeobj == descr->typeobj) return known[i].dtype;
  }
  return TW_DTYPE_UNKNOWN;
}

static void remember(PyArray_Descr *descr, tw_dtype dtype) {
  Py_BEGIN_CRITICAL_SECTION(writers_lock);
  if (known_count < sizeof known / sizeof *known && dtype_of(descr) == TW_DTYPE_UNKNOWN) {
    known[known_count].descr = (PyArray_Descr *)Py_NewRef((PyObject *)descr);
    known[known_count].dtype = dtype;
    PUBLISH(known_count, known_count + 1);
  }
  Py_END_CRITICAL_SECTION();
}

/* Returns a new reference, or NULL with an exception set. NumPy's names for dtypes are libtw's. */
static PyArray_Descr *descr_of(tw_dtype dtype) {
  for (size_t i = 0, count = PUBLISHED(known_count); i < count; ++i) {
    if (known[i].dtype == dtype) return (PyArray_Descr *)Py_NewRef((PyObject *)known[i].descr);
  }
  PyArray_Descr *descr = NULL;
  PyObject *name = PyUnicode_FromString(tw_dtype_name(dtype));
  if (name && PyArray_DescrConverter(name, &descr)) remember(descr, dtype);
  Py_XDECREF(name);
  return descr;
}

PyObject *use_numpy(PyObject *module, PyObject *args) {
  PyObject *descr;
  int dtype, is_usable;
  if (!PyArg_ParseTuple(args, "Oi", &descr, &dtype)) return NULL;
  Py_BEGIN_CRITICAL_SECTION(module);
  if (!writers_lock && _import_array() == 0 && prepare_aligning() == 0) writers_lock = module;
  is_usable = writers_lock != NULL;
  Py_END_CRITICAL_SECTION();
  if (!is_usable) { /* a release with another ABI */
    PyErr_Clear();
    Py_RETURN_FALSE;
  }
  remember((PyArray_Descr *)descr, dtype);
  Py_RETURN_TRUE;
}

int is_numpy_type(PyObject *type) {
  return PUBLISHED(known_count) && type == (PyObject *)&PyArray_Type;
}

Reading read_numpy(PyObject *object, Operand *out) {
  PyArrayObject *array = (PyArrayObject *)object;
  const tw_dtype dtype = dtype_of(PyArray_DESCR(array));
  const int ndim = PyArray_NDIM(array);
  if (dtype == TW_DTYPE_UNKNOWN || PyArray_ISBYTESWAPPED(array) || ndim > kPlainDims) {
    return kNotPlain;
  }
  /* The sign bit marks a result of broadcast_arrays(), which NumPy exports as read-only. */
  const int is_writable = PyArray_ISWRITEABLE(array) && PyArray_FLAGS(array) >= 0;
  out->view = (tw_view){.data = PyArray_DATA(array),
                        .shape = out->shape,
                        .ndim = ndim,
                        .dtype = dtype,
                        .flags = is_writable ? 0 : TW_VIEW_READ_ONLY};
  for (int i = 0; i < ndim; ++i) out->shape[i] = PyArray_DIM(array, i);
  if (PyArray_IS_C_CONTIGUOUS(array)) return kPlain;

  const int64_t itemsize = (int64_t)tw_dtype_size(dtype);
  for (int i = 0; i < ndim; ++i) {
    if (PyArray_STRIDE(array, i) % itemsize != 0) return kNotPlain;
    out->strides[i] = PyArray_STRIDE(array, i) / itemsize;
  }
  out->view.strides = out->strides;
  return kPlain;
}

/* NumPy raises ValueError for a size that overflows. */
static PyObject *report_lack_of_memory(const tw_view *view) {
  if (!PyErr_ExceptionMatches(PyExc_MemoryError) && !PyErr_ExceptionMatches(PyExc_ValueError)) {
    return NULL;
  }
  PyErr_Clear();
  PyObject *shape = tuple_of(view->ndim, view->shape);
  PyObject *text = shape ? PyObject_Repr(shape) : NULL;
  const char *sizes = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
  if (sizes) {
    tw_error err = {.status = TW_ERR_MEMORY};
    snprintf(err.message, sizeof err.message, "out of memory for a result of %s %s",
             tw_dtype_name(view->dtype), sizes);
    raise_error(&err);
  }
  Py_XDECREF(text);
  Py_XDECREF(shape);
  return NULL;
}

PyObject *new_numpy(tw_view *view) {
  PyObject *previous = NULL;
  const double bytes = count_of(view) * (double)tw_dtype_size(view->dtype);
  if (bytes >= kBytesWorthAligning && !(previous = start_aligning())) return NULL;
  PyArray_Descr *descr = descr_of(view->dtype);
  PyObject *array = descr ? PyArray_NewFromDescr(&PyArray_Type, descr, view->ndim, view->shape,
                                                 NULL, NULL, 0, NULL)
                          : NULL;
  if (previous) stop_aligning(previous);
  if (!array) return report_lack_of_memory(view);
  view->data = PyArray_DATA((PyArrayObject *)array);
  return array;
}
