/* Lays out a Python value as tw_values, for saving. */
#include "glue.h"

enum { BLOCK_BYTES = 1 << 18 };

/* A container whose members have no tw_values yet. */
typedef struct Unfilled {
  tw_value *value;
  PyObject *members; /* a list or a tuple, borrowed from `kept` */
  struct Unfilled *next;
} Unfilled;

typedef struct {
  PyObject *kept;     /* a list of all that the tw_values lie in or point into */
  PyObject *by_id;    /* a dict from the ids of shareable objects to their tw_values' addresses */
  PyObject *describe; /* for objects of other than the plain built-in types */
  char *next;
  size_t left;
  Unfilled *unfilled;
} Layout;

/* Takes over `object`, and returns it borrowed. NULL is a failure whose exception is set. */
static PyObject *keep(Layout *layout, PyObject *object) {
  if (!object) return NULL;
  const int status = PyList_Append(layout->kept, object);
  Py_DECREF(object);
  return status < 0 ? NULL : object;
}

/* `size` is a multiple of a pointer's. */
static void *take(Layout *layout, size_t size) {
  if (size > layout->left) {
    const size_t bytes = size > BLOCK_BYTES ? size : BLOCK_BYTES;
    PyObject *block = keep(layout, PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)bytes));
    if (!block) return NULL;
    layout->next = PyByteArray_AsString(block);
    layout->left = bytes;
  }
  layout->left -= size;
  layout->next += size;
  return layout->next - size;
}

static tw_value *new_value(Layout *layout, tw_value content) {
  tw_value *value = take(layout, sizeof *value);
  if (value) *value = content;
  return value;
}

/* `text` is a str or bytes. */
static tw_value *with_text(Layout *layout, tw_value *value, PyObject *text) {
  if (!value) return NULL;
  text =
      keep(layout, PyUnicode_Check(text) ? PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass")
                                         : Py_NewRef(text));
  char *data;
  Py_ssize_t size;
  if (!text || PyBytes_AsStringAndSize(text, &data, &size) < 0) return NULL;
  value->text = (tw_str){data, (size_t)size};
  return value;
}

/* Takes over `members`, a list or a tuple that nothing else can change. */
static tw_value *with_members(Layout *layout, tw_value *value, PyObject *members) {
  Unfilled *unfilled = keep(layout, members) && value ? take(layout, sizeof *unfilled) : NULL;
  if (!unfilled) return NULL;
  *unfilled = (Unfilled){value, members, layout->unfilled};
  layout->unfilled = unfilled;
  return value;
}

static PyObject *keys_and_values(PyObject *dict) {
  PyObject *members = PyList_New(0), *key, *value;
  Py_BEGIN_CRITICAL_SECTION(dict);
  for (Py_ssize_t position = 0; members && PyDict_Next(dict, &position, &key, &value);) {
    if (PyList_Append(members, key) < 0 || PyList_Append(members, value) < 0) Py_CLEAR(members);
  }
  Py_END_CRITICAL_SECTION();
  return members;
}

static tw_value *container_of(Layout *layout, PyObject *object) {
  const int is_dict = PyDict_CheckExact(object);
  const int32_t kind = is_dict                     ? TW_VALUE_DICT
                       : PyList_CheckExact(object) ? TW_VALUE_LIST
                                                   : TW_VALUE_TUPLE;
  tw_value *value = new_value(layout, (tw_value){.kind = kind});
  if (!value) return NULL;
  return with_members(layout, value, is_dict ? keys_and_values(object) : PySequence_Tuple(object));
}

static tw_value *described(Layout *layout, PyObject *object) {
  PyObject *fields = keep(layout, PyObject_CallFunctionObjArgs(layout->describe, object, NULL));
  int kind;
  long long integer;
  double real;
  PyObject *text, *tensor, *members;
  if (!fields ||
      !PyArg_ParseTuple(fields, "iLdOOO", &kind, &integer, &real, &text, &tensor, &members)) {
    return NULL;
  }
  tw_value *value = new_value(layout, (tw_value){.kind = kind, .integer = integer, .real = real});
  if (text != Py_None) value = with_text(layout, value, text);
  if (value && tensor != Py_None && !(value->tensor = tensor_of(tensor))) return NULL;
  return value && members != Py_None ? with_members(layout, value, PySequence_Tuple(members))
                                     : value;
}

