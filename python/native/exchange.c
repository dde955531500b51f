/* Sharing memory with other Python objects: the buffer protocol, DLPack's capsules, and the streams
 * on which other libraries use the memory. */
#include <stdlib.h>
#include <string.h>

#include "glue.h"

static tw_dtype by_size(Py_ssize_t size, tw_dtype one, tw_dtype two, tw_dtype four,
                        tw_dtype eight) {
  return size == 1   ? one
         : size == 2 ? two
         : size == 4 ? four
         : size == 8 ? eight
                     : TW_DTYPE_UNKNOWN;
}

tw_dtype float_of_size(Py_ssize_t size) {
  return by_size(size, TW_DTYPE_UNKNOWN, TW_FLOAT16, TW_FLOAT32, TW_FLOAT64);
}

tw_dtype int_of_size(Py_ssize_t size) {
  return by_size(size, TW_INT8, TW_INT16, TW_INT32, TW_INT64);
}

tw_dtype uint_of_size(Py_ssize_t size) {
  return by_size(size, TW_UINT8, TW_UINT16, TW_UINT32, TW_UINT64);
}

static tw_dtype dtype_of_buffer(const Py_buffer *buffer) {
  const char *format = buffer->format ? buffer->format : "B";
  if (*format && strchr("@=<", *format)) ++format;
  if (strcmp(format, "Zf") == 0) return TW_COMPLEX64;
  if (strcmp(format, "Zd") == 0) return TW_COMPLEX128;
  if (strlen(format) != 1) return TW_DTYPE_UNKNOWN;
  if (strchr("efd", *format)) return float_of_size(buffer->itemsize);
  if (strchr("bhilqn", *format)) return int_of_size(buffer->itemsize);
  if (strchr("BHILQN", *format)) return uint_of_size(buffer->itemsize);
  return *format == '?' ? TW_BOOL : TW_DTYPE_UNKNOWN;
}

/* The last reference may go on any thread, and even after the interpreter. */
static void release_buffer(void *buffer) {
  if (Py_IsInitialized()) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyBuffer_Release(buffer);
    PyGILState_Release(state);
  }
  free(buffer);
}

PyObject *wrap_buffer(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *type, *source;
  int dtype = TW_DTYPE_UNKNOWN;
  if (!PyArg_ParseTuple(args, "OO|i", &type, &source, &dtype)) return NULL;
  if (!PyObject_CheckBuffer(source)) Py_RETURN_NONE;
  Py_buffer *buffer = malloc(sizeof *buffer);
  if (!buffer) return PyErr_NoMemory();
  if (PyObject_GetBuffer(source, buffer, PyBUF_RECORDS_RO) < 0) {
    free(buffer);
    PyErr_Clear();
    Py_RETURN_NONE;
  }

  int64_t shape[PyBUF_MAX_NDIM], strides[PyBUF_MAX_NDIM];
  const tw_view view = {.data = buffer->buf,
                        .shape = shape,
                        .strides = buffer->strides ? strides : NULL,
                        .ndim = buffer->ndim,
                        .dtype = dtype != TW_DTYPE_UNKNOWN ? dtype : dtype_of_buffer(buffer),
                        .flags = buffer->readonly ? TW_VIEW_READ_ONLY : 0};
  int fits = view.dtype != TW_DTYPE_UNKNOWN && view.ndim <= PyBUF_MAX_NDIM &&
             (Py_ssize_t)tw_dtype_size(view.dtype) == buffer->itemsize;
  for (int i = 0; fits && i < view.ndim; ++i) {
    shape[i] = buffer->shape[i];
    if (!buffer->strides) continue;
    strides[i] = buffer->strides[i] / buffer->itemsize;
    fits = shape[i] <= 1 || buffer->strides[i] % buffer->itemsize == 0;
  }
  if (!fits) {
    release_buffer(buffer);
    Py_RETURN_NONE;
  }
  tw_tensor *tensor;
  tw_error err;
  if (tw_tensor_wrap(&view, &(tw_owner){release_buffer, buffer}, &tensor, &err) != TW_OK) {
    return raise_error(&err);
  }
  return new_loaded_handle(type, tensor);
}

/* The start of DLPack's struct, and one of its flags. */
struct DLManagedTensorVersioned {
  uint32_t major, minor;
  void *context;
  void (*deleter)(struct DLManagedTensorVersioned *);
  uint64_t flags;
};
enum { kIsCopied = 2 };

static const char kVersioned[] = "dltensor_versioned", kUnversioned[] = "dltensor";

