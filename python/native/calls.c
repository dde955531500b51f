/* Runs any operation: reads its arguments, allocates its result, and calls libtw. */
#include <string.h>

#include "call.h"
#include "operand.h"

/* The GIL is slow to reacquire beside a busy thread. So a call of up to this many multiply-adds,
 * which takes a few microseconds, keeps the GIL. */
static const double kTinyWork = 1 << 18;

/* What a tw._calls.Call tells this file. A binding lives as long as the process. */
typedef struct {
  Function *function;
  char kinds[kMaxArguments + 1]; /* the first letter of each parameter's kind */
  Py_ssize_t count;
  PyObject *tensor_type, *fallback, *provide_kernel, *address_name;
} Binding;

typedef struct {
  const Binding *binding;
  Argument args[kMaxArguments];
  Operand operands[kMaxArguments + 1]; /* the arrays among the arguments, and the output */
  int operand_count;
  int has_torch, has_gpu, has_shared;
  PyObject *kernel;         /* the "text" argument, unless that is None */
  double elements, indices; /* totals over the arrays, from which the work is estimated */
  Call call;
} Frame;

static PyObject *type_of(PyObject *object) { return (PyObject *)Py_TYPE(object); }

static void open_frame(Frame *frame, PyObject *capsule) {
  frame->binding = PyCapsule_GetPointer(capsule, NULL);
  memset(frame->args, 0, sizeof frame->args);
  frame->operand_count = frame->has_torch = frame->has_gpu = frame->has_shared = 0;
  frame->elements = frame->indices = 0;
  frame->kernel = NULL;
  frame->call.out = NULL;
  frame->call.stream = 0;
}

static void close_frame(Frame *frame) {
  for (int i = 0; i < frame->operand_count; ++i) Py_XDECREF(frame->operands[i].keeper);
}

static Operand *add_operand(Frame *frame, const tw_view **view) {
  Operand *operand = &frame->operands[frame->operand_count++];
  operand->stream = 0;
  operand->keeper = NULL;
  *view = &operand->view;
  return operand;
}

/* Copies a list of Python's own integers into a vector. */
static Reading copy_indices(PyObject *list, Operand *out) {
  const Py_ssize_t count = out->shape[0] = PyList_Size(list);
  if (!(out->keeper = PyBytes_FromStringAndSize(NULL, count * sizeof(int64_t)))) return kFailed;
  int64_t *indices = (int64_t *)PyBytes_AsString(out->keeper);
  out->view = (tw_view){.data = indices, .shape = out->shape, .ndim = 1, .dtype = TW_INT64};
  int overflow = 0;
  for (Py_ssize_t i = 0; i < count && !overflow; ++i) {
    PyObject *index = PyList_GetItem(list, i);
    if (!PyLong_CheckExact(index)) return kNotPlain;
    indices[i] = PyLong_AsLongLongAndOverflow(index, &overflow);
  }
  return overflow ? kNotPlain : kPlain;
}

static Reading read_indices(PyObject *list, Operand *out) {
  Reading reading;
  Py_BEGIN_CRITICAL_SECTION(list);
  reading = copy_indices(list, out);
  Py_END_CRITICAL_SECTION();
  return reading;
}

static Reading read_array(Frame *frame, PyObject *object, const tw_view **out) {
  Operand *operand = add_operand(frame, out);
  if (is_numpy_type(type_of(object))) return read_numpy(object, operand);
  Reading reading = kNotPlain;
  if (is_torch_type(type_of(object))) {
    if (!frame->has_torch && torch_is_tracking()) return kNotPlain;
    frame->has_torch = 1;
    reading = read_torch(object, operand);
  } else if (is_handle(object)) {
    reading = read_handle(object, &operand->view) < 0 ? kFailed : kPlain;
    frame->has_shared |= tw_tensor_is_shared(tensor_of(object));
  } else if (is_cupy_type(type_of(object))) {
    reading = read_cupy(object, operand);
  }
  frame->has_gpu |= reading == kPlain && operand->view.device.type != TW_DEVICE_CPU;
  return reading;
}

static Reading read_setting(Frame *frame, char kind, PyObject *object, Argument *out) {
  int may_have_failed;
  if (kind == 'f') {
    may_have_failed = (out->real = PyFloat_AsDouble(object)) == -1;
  } else if (kind == 'i' || kind == 'b') {
    out->integer = kind == 'b' ? PyObject_IsTrue(object) : PyLong_AsLongLong(object);
    may_have_failed = out->integer == -1;
  } else if (kind == 't') {
    frame->kernel = object == Py_None ? NULL : object;
    may_have_failed = frame->kernel && !(out->text = PyUnicode_AsUTF8AndSize(object, NULL));
  } else {
    PyObject *address = PyObject_GetAttr(object, frame->binding->address_name);
    may_have_failed = !address || !(out->layer = PyLong_AsVoidPtr(address));
    Py_XDECREF(address);
  }
  if (!may_have_failed || !PyErr_Occurred()) return kPlain;
  PyErr_Clear();
  return kNotPlain;
}

