/* Builds Python's values from the steps of a walk, and from a checkpoint's metadata. */
#include "glue.h"

/* Owned references, in an array that grows. */
typedef struct {
  PyObject **items;
  size_t size, capacity;
} References;

/* Takes over `object`, even on failure. NULL is a failure whose exception is set. */
static inline int push(References *array, PyObject *object) {
  if (!object) return -1;
  if (array->size == array->capacity) {
    const size_t capacity = array->capacity ? 2 * array->capacity : 1024;
    PyObject **items = PyMem_Realloc(array->items, capacity * sizeof *items);
    if (!items) {
      Py_DECREF(object);
      PyErr_NoMemory();
      return -1;
    }
    array->items = items;
    array->capacity = capacity;
  }
  array->items[array->size++] = object;
  return 0;
}

static inline void drop(References *array, size_t count) {
  while (count-- > 0) Py_DECREF(array->items[--array->size]);
}

static void release(References *array) {
  drop(array, array->size);
  PyMem_Free(array->items);
}

/* The slots of a tw.Record. A tw.Global has the first. */
enum { NAME, ARGS, KWARGS, STATE, ITEMS, SLOT_COUNT };
static const char *const slot_names[SLOT_COUNT] = {"name", "args", "kwargs", "state", "items"};

typedef struct {
  References stack, kept;
  PyObject *slots[SLOT_COUNT];
  /* The arguments of build(). */
  PyObject *hooks, *makers, *tensor_type, *global_type, *record_type;
} Builder;

static inline PyObject *string_of(tw_str text) {
  return PyUnicode_DecodeUTF8(text.data, (Py_ssize_t)text.size, "surrogatepass");
}

static inline PyObject *scalar_of(int32_t kind, int64_t integer, double real, tw_str text) {
  switch (kind) {
    case TW_VALUE_BOOL: return PyBool_FromLong(integer != 0);
    case TW_VALUE_INT: return PyLong_FromLongLong(integer);
    case TW_VALUE_FLOAT: return PyFloat_FromDouble(real);
    case TW_VALUE_STRING: return string_of(text);
    case TW_VALUE_BIG_INT:
      return PyObject_CallFunction((PyObject *)&PyLong_Type, "N", string_of(text));
    default: return Py_NewRef(Py_None);
  }
}

/* Moves the top of the stack into a new tuple. */
static PyObject *pop_tuple(Builder *builder, size_t count) {
  PyObject *tuple = PyTuple_New((Py_ssize_t)count);
  while (tuple && count-- > 0) {
    PyTuple_SetItem(tuple, (Py_ssize_t)count, builder->stack.items[--builder->stack.size]);
  }
  return tuple;
}

static PyObject *new_record(Builder *builder, PyObject *name, PyObject *args) {
  PyObject *kwargs = PyDict_New();
  PyObject *record = kwargs ? PyType_GenericAlloc((PyTypeObject *)builder->record_type, 0) : NULL;
  PyObject *const values[SLOT_COUNT] = {name, args, kwargs, Py_None, Py_None};
  for (int slot = 0; record && slot < SLOT_COUNT; ++slot) {
    if (PyObject_SetAttr(record, builder->slots[slot], values[slot]) < 0) Py_CLEAR(record);
  }
  Py_XDECREF(kwargs);
  return record;
}

static PyObject *object_of(Builder *builder, PyObject *callable, PyObject *args) {
  if (!Py_IS_TYPE(callable, (PyTypeObject *)builder->global_type)) {
    return PyObject_CallMethod(builder->hooks, "indirect_call", "OO", callable, args);
  }
  PyObject *name = PyObject_GetAttr(callable, builder->slots[NAME]);
  if (!name) return NULL;
  PyObject *maker = PyDict_GetItemWithError(builder->makers, name);
  PyObject *object = maker ? PyObject_CallFunctionObjArgs(maker, args, NULL) : NULL;
  if (object == Py_None) Py_CLEAR(object);
  if (!object && !PyErr_Occurred()) object = new_record(builder, name, args);
  Py_DECREF(name);
  return object;
}

static PyObject *tensor_from(Builder *builder, const tw_value *value) {
  PyObject *items = pop_tuple(builder, value->count);
  if (!items) return NULL;
  PyObject *source = value->tensor
                         ? new_handle(builder->tensor_type, tw_tensor_retain(value->tensor))
                         : string_of(value->text);
  return PyObject_CallMethod(builder->hooks, "tensor", "NNL", source, items,
                             (long long)value->integer);
}

static inline PyObject *make(Builder *builder, const tw_value *value) {
  const tw_str text = value->text;
  switch (value->kind) {
    case TW_VALUE_BYTES: return PyBytes_FromStringAndSize(text.data, (Py_ssize_t)text.size);
    case TW_VALUE_BYTE_ARRAY:
      return PyByteArray_FromStringAndSize(text.data, (Py_ssize_t)text.size);
    case TW_VALUE_TUPLE: return pop_tuple(builder, value->count);
    case TW_VALUE_DICT: return PyDict_New();
    case TW_VALUE_SET: return PySet_New(NULL);
    case TW_VALUE_LIST:
    case TW_VALUE_FROZEN_SET: {
      const int is_list = value->kind == TW_VALUE_LIST;
      if (is_list && value->count == 0) return PyList_New(0);
      PyObject *items = pop_tuple(builder, value->count);
      if (!items) return NULL;
      PyObject *container = is_list ? PySequence_List(items) : PyFrozenSet_New(items);
      Py_DECREF(items);
      return container;
    }
    case TW_VALUE_TENSOR: return tensor_from(builder, value);
    case TW_VALUE_GLOBAL: return PyObject_CallMethod(builder->hooks, "named", "N", string_of(text));
    case TW_VALUE_OBJECT: {
      PyObject **top = builder->stack.items + builder->stack.size;
      PyObject *object = object_of(builder, top[-2], top[-1]);
      drop(&builder->stack, 2);
      return object;
    }
    default: return scalar_of(value->kind, value->integer, value->real, text);
  }
}