static int holds_only_scalars(PyObject *tuple) {
  for (Py_ssize_t i = PyTuple_Size(tuple); i-- > 0;) {
    PyObject *item = PyTuple_GetItem(tuple, i);
    if (item != Py_None && !PyLong_Check(item) && !PyFloat_Check(item) && !PyUnicode_Check(item)) {
      return 0;
    }
  }
  return 1;
}

/* One object gets one tw_value, however often it is met. */
static tw_value *shareable(Layout *layout, PyObject *object) {
  PyObject *id = PyLong_FromVoidPtr(object);
  if (!id) return NULL;
  PyObject *known = PyDict_GetItemWithError(layout->by_id, id);
  tw_value *value = known ? PyLong_AsVoidPtr(known) : NULL;
  if (!known && !PyErr_Occurred()) {
    const int is_plain =
        PyDict_CheckExact(object) || PyList_CheckExact(object) || PyTuple_CheckExact(object);
    value = is_plain ? container_of(layout, object) : described(layout, object);
    PyObject *address = value ? PyLong_FromVoidPtr(value) : NULL;
    if (!address || PyDict_SetItem(layout->by_id, id, address) < 0) value = NULL;
    Py_XDECREF(address);
  }
  Py_DECREF(id);
  return value;
}

static tw_value *value_of(Layout *layout, PyObject *object) {
  if (object == Py_None) return new_value(layout, (tw_value){.kind = TW_VALUE_NONE});
  if (PyFloat_Check(object)) {
    return new_value(layout, (tw_value){.kind = TW_VALUE_FLOAT, .real = PyFloat_AsDouble(object)});
  }
  if (PyLong_Check(object)) {
    int overflow;
    const int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    const int32_t kind = PyBool_Check(object) ? TW_VALUE_BOOL : TW_VALUE_INT;
    if (!overflow) return new_value(layout, (tw_value){.kind = kind, .integer = integer});
  }
  if (PyUnicode_CheckExact(object) || PyBytes_Check(object)) {
    const int32_t kind = PyBytes_Check(object) ? TW_VALUE_BYTES : TW_VALUE_STRING;
    return with_text(layout, new_value(layout, (tw_value){.kind = kind}), object);
  }
  /* Whether equal tuples of scalars are one object is chance, and mustn't change the file. */
  if (PyTuple_CheckExact(object) && holds_only_scalars(object)) return container_of(layout, object);
  return shareable(layout, object);
}

static int fill(Layout *layout, const Unfilled *unfilled) {
  const int is_list = PyList_Check(unfilled->members);
  const Py_ssize_t count = PyObject_Size(unfilled->members);
  if (count == 0) return 0;
  const tw_value **items = take(layout, (size_t)count * sizeof *items);
  if (!items) return -1;
  for (Py_ssize_t i = 0; i < count; ++i) {
    items[i] = value_of(layout, (is_list ? PyList_GetItem : PyTuple_GetItem)(unfilled->members, i));
    if (!items[i]) return -1;
  }
  unfilled->value->items = items;
  unfilled->value->count = (size_t)count;
  return PyErr_CheckSignals();
}

PyObject *lay_out_value(PyObject *Py_UNUSED(module), PyObject *args) {
  Layout layout = {0};
  PyObject *object;
  if (!PyArg_ParseTuple(args, "OOO!", &object, &layout.describe, &PyList_Type, &layout.kept) ||
      !keep(&layout, Py_NewRef(object)) || !(layout.by_id = PyDict_New())) {
    return NULL;
  }
  tw_value *root = value_of(&layout, object);
  while (root && layout.unfilled) {
    const Unfilled *unfilled = layout.unfilled;
    layout.unfilled = unfilled->next;
    if (fill(&layout, unfilled) < 0) root = NULL;
  }
  Py_DECREF(layout.by_id);
  return root ? PyLong_FromVoidPtr(root) : NULL;
}