/* Arguments past `count` stay zero. */
static Reading read_arguments(Frame *frame, PyObject *const *objects, Py_ssize_t count) {
  for (Py_ssize_t i = 0; i < count && i < frame->binding->count; ++i) {
    const char kind = frame->binding->kinds[i];
    Argument *argument = &frame->args[i];
    if (kind != 'a' && kind != 'o' && kind != 'r') {
      if (read_setting(frame, kind, objects[i], argument) != kPlain) return kNotPlain;
      if (kind == 'l') break; /* the rest describes the layer to torch's tracers */
    } else if (kind == 'a' || objects[i] != Py_None) {
      const Reading reading = kind == 'r' && PyList_CheckExact(objects[i])
                                  ? read_indices(objects[i], add_operand(frame, &argument->view))
                                  : read_array(frame, objects[i], &argument->view);
      if (reading != kPlain) return reading;
      *(kind == 'r' ? &frame->indices : &frame->elements) += count_of(argument->view);
    }
  }
  return kPlain;
}

/* Whether all arrays are on one device and one stream, so that no stream has to wait. */
static int is_in_one_place(const Frame *frame) {
  const Operand *first = frame->operands;
  for (const Operand *other = first + 1; other < first + frame->operand_count; ++other) {
    if (other->view.device.type != first->view.device.type ||
        other->view.device.index != first->view.device.index || other->stream != first->stream) {
      return 0;
    }
  }
  return 1;
}

/* Gives a call on a GPU its stream, and has its kernel compiled unless that is built in. */
static Reading prepare_for_gpu(Frame *frame) {
  if (!is_in_one_place(frame)) return kNotPlain;
  if (frame->has_shared) { /* such a tw tensor is also in use on the libraries' streams */
    const Reading agreement = libraries_use_default_stream(frame->operands[0].view.device.index);
    if (agreement != kPlain) return agreement;
  }
  frame->call.stream = frame->operands[0].stream;
  if (!frame->kernel) return kPlain;
  PyObject *none = PyObject_CallFunction(frame->binding->provide_kernel, "Oi", frame->kernel,
                                         frame->operands[0].view.device.index);
  Py_XDECREF(none);
  return none ? kPlain : kFailed;
}

static int call_function(Frame *frame, int releases_gil) {
  PyThreadState *thread = releases_gil ? PyEval_SaveThread() : NULL;
  const tw_status status = frame->binding->function(frame->args, &frame->call);
  if (thread) PyEval_RestoreThread(thread);
  if (status != TW_OK) raise_error(&frame->call.err);
  return status == TW_OK;
}

/* Makes the result of a library's `empty` the call's output. If that function has failed, or a
 * transform of torch has wrapped its result, returns NULL with no exception set. */
static PyObject *take_as_output(Frame *frame, PyObject *result) {
  if (result && read_array(frame, result, &frame->call.out) == kPlain && is_in_one_place(frame)) {
    return result;
  }
  if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
  Py_XDECREF(result);
  return NULL;
}

/* Returns a new result of the type `kind`, and makes it the call's output. On a GPU, torch and CuPy
 * allocate their own results, so that their graphs and record_stream() can track the memory. */
static PyObject *allocate(Frame *frame, PyObject *kind, PyObject *first) {
  if (!call_function(frame, 0)) return NULL;
  const tw_result *result = &frame->call.result;
  const tw_view view = {.shape = result->shape,
                        .ndim = result->ndim,
                        .dtype = result->dtype,
                        .device = frame->args[0].view->device};
  const int is_numpy = is_numpy_type(kind), is_torch = !is_numpy && is_torch_type(kind);
  if (is_torch && (frame->has_gpu || !torch_has_exchange_api())) {
    return take_as_output(frame, empty_torch(first, &view));
  }
  if (frame->has_gpu && is_cupy_type(kind)) return take_as_output(frame, empty_cupy(&view));
  Operand *output = add_operand(frame, &frame->call.out);
  output->view = view;
  if (is_numpy) return new_numpy(&output->view);
  if (is_torch) return new_torch(&output->view);
  tw_tensor *tensor = allocate_tensor(&output->view);
  return tensor ? new_loaded_handle(kind, tensor) : NULL;
}

static double last_size(const tw_view *view) {
  return view->ndim ? (double)view->shape[view->ndim - 1] : 1;
}

/* Takes each element of the output for a sum along the first array's last dimension. */
static int is_tiny(const Frame *frame) {
  const double kCostOfStoring = 8;
  const tw_view *out = frame->call.out;
  const double sums = count_of(out) + frame->indices * last_size(out);
  const double work = sums * (last_size(frame->args[0].view) + kCostOfStoring) + frame->elements;
  return work <= kTinyWork && !frame->has_gpu;
}

