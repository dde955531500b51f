/* tw._glue does what cffi can't, since it needs the GIL and Python's objects: it owns tensor
 * handles, reads the buffer protocol, makes DLPack capsules, and lists a checkpoint in bulk.
 * _glue.pyi documents each function. */
#ifndef TWPY_GLUE_H
#define TWPY_GLUE_H

#include <Python.h>

#include "tw.h"

/* A new instance of `type`, a subclass of Handle. It takes over `tensor`, even on failure. */
PyObject *new_handle(PyObject *type, tw_tensor *tensor);

/* The tensor of a Handle, borrowed, or NULL with an exception set. */
tw_tensor *tensor_of(PyObject *handle);

/* Raises the tw.Error for `err`, and returns NULL. */
PyObject *raise_error(const tw_error *err);

PyObject *wrap_buffer(PyObject *module, PyObject *args);
PyObject *from_capsule(PyObject *module, PyObject *args);
PyObject *to_capsule(PyObject *module, PyObject *args);

#endif