/* Adds the top of the stack to a list, a set or any kind of dict. */
static int add_items(Builder *builder, PyObject *container, size_t count) {
  PyObject **items = builder->stack.items + builder->stack.size - count;
  int status = 0;
  if (PyList_CheckExact(container)) {
    for (size_t i = 0; status == 0 && i < count; ++i) status = PyList_Append(container, items[i]);
  } else if (PyDict_Check(container)) {
    for (size_t i = 0; status == 0 && i < count; i += 2) {
      status = PyObject_SetItem(container, items[i], items[i + 1]);
    }
  } else {
    for (size_t i = 0; status == 0 && i < count; ++i) status = PySet_Add(container, items[i]);
  }
  drop(&builder->stack, count);
  return status;
}

static int fill_record(Builder *builder, PyObject *record, int32_t part, size_t count) {
  if (part == TW_OBJECT_KWARGS || part == TW_OBJECT_STATE) {
    PyObject *slot = builder->slots[part == TW_OBJECT_KWARGS ? KWARGS : STATE];
    const int status =
        PyObject_SetAttr(record, slot, builder->stack.items[builder->stack.size - 1]);
    drop(&builder->stack, 1);
    return status;
  }
  const int has_keys = part == TW_OBJECT_ASSIGNED;
  PyObject *items = PyObject_GetAttr(record, builder->slots[ITEMS]);
  if (items && !(has_keys ? PyDict_Check(items) : PyList_Check(items))) {
    Py_DECREF(items);
    items = has_keys ? PyDict_New() : PyList_New(0);
    if (items && PyObject_SetAttr(record, builder->slots[ITEMS], items) < 0) Py_CLEAR(items);
  }
  const int status = items ? add_items(builder, items, count) : -1;
  Py_XDECREF(items);
  return status;
}

static int fill(Builder *builder, PyObject *target, int32_t part, size_t count) {
  if (part == 0 || (part == TW_OBJECT_ASSIGNED && PyDict_Check(target))) {
    return add_items(builder, target, count);
  }
  if (Py_IS_TYPE(target, (PyTypeObject *)builder->record_type)) {
    return fill_record(builder, target, part, count);
  }
  PyObject *result = PyObject_CallMethod(builder->hooks, "fill", "OiN", target, (int)part,
                                         pop_tuple(builder, count));
  Py_XDECREF(result);
  return result ? 0 : -1;
}

static inline int take_step(Builder *builder, const tw_step *step) {
  if (step->action == TW_STEP_MAKE) {
    PyObject *made = make(builder, &step->value);
    if (push(&builder->stack, made) < 0) return -1;
    return step->id ? push(&builder->kept, Py_NewRef(made)) : 0;
  }
  PyObject *known = builder->kept.items[step->id - 1];
  if (step->action == TW_STEP_RECALL) return push(&builder->stack, Py_NewRef(known));
  return fill(builder, known, step->part, step->value.count);
}

static PyObject *take_steps(Builder *builder, tw_walk *walk) {
  for (;;) {
    const tw_step *steps;
    size_t count;
    tw_error err;
    if (tw_walk_next(walk, &steps, &count, &err) != TW_OK) return raise_error(&err);
    if (count == 0) return Py_NewRef(builder->stack.items[0]);
    for (size_t i = 0; i < count; ++i) {
      if (take_step(builder, &steps[i]) < 0) return NULL;
    }
    if (PyErr_CheckSignals() < 0) return NULL;
  }
}

PyObject *build_value(PyObject *Py_UNUSED(module), PyObject *args) {
  Builder builder = {0};
  unsigned long long walk;
  if (!PyArg_ParseTuple(args, "KOO!OO!O!", &walk, &builder.hooks, &PyDict_Type, &builder.makers,
                        &builder.tensor_type, &PyType_Type, &builder.global_type, &PyType_Type,
                        &builder.record_type)) {
    return NULL;
  }
  int named = 0;
  while (named < SLOT_COUNT &&
         (builder.slots[named] = PyUnicode_InternFromString(slot_names[named]))) {
    ++named;
  }
  /* Nothing that is made here is garbage, and looking for some would take most of the time. */
  const int was_collecting = PyGC_Disable();
  PyObject *value = named == SLOT_COUNT ? take_steps(&builder, (tw_walk *)(uintptr_t)walk) : NULL;
  if (was_collecting) PyGC_Enable();
  release(&builder.stack);
  release(&builder.kept);
  while (named-- > 0) Py_DECREF(builder.slots[named]);
  return value;
}

PyObject *scalars(PyObject *Py_UNUSED(module), PyObject *args) {
  unsigned long long address;
  Py_ssize_t count;
  if (!PyArg_ParseTuple(args, "Kn", &address, &count)) return NULL;
  const tw_scalar *scalar = (const tw_scalar *)(uintptr_t)address;
  PyObject *dict = PyDict_New();
  for (; dict && count > 0; --count, ++scalar) {
    PyObject *name = string_of(scalar->name);
    PyObject *value =
        name ? scalar_of(scalar->kind, scalar->integer, scalar->real, scalar->text) : NULL;
    if (!value || PyDict_SetItem(dict, name, value) < 0) Py_CLEAR(dict);
    Py_XDECREF(name);
    Py_XDECREF(value);
  }
  return dict;
}