/* Takes the tensor out of a capsule, which DLPack marks by renaming it. */
static tw_status consume(PyObject *capsule, tw_tensor **out, tw_error *err) {
  const int versioned = PyCapsule_IsValid(capsule, kVersioned);
  void *managed = PyCapsule_GetPointer(capsule, versioned ? kVersioned : kUnversioned);
  PyCapsule_SetName(capsule, versioned ? "used_dltensor_versioned" : "used_dltensor");
  return versioned ? tw_tensor_from_dlpack(managed, out, err)
                   : tw_tensor_from_dlpack_unversioned(managed, out, err);
}

static int is_unused(PyObject *capsule) {
  return PyCapsule_IsValid(capsule, kVersioned) || PyCapsule_IsValid(capsule, kUnversioned);
}

PyObject *from_capsule(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *type, *capsule;
  if (!PyArg_ParseTuple(args, "OO", &type, &capsule)) return NULL;
  tw_tensor *tensor = NULL;
  tw_error err;
  Py_BEGIN_CRITICAL_SECTION(capsule);
  if (is_unused(capsule)) {
    consume(capsule, &tensor, &err);
  } else {
    err = (tw_error){TW_ERR_ARGUMENT, 0, "expected an unused DLPack capsule"};
  }
  Py_END_CRITICAL_SECTION();
  return tensor ? new_loaded_handle(type, tensor) : raise_error(&err);
}

/* A capsule that nobody consumed still owns its tensor. It may die while an exception is in flight.
 */
static void destroy_capsule(PyObject *capsule) {
  if (!is_unused(capsule)) return;
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  tw_tensor *tensor;
  if (consume(capsule, &tensor, NULL) == TW_OK) {
    tw_tensor_assume_ordered(tensor); /* no work has used this tensor */
    tw_tensor_release(tensor);
  }
  PyErr_Restore(type, value, traceback);
}

PyObject *to_capsule(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *handle;
  int versioned, is_copy = 0;
  if (!PyArg_ParseTuple(args, "Op|p", &handle, &versioned, &is_copy)) return NULL;
  const tw_tensor *tensor = tensor_of(handle);
  if (!tensor) return NULL;
  struct DLManagedTensorVersioned *current;
  struct DLManagedTensor *old;
  tw_error err;
  PyThreadState *thread = PyEval_SaveThread(); /* this may inflate a storage */
  const tw_status status = versioned ? tw_tensor_to_dlpack(tensor, &current, &err)
                                     : tw_tensor_to_dlpack_unversioned(tensor, &old, &err);
  PyEval_RestoreThread(thread);
  if (status != TW_OK) return raise_error(&err);
  if (versioned && is_copy) current->flags |= kIsCopied;
  return versioned ? PyCapsule_New(current, kVersioned, destroy_capsule)
                   : PyCapsule_New(old, kUnversioned, destroy_capsule);
}

static PyObject *current_streams, *capture_candidates;

/* A consumer may drop a tensor on any thread, without the GIL or with an exception in flight. */
static int32_t find_streams(int32_t device, tw_stream *out, int32_t capacity) {
  if (!Py_IsInitialized()) return -1;
  const PyGILState_STATE state = PyGILState_Ensure();
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyObject *streams = PyObject_CallFunction(capture_candidates, "i", device);
  int32_t count = 0;
  for (; streams && count < capacity && count < PyList_Size(streams); ++count) {
    out[count] = (tw_stream)PyLong_AsVoidPtr(PyList_GetItem(streams, count));
  }
  Py_XDECREF(streams);
  if (PyErr_Occurred()) {
    PyErr_WriteUnraisable(capture_candidates);
    count = -1;
  }
  PyErr_Restore(type, value, traceback);
  PyGILState_Release(state);
  return count;
}

int libraries_use_default_stream(int32_t device) {
  PyObject *streams = PyObject_CallFunction(current_streams, "i", device);
  int result = streams ? 1 : -1;
  for (Py_ssize_t i = 0; result == 1 && i < PyList_Size(streams); ++i) {
    result = PyObject_Not(PyList_GetItem(streams, i));
  }
  Py_XDECREF(streams);
  return result;
}

PyObject *use_streams(PyObject *Py_UNUSED(module), PyObject *args) {
  if (!PyArg_ParseTuple(args, "OO", &current_streams, &capture_candidates)) return NULL;
  Py_INCREF(args); /* keeps both functions alive for the rest of the process */
  tw_cuda_set_stream_finder(find_streams);
  Py_RETURN_NONE;
}
