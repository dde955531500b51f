/* The module, the Handle type, and the listing of a checkpoint. */
#include "glue.h"

typedef struct {
  PyObject_HEAD
  tw_tensor *tensor;
  void *data; /* NULL until it is known */
} Handle;

static PyObject *handle_type;

PyObject *raise_error(const tw_error *err) {
  PyObject *module = PyImport_ImportModule("tw._statuses");
  if (!module) return NULL;
  PyObject *error =
      PyObject_CallMethod(module, "from_status", "iiy", err->status, err->os_error, err->message);
  Py_DECREF(module);
  if (!error) return NULL;
  PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_DECREF(error);
  return NULL;
}

int issue_gpu_warnings(void) {
  static size_t issued;
  size_t next;
  for (const char *text; (text = tw_cuda_warning(next = PUBLISHED(issued)));) {
    if (!__sync_bool_compare_and_swap(&issued, next, next + 1)) continue;
    PyObject *module = PyImport_ImportModule("tw._errors");
    PyObject *result = module ? PyObject_CallMethod(module, "warn", "s", text) : NULL;
    Py_XDECREF(module);
    if (!result) return -1;
    Py_DECREF(result);
  }
  return 0;
}

static PyObject *warn_of_kernels(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
  return issue_gpu_warnings() < 0 ? NULL : Py_NewRef(Py_None);
}

PyObject *new_handle(PyObject *type, tw_tensor *tensor) {
  PyObject *handle = NULL;
  if (PyType_Check(type) && PyType_IsSubtype((PyTypeObject *)type, (PyTypeObject *)handle_type)) {
    handle = PyType_GenericAlloc((PyTypeObject *)type, 0);
  } else {
    PyErr_SetString(PyExc_TypeError, "expected a subclass of Handle");
  }
  if (handle) {
    ((Handle *)handle)->tensor = tensor;
  } else {
    tw_tensor_release(tensor);
  }
  return handle;
}

PyObject *new_loaded_handle(PyObject *type, tw_tensor *tensor) {
  PyObject *handle = new_handle(type, tensor);
  tw_view view;
  if (handle && tw_tensor_data(tensor, &view, NULL) == TW_OK) ((Handle *)handle)->data = view.data;
  return handle;
}

int is_handle(PyObject *object) { return PyObject_TypeCheck(object, (PyTypeObject *)handle_type); }

int read_handle(PyObject *object, tw_view *out) {
  Handle *handle = (Handle *)object;
  void *const data = PUBLISHED(handle->data);
  if (data) {
    *out = tw_tensor_describe(handle->tensor);
    out->data = data;
    return 0;
  }
  tw_error err;
  PyThreadState *thread = PyEval_SaveThread(); /* this may inflate a storage */
  const tw_status status = tw_tensor_data(handle->tensor, out, &err);
  PyEval_RestoreThread(thread);
  if (status != TW_OK) {
    raise_error(&err);
    return -1;
  }
  PUBLISH(handle->data, out->data);
  return 0;
}

tw_tensor *tensor_of(PyObject *handle) {
  if (is_handle(handle) && ((Handle *)handle)->tensor) return ((Handle *)handle)->tensor;
  PyErr_SetString(PyExc_TypeError, "expected a tensor");
  return NULL;
}

tw_tensor *allocate_tensor(tw_view *view) {
  tw_tensor *tensor = NULL;
  tw_view made;
  tw_error err;
  /* The driver may wait for the GPU, and so for a callback that needs the GIL. */
  PyThreadState *thread = view->device.type == TW_DEVICE_CPU ? NULL : PyEval_SaveThread();
  const tw_status status =
      tw_tensor_empty_on(view->device, view->dtype, view->ndim, view->shape, 0, &tensor, &err);
  if (thread) PyEval_RestoreThread(thread);
  if (status != TW_OK || tw_tensor_data(tensor, &made, &err) != TW_OK) {
    tw_tensor_release(tensor);
    raise_error(&err);
    return NULL;
  }
  view->data = made.data;
  return tensor;
}