/* Computes into `out` if that has been read, and else into a new result of the type `kind`. */
static PyObject *compute(Frame *frame, PyObject *out, PyObject *kind, PyObject *first) {
  if (frame->has_torch && is_torch_type(type_of(out)) && mark_torch_written(out) < 0) return NULL;
  PyObject *result = frame->call.out ? Py_NewRef(out) : allocate(frame, kind, first);
  if (result && !call_function(frame, !is_tiny(frame))) Py_CLEAR(result);
  if (result && frame->has_gpu && issue_gpu_warnings() < 0) Py_CLEAR(result);
  return result;
}

static PyObject *call_fallback(const Binding *binding, PyObject *const *args, Py_ssize_t count) {
  PyObject *tuple = PyTuple_New(count);
  if (!tuple) return NULL;
  for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SetItem(tuple, i, Py_NewRef(args[i]));
  PyObject *result = PyObject_CallObject(binding->fallback, tuple);
  Py_DECREF(tuple);
  return result;
}

static PyObject *refuse_arguments(void) {
  if (!PyErr_Occurred()) PyErr_SetString(PyExc_TypeError, "the arguments don't suit the operation");
  return NULL;
}

/* run(out, *args) */
static PyObject *run(PyObject *capsule, PyObject *const *args, Py_ssize_t count) {
  Frame frame;
  open_frame(&frame, capsule);
  if (count != 1 + frame.binding->count) return refuse_arguments();
  PyObject *out = args[0], *first = args[1], *result = NULL;
  Reading reading = out == Py_None ? kPlain : read_array(&frame, out, &frame.call.out);
  if (reading == kPlain) reading = read_arguments(&frame, args + 1, count - 1);
  if (reading == kPlain && frame.has_gpu) reading = prepare_for_gpu(&frame);
  if (reading == kPlain) {
    PyObject *kind = is_handle(first) ? frame.binding->tensor_type : type_of(first);
    result = compute(&frame, out, kind, first);
  }
  close_frame(&frame);
  return result || PyErr_Occurred() ? result : call_fallback(frame.binding, args, count);
}

/* launch(stream, out or its type, *args) */
static PyObject *launch(PyObject *capsule, PyObject *const *args, Py_ssize_t count) {
  Frame frame;
  open_frame(&frame, capsule);
  if (count != 2 + frame.binding->count) return refuse_arguments();
  frame.call.stream = (tw_stream)PyLong_AsUnsignedLongLongMask(args[0]);
  PyObject *out = args[1];
  const int is_read = (PyType_Check(out) || read_array(&frame, out, &frame.call.out) == kPlain) &&
                      read_arguments(&frame, args + 2, count - 2) == kPlain;
  PyObject *result = is_read ? compute(&frame, out, out, args[2]) : refuse_arguments();
  close_frame(&frame);
  return result;
}

/* describe(*args) */
static PyObject *describe(PyObject *capsule, PyObject *const *args, Py_ssize_t count) {
  Frame frame;
  open_frame(&frame, capsule);
  const int is_done = read_arguments(&frame, args, count) == kPlain && call_function(&frame, 0);
  close_frame(&frame);
  if (!is_done) return refuse_arguments();
  const tw_result *result = &frame.call.result;
  return Py_BuildValue("iN", result->dtype, tuple_of(result->ndim, result->shape));
}

PyObject *bind_operation(PyObject *Py_UNUSED(module), PyObject *args) {
  static PyMethodDef methods[] = {
      {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
      {"launch", (PyCFunction)(void (*)(void))launch, METH_FASTCALL, NULL},
      {"describe", (PyCFunction)(void (*)(void))describe, METH_FASTCALL, NULL},
  };
  const char *name, *kinds;
  PyObject *tensor_type, *fallback, *provide_kernel;
  if (!PyArg_ParseTuple(args, "ssOOO", &name, &kinds, &tensor_type, &fallback, &provide_kernel)) {
    return NULL;
  }
  const Operation *operation = kOperations;
  while (operation->name && strcmp(operation->name, name) != 0) ++operation;
  if (!operation->name || kinds[0] != 'a' || strlen(kinds) > kMaxArguments) {
    return PyErr_Format(PyExc_ValueError, "no operation '%s' takes the kinds '%s'", name, kinds);
  }
  Binding *binding = PyMem_Malloc(sizeof *binding);
  if (!binding) return PyErr_NoMemory();
  *binding = (Binding){.function = operation->function,
                       .count = (Py_ssize_t)strlen(kinds),
                       .tensor_type = Py_NewRef(tensor_type),
                       .fallback = Py_NewRef(fallback),
                       .provide_kernel = Py_NewRef(provide_kernel),
                       .address_name = PyUnicode_InternFromString("address")};
  strcpy(binding->kinds, kinds);
  PyObject *capsule = binding->address_name ? PyCapsule_New(binding, NULL, NULL) : NULL;
  if (!capsule) return NULL;
  PyObject *functions =
      Py_BuildValue("NNN", PyCFunction_New(&methods[0], capsule),
                    PyCFunction_New(&methods[1], capsule), PyCFunction_New(&methods[2], capsule));
  Py_DECREF(capsule);
  return functions;
}
