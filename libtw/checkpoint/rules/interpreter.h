// Finds out what a pickle's inert records stand for. A table of rules says which calls make
// tensors, arrays and Python's own containers; all other records stay as they are.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "checkpoint/document/values.h"
#include "checkpoint/input/cursor.h"
#include "checkpoint/pickle/machine.h"

namespace tw {

// What the container knows about the storages that a pickle refers to.
struct Storages {
  // Returns the storage called `key`, which has at least `size` bytes. Its elements are in native
  // byte order, assuming that they are of `dtype`. Returns null if the storage is lost from a file
  // that is being salvaged.
  std::function<std::shared_ptr<Storage>(std::string_view key, tw_dtype dtype, int64_t size)> find;
  bool byte_swapped = false;
  // The record that holds the pickle, if that record has a checksum. Reading a NumPy array verifies
  // it.
  Source pickle{};
  // Resolves a persistent id, for a container that has its own scheme of ids.
  std::function<Value(Value id)> resolve_id{};
};

class Interpreter;

// One record, as a rule sees it.
struct Call {
  Interpreter &interpreter;
  Document &document;
  pickle::Heap &heap;
  pickle::Object &object;
  const pickle::Global &callable;
  Values args;

  // Returns the resolved argument, or an absent value if `index` is past the last.
  Value arg(size_t index) const;
  [[noreturn]] void malformed() const;
};

// `apply` returns the value that the record stands for. It may instead return an absent value to
// keep the record, which it may have changed. A `name` may start or end with the wildcard '*'.
struct Rule {
  std::string_view module, name;
  Value (*apply)(const Call &call);
};

std::span<const Rule> python_rules();
std::span<const Rule> dill_rules();
std::span<const Rule> numpy_rules();
std::span<const Rule> torch_rules();

// Decodes a pickle into the document's heap, for an Interpreter to run on.
pickle::Decoded decode_pickle(const Source &input, Document &document,
                              const pickle::AfterBuild &after_build = nullptr);
// Like decode_pickle(), for the pickle at the cursor. It moves the cursor past that pickle.
Value next_pickle(SourceCursor &cursor, Document &document);

// The dtype of a class such as "FloatStorage" or "FloatTensor". A quantized class gives the integer
// dtype that it stores.
tw_dtype dtype_of_class(std::string_view name, std::string_view suffix);

// What one of torch's persistent ids stands for.
Value resolve_persistent_id(Interpreter &interpreter, Value id);

class Interpreter {
 public:
  Interpreter(Document &target, Storages source) : document(target), storages(std::move(source)) {}

  // Resolves the records from number `first` on, which are those of one pickle.
  void run(size_t first);

  // What `value` stands for.
  Value resolve(Value value);

  // Interprets `object` as a call of `callable`. Returns an absent value if no rule gives one.
  Value apply(pickle::Object &object, Value callable, Values args);

  // These accessors are like those of values.h, but they resolve the value first.
  std::optional<Values> sequence(Value value) { return sequence_of(resolve(value)); }
  std::optional<Values> mapping(Value value) { return mapping_of(resolve(value)); }
  Values items(Value value) { return items_in(resolve(value)); }
  Value lookup(Value dict, std::string_view key) { return resolve(tw::lookup(resolve(dict), key)); }
  std::optional<Dims> dims(Value value) { return dims_of(resolve(value)); }

  Document &document;
  const Storages storages;
};

}  // namespace tw
