// Finds out what a pickle's inert records stand for. A table of rules says which calls make
// tensors, arrays and Python's own containers; all other records stay as they are.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "checkpoint/cursor.h"
#include "checkpoint/document.h"

namespace tw {

// What the container knows about the storages that a pickle refers to.
struct Storages {
  // The storage called `key`, in native byte order as far as `dtype` tells, of at least `size`
  // bytes.
  std::function<std::shared_ptr<Storage>(std::string_view key, tw_dtype dtype, int64_t size)> find;
  bool byte_swapped = false;
};

class Interpreter;

// One record, as a rule sees it.
struct Call {
  Interpreter &interpreter;
  pickle::Object &object;
  const pickle::Global &callable;
  Values args;

  // Resolved; Kind::Absent past the last.
  Value arg(size_t index) const;
  [[noreturn]] void malformed() const;
};

// `apply` gives what the record stands for, or nothing to leave it a record, maybe a changed one.
// A name that starts or ends with '*' matches by its other end.
struct Rule {
  std::string_view module, name;
  Value (*apply)(const Call &call);
};

std::span<const Rule> python_rules();
std::span<const Rule> numpy_rules();
std::span<const Rule> torch_rules();

// What one of torch's persistent ids stands for.
Value resolve_persistent_id(Interpreter &interpreter, Value id);

class Interpreter {
 public:
  Interpreter(Document &target, Storages source) : document(target), storages(std::move(source)) {}

  // Resolves every record in the document's heap.
  void run();

  // What `value` stands for.
  Value resolve(Value value);

  // Treats `object` as a call of `callable`. Nothing if no rule makes a value of it.
  Value apply(pickle::Object &object, Value callable, Values args);

  // The items of a tuple, a list or a record of such a sequence. They are not resolved.
  std::optional<Values> sequence(Value value);
  // The alternating keys and values of a dict or a record of one. They are not resolved.
  std::optional<Values> mapping(Value value);
  // The resolved value under a string key, or nothing.
  Value lookup(Value mapping, std::string_view key);
  // A sequence of integers.
  std::optional<Dims> dims(Value value);

  Document &document;
  const Storages storages;

 private:
  const Rule *rule_for(const pickle::Global &global);

  std::vector<bool> visited_;                       // by node
  std::vector<std::optional<const Rule *>> rules_;  // by global
  int depth_ = 0;
};

}  // namespace tw
