#include "checkpoint/interpreter.h"

#include "core/text.h"

namespace tw {
namespace {

using pickle::Object;

// Rules call resolve() and apply(), so records of records use the native stack. In real files they
// are a handful deep.
constexpr int kMaxWrappers = 64;

// Python 2 and NumPy 1 had other names for some modules.
std::string_view current_name(std::string_view module) {
  constexpr std::pair<std::string_view, std::string_view> kRenamed[] = {
      {"__builtin__", "builtins"},
      {"copy_reg", "copyreg"},
      {"numpy.core.multiarray", "numpy._core.multiarray"},
      {"numpy.core.numeric", "numpy._core.numeric"}};
  for (const auto &[old_name, new_name] : kRenamed) {
    if (module == old_name) return new_name;
  }
  return module;
}

bool matches(std::string_view pattern, std::string_view name) {
  if (pattern.starts_with('*')) return name.ends_with(pattern.substr(1));
  if (pattern.ends_with('*')) return name.starts_with(pattern.substr(0, pattern.size() - 1));
  return name == pattern;
}

const Rule *find_rule(const pickle::Global &global) {
  const std::string_view module = current_name(global.module);
  for (const auto rules : {torch_rules(), python_rules(), numpy_rules()}) {
    for (const Rule &rule : rules) {
      if (rule.module == module && matches(rule.name, global.name)) return &rule;
    }
  }
  return nullptr;
}

class Nested {
 public:
  explicit Nested(int &depth) : depth_(depth) {
    if (depth_ == kMaxWrappers) fail_damaged("the nesting of calls in its pickle is too deep");
    ++depth_;
  }
  Nested(const Nested &) = delete;
  Nested &operator=(const Nested &) = delete;
  ~Nested() { --depth_; }

 private:
  int &depth_;
};

}  // namespace

Value Call::arg(size_t index) const {
  return index < args.size() ? interpreter.resolve(args[index]) : Value();
}

void Call::malformed() const {
  fail_damaged("its pickle gives ", quote(concat(callable.module, ".", callable.name)),
               " arguments that make no sense");
}

void Interpreter::run() {
  visited_.resize(document.heap.node_count());
  rules_.resize(document.heap.global_count());
  for (size_t i = 0; i < document.heap.objects().size(); ++i) resolve(document.heap.objects()[i]);
}

Value Interpreter::resolve(Value value) {
  if (!value.is(Kind::Object)) return value;
  Object &object = value.object();
  if (object.id < visited_.size() && !visited_[object.id]) {
    const Nested nested(depth_);
    visited_[object.id] = true;  // first, so that a record inside itself stays a record
    object.meaning = object.form == Object::Form::PersistentId
                         ? resolve_persistent_id(*this, object.args)
                         : apply(object, object.callable, object.args.node().items.values());
  }
  return meaning(value);
}

Value Interpreter::apply(Object &object, Value callable, Values args) {
  const Nested nested(depth_);
  callable = resolve(callable);
  const Rule *rule = callable.is(Kind::Global) ? rule_for(callable.global()) : nullptr;
  return rule ? rule->apply({*this, object, callable.global(), args}) : Value();
}

const Rule *Interpreter::rule_for(const pickle::Global &global) {
  if (global.id >= rules_.size()) return find_rule(global);
  if (!rules_[global.id]) rules_[global.id] = find_rule(global);
  return *rules_[global.id];
}

std::optional<Values> Interpreter::sequence(Value value) {
  value = resolve(value);
  const bool is_record = value.is(Kind::Object) && value.object().role == Object::Role::Sequence;
  if (!is_record && !value.is(Kind::Tuple) && !value.is(Kind::List)) return std::nullopt;
  return value.node().items.values();
}

std::optional<Values> Interpreter::mapping(Value value) {
  value = resolve(value);
  if (value.is(Kind::Dict)) return value.node().items.values();
  if (!value.is(Kind::Object) || value.object().role != Object::Role::Mapping) return std::nullopt;
  return value.object().entries.values();
}

Value Interpreter::lookup(Value dict, std::string_view key) {
  // Only small dicts are searched, so that many records sharing a huge one can't take long.
  constexpr size_t kMaxSearched = 256;
  const Values entries = mapping(dict).value_or(Values());
  for (size_t i = 0; i < std::min(entries.size(), kMaxSearched); i += 2) {
    if (entries[i].is_text(key)) return resolve(entries[i + 1]);
  }
  return {};
}

std::optional<Dims> Interpreter::dims(Value value) {
  const std::optional<Values> items = sequence(value);
  if (!items) return std::nullopt;
  Dims result;
  for (Value item : *items) {
    item = resolve(item);
    if (item.is(Kind::BigInt)) fail_damaged("a tensor's size or stride is too large for 64 bits");
    if (!item.is(Kind::Int)) return std::nullopt;
    result.push_back(item.integer());
  }
  return result;
}

}  // namespace tw
