/* Aligns NumPy's arrays on cache lines, which the kernels store whole.
 *
 * A slice of a larger array would be aligned too, but would not own its data, and so could not be
 * resized. So this file is a memory handler (NEP 49). It pads the blocks of NumPy's default
 * handler, and so keeps that handler's use of huge pages. */
#include "operand.h"
#define NO_IMPORT_ARRAY
#include <numpy/arrayobject.h>
#include <string.h>

/* The header lies just before the data. */
typedef struct {
  void *start;
  size_t size;
} Header;

enum { kCacheLine = 64, kPadding = kCacheLine + sizeof(Header) };

static void *allocate(void *context, size_t size) {
  const PyDataMemAllocator *inner = context;
  char *start = size > SIZE_MAX - kPadding ? NULL : inner->malloc(inner->ctx, size + kPadding);
  if (!start) return NULL;
  void *data = start + kPadding - (uintptr_t)(start + kPadding) % kCacheLine;
  ((Header *)data)[-1] = (Header){start, size};
  return data;
}

static void *allocate_zeros(void *context, size_t count, size_t size) {
  void *data = size && count > SIZE_MAX / size ? NULL : allocate(context, count * size);
  return data ? memset(data, 0, count * size) : NULL;
}

static void release(void *context, void *data, size_t Py_UNUSED(size)) {
  if (!data) return;
  const PyDataMemAllocator *inner = context;
  const Header header = ((Header *)data)[-1];
  inner->free(inner->ctx, header.start, header.size + kPadding);
}

static void *reallocate(void *context, void *old, size_t size) {
  void *data = allocate(context, size);
  if (data && old) {
    const size_t old_size = ((Header *)old)[-1].size;
    memcpy(data, old, size < old_size ? size : old_size);
    release(context, old, old_size);
  }
  return data;
}

static const char kCapsuleName[] = "mem_handler";
static PyDataMem_Handler handler = {
    "tw_aligned", 1, {NULL, allocate, allocate_zeros, reallocate, release}};
static PyObject *handler_capsule;

int prepare_aligning(void) {
  if (handler_capsule) return 0;
  PyDataMem_Handler *standard = PyCapsule_GetPointer(PyDataMem_DefaultHandler, kCapsuleName);
  if (!standard) return -1;
  handler.allocator.ctx = &standard->allocator;
  return (handler_capsule = PyCapsule_New(&handler, kCapsuleName, NULL)) ? 0 : -1;
}

PyObject *start_aligning(void) {
  PyObject *previous = PyDataMem_SetHandler(handler_capsule);
  /* A handler that the program chose stays in force. */
  if (previous && previous != PyDataMem_DefaultHandler) Py_XDECREF(PyDataMem_SetHandler(previous));
  return previous;
}

void stop_aligning(PyObject *previous) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  Py_XDECREF(PyDataMem_SetHandler(previous));
  PyErr_Restore(type, value, traceback);
  Py_DECREF(previous);
}
