/* tw._glue does the work that needs the GIL and Python's objects, which cffi can't do: it owns
 * tensor handles, reads the buffer protocol, makes DLPack capsules, lists a checkpoint in bulk,
 * translates nested values, and runs operations and models. _glue.pyi documents each function. */
#ifndef TWPY_GLUE_H
#define TWPY_GLUE_H

#include <Python.h>

#include "tw.h"

/* Free-threaded Python runs these files on many threads at once. A critical section then guards an
 * object as the GIL would. A static variable is written once, and then published by an atomic
 * store, so that its readers take no lock. */
#ifndef Py_BEGIN_CRITICAL_SECTION
#define Py_BEGIN_CRITICAL_SECTION(object) \
  {                                       \
    (void)(object);
#define Py_END_CRITICAL_SECTION() }
#endif
#define PUBLISH(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)
#define PUBLISHED(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)

/* A new instance of `type`, a subclass of Handle. It takes over `tensor`, even on failure. */
PyObject *new_handle(PyObject *type, tw_tensor *tensor);

/* As new_handle(), for a tensor that is already in memory and so needs no decoding. */
PyObject *new_loaded_handle(PyObject *type, tw_tensor *tensor);

int is_handle(PyObject *object);

/* Stores a Handle's view with its data. Returns 0, or -1 with an exception set. */
int read_handle(PyObject *handle, tw_view *out);

/* The tensor of a Handle, borrowed, or NULL with an exception set. */
tw_tensor *tensor_of(PyObject *handle);

/* A new tensor with the dtype, shape and device of `view`, whose `data` it sets, or NULL with an
 * exception set. On a GPU, the tensor belongs to the default stream. */
tw_tensor *allocate_tensor(tw_view *view);

PyObject *tuple_of(int32_t count, const int64_t *values);

/* The dtype of a kind that has this many bytes, or TW_DTYPE_UNKNOWN. */
tw_dtype float_of_size(Py_ssize_t size);
tw_dtype int_of_size(Py_ssize_t size);
tw_dtype uint_of_size(Py_ssize_t size);

/* Whether torch and CuPy now queue their work on a GPU's default stream. Returns 0, 1, or -1 with
 * an exception set. */
int libraries_use_default_stream(int32_t device);

/* Raises the tw.Error for `err`, and returns NULL. */
PyObject *raise_error(const tw_error *err);

/* Issues each tw_cuda_warning() once. Returns -1 if a filter has made one an exception. */
int issue_gpu_warnings(void);

PyObject *wrap_buffer(PyObject *module, PyObject *args);
PyObject *from_capsule(PyObject *module, PyObject *args);
PyObject *to_capsule(PyObject *module, PyObject *args);
PyObject *build_value(PyObject *module, PyObject *args);
PyObject *scalars(PyObject *module, PyObject *args);
PyObject *lay_out_value(PyObject *module, PyObject *args);
PyObject *use_streams(PyObject *module, PyObject *args);
PyObject *use_numpy(PyObject *module, PyObject *args);
PyObject *use_torch(PyObject *module, PyObject *args);
PyObject *use_cupy(PyObject *module, PyObject *args);
PyObject *bind_operation(PyObject *module, PyObject *args);
PyObject *run_model(PyObject *module, PyObject *const *args, Py_ssize_t count);

#endif