static void handle_dealloc(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  tw_tensor *tensor = ((Handle *)self)->tensor;
  /* Releasing shared memory may wait for the GPU, and so for a thread that needs the GIL. */
  PyThreadState *thread = tw_tensor_is_shared(tensor) ? PyEval_SaveThread() : NULL;
  tw_tensor_release(tensor);
  if (thread) PyEval_RestoreThread(thread);
  ((freefunc)(uintptr_t)PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF((PyObject *)type);
}

static tw_view view_of(PyObject *self) { return tw_tensor_describe(((Handle *)self)->tensor); }

PyObject *tuple_of(int32_t count, const int64_t *values) {
  PyObject *tuple = PyTuple_New(count);
  for (int32_t i = 0; tuple && i < count; ++i) {
    PyObject *value = PyLong_FromLongLong(values[i]);
    if (!value || PyTuple_SetItem(tuple, i, value) < 0) Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *get_address(PyObject *self, void *Py_UNUSED(closure)) {
  return PyLong_FromVoidPtr(((Handle *)self)->tensor);
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
  const tw_view view = view_of(self);
  return tuple_of(view.ndim, view.shape);
}

static PyObject *get_strides(PyObject *self, void *Py_UNUSED(closure)) {
  const tw_view view = view_of(self);
  return tuple_of(view.ndim, view.strides);
}

static PyObject *get_dtype_code(PyObject *self, void *Py_UNUSED(closure)) {
  return PyLong_FromLong(view_of(self).dtype);
}

static PyObject *get_device(PyObject *self, void *Py_UNUSED(closure)) {
  const tw_device device = view_of(self).device;
  return Py_BuildValue("ii", device.type, device.index);
}

static PyObject *get_read_only(PyObject *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong((view_of(self).flags & TW_VIEW_READ_ONLY) != 0);
}

static PyObject *get_is_shared(PyObject *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(tw_tensor_is_shared(((Handle *)self)->tensor));
}

static PyObject *as_builtin(PyObject *Py_UNUSED(module), PyObject *function) {
  static PyMethodDef call = {"call", PyObject_CallObject, METH_VARARGS, NULL};
  return PyCFunction_New(&call, function);
}

static PyObject *adopt(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *type;
  unsigned long long address;
  if (!PyArg_ParseTuple(args, "OK", &type, &address)) return NULL;
  return new_handle(type, (tw_tensor *)(uintptr_t)address);
}

static PyObject *read_bytes(PyObject *Py_UNUSED(module), PyObject *handle) {
  const tw_tensor *tensor = tensor_of(handle);
  if (!tensor) return NULL;
  const tw_view source = tw_tensor_describe(tensor);
  Py_ssize_t size = (Py_ssize_t)tw_dtype_size(source.dtype);
  for (int32_t i = 0; i < source.ndim; ++i) size *= source.shape[i];
  PyObject *bytes = PyBytes_FromStringAndSize(NULL, size);
  if (!bytes) return NULL;

  const tw_view destination = {.data = PyBytes_AsString(bytes),
                               .shape = source.shape,
                               .ndim = source.ndim,
                               .dtype = source.dtype};
  tw_error err;
  PyThreadState *thread = PyEval_SaveThread();
  const tw_status status = tw_tensor_read(tensor, &destination, &err);
  PyEval_RestoreThread(thread);
  if (status == TW_OK) return bytes;
  Py_DECREF(bytes);
  return raise_error(&err);
}

static PyObject *name_at(const tw_checkpoint *checkpoint, size_t index, PyObject *Py_UNUSED(type)) {
  const tw_str name = tw_checkpoint_name(checkpoint, index);
  return PyUnicode_DecodeUTF8(name.data, (Py_ssize_t)name.size, "surrogatepass");
}

static PyObject *tensor_at(const tw_checkpoint *checkpoint, size_t index, PyObject *type) {
  tw_tensor *tensor;
  tw_error err;
  if (tw_checkpoint_tensor(checkpoint, index, &tensor, &err) != TW_OK) return raise_error(&err);
  PyObject *handle = new_handle(type, tensor);
  /* A tw.Tensor refers to no object, and so is in no cycle. If the collector tracked a long list of
   * them, it would soon go through every object of the process. */
  if (handle && PyObject_GC_IsTracked(handle)) PyObject_GC_UnTrack(handle);
  return handle;
}

static PyObject *list_of(PyObject *args,
                         PyObject *(*item_at)(const tw_checkpoint *, size_t, PyObject *)) {
  unsigned long long address;
  PyObject *type = Py_None;
  if (!PyArg_ParseTuple(args, "K|O", &address, &type)) return NULL;
  const tw_checkpoint *checkpoint = (const tw_checkpoint *)(uintptr_t)address;
  const size_t count = tw_checkpoint_count(checkpoint);
  PyObject *list = PyList_New((Py_ssize_t)count);
  for (size_t i = 0; list && i < count; ++i) {
    PyObject *item = item_at(checkpoint, i, type);
    if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0) Py_CLEAR(list);
  }
  return list;
}

static PyObject *names(PyObject *Py_UNUSED(module), PyObject *args) {
  return list_of(args, name_at);
}

static PyObject *tensors(PyObject *Py_UNUSED(module), PyObject *args) {
  return list_of(args, tensor_at);
}

static PyGetSetDef handle_fields[] = {
    {.name = "shape", .get = get_shape, .doc = "The size of each dimension."},
    {.name = "strides", .get = get_strides, .doc = "The step along each dimension, in elements."},
    {.name = "_address", .get = get_address},
    {.name = "_dtype_code", .get = get_dtype_code},
    {.name = "_device", .get = get_device},
    {.name = "_read_only", .get = get_read_only},
    {.name = "_is_shared", .get = get_is_shared},
    {0},
};

/* Python's slots hold functions as `void *`, which ISO C allows only by way of an integer. */
static PyType_Slot handle_slots[] = {
    {Py_tp_dealloc, (void *)(uintptr_t)handle_dealloc},
    {Py_tp_getset, handle_fields},
    {0},
};

static PyType_Spec handle_spec = {.name = "tw._glue.Handle",
                                  .basicsize = sizeof(Handle),
                                  .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                                  .slots = handle_slots};

static PyMethodDef functions[] = {
    {"adopt", adopt, METH_VARARGS, NULL},
    {"read_bytes", read_bytes, METH_O, NULL},
    {"as_builtin", as_builtin, METH_O, NULL},
    {"names", names, METH_VARARGS, NULL},
    {"tensors", tensors, METH_VARARGS, NULL},
    {"build_value", build_value, METH_VARARGS, NULL},
    {"scalars", scalars, METH_VARARGS, NULL},
    {"lay_out_value", lay_out_value, METH_VARARGS, NULL},
    {"wrap_buffer", wrap_buffer, METH_VARARGS, NULL},
    {"from_capsule", from_capsule, METH_VARARGS, NULL},
    {"to_capsule", to_capsule, METH_VARARGS, NULL},
    {"use_streams", use_streams, METH_VARARGS, NULL},
    {"use_numpy", use_numpy, METH_VARARGS, NULL},
    {"use_torch", use_torch, METH_VARARGS, NULL},
    {"use_cupy", use_cupy, METH_VARARGS, NULL},
    {"warn_of_kernels", warn_of_kernels, METH_NOARGS, NULL},
    {"bind_operation", bind_operation, METH_VARARGS, NULL},
    {"run_model", (PyCFunction)(void (*)(void))run_model, METH_FASTCALL, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tw._glue", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__glue(void) {
  PyObject *module = PyModule_Create(&definition);
  if (!module) return NULL;
#ifdef Py_GIL_DISABLED
  PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  handle_type = PyType_FromSpec(&handle_spec);
  if (!handle_type || PyModule_AddObjectRef(module, "Handle", handle_type) < 0) Py_CLEAR(module);
  return module;
}
