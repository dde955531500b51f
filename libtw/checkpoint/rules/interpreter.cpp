#include "checkpoint/rules/interpreter.h"

#include "checkpoint/document/key_text.h"
#include "core/text.h"

namespace tw {
namespace {

using pickle::Object;

constexpr Rule kNoRule{};

bool matches(std::string_view pattern, std::string_view name) {
  if (pattern.starts_with('*')) return name.ends_with(pattern.substr(1));
  if (pattern.ends_with('*')) return name.starts_with(pattern.substr(0, pattern.size() - 1));
  return name == pattern;
}

const Rule *find_rule(const pickle::Global &global) {
  const std::string_view module = current_module_name(global.module);
  for (const auto rules : {torch_rules(), python_rules(), numpy_rules(), dill_rules()}) {
    for (const Rule &rule : rules) {
      if (rule.module == module && matches(rule.name, global.name)) return &rule;
    }
  }
  return &kNoRule;
}

}  // namespace

pickle::Decoded decode_pickle(const Source &input, Document &document,
                              const pickle::AfterBuild &after_build) {
  const pickle::Decoded decoded = pickle::decode(document.with_random_access(input), document.heap,
                                                 document.limits, after_build);
  document.set_aside(decoded.discarded);
  document.has_bytes |= decoded.has_bytes;
  return decoded;
}

Value next_pickle(SourceCursor &cursor, Document &document) {
  const pickle::Decoded decoded = decode_pickle(cursor.rest(), document);
  cursor.skip(decoded.size);
  return decoded.root;
}

Value Call::arg(size_t index) const {
  return index < args.size() ? interpreter.resolve(args[index]) : Value();
}

void Call::malformed() const {
  fail_damaged("its pickle gives ", quote(concat(callable.module, ".", callable.name)),
               " arguments that make no sense");
}

void Interpreter::run(size_t first) {
  const size_t end = document.heap.objects().size();
  for (size_t i = first; i < end; ++i) resolve(document.heap.objects()[i]);
}

Value Interpreter::resolve(Value value) {
  // The record is marked as interpreted first, so that a record that contains itself ends the
  // recursion.
  if (value.is(Kind::Object) && !std::exchange(value.object().interpreted, true)) {
    const Nested nested(document);
    Object &object = value.object();
    if (object.form != Object::Form::PersistentId) {
      object.meaning = apply(object, object.callable, object.args.node().items.values());
    } else {
      object.meaning = storages.resolve_id ? storages.resolve_id(object.args)
                                           : resolve_persistent_id(*this, object.args);
    }
  }
  return meaning(value);
}

Value Interpreter::apply(Object &object, Value callable, Values args) {
  const Nested nested(document);
  callable = resolve(callable);
  if (!callable.is(Kind::Global)) return {};
  const pickle::Global &global = callable.global();
  if (!global.note) global.note = find_rule(global);
  const Rule &rule = *static_cast<const Rule *>(global.note);
  return rule.apply ? rule.apply({*this, document, document.heap, object, global, args}) : Value();
}

}  // namespace tw
