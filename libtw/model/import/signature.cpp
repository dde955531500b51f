#include "model/import/signature.h"

#include "core/text.h"
#include "model/graph/primitives/indexing.h"
#include "model/graph/primitives/views.h"
#include "model/import/guards.h"
#include "model/import/importer.h"

namespace tw::model {
namespace {

std::string joined(const Path &path) {
  std::string name;
  for (const std::string &key : path) name += concat(&key == path.data() ? "" : ".", key);
  return name;
}

// Returns the TREE of an Argument that is a constant, or nothing if it is a tensor or can change.
std::optional<std::string> fixed_tree(Json argument) {
  Json given = argument.alternative();
  if (given.key().starts_with("as_sym_")) given = given.alternative();
  if (given.key() == "as_tensor" || given.key() == "as_name") return std::nullopt;
  if (given.is_list() || given.is_object()) {
    fail(TW_ERR_UNSUPPORTED, "an input or output is of the kind ", quote(given.key()));
  }
  std::string text = given.key() == "as_none" ? "null" : given.encoded();
  // torch writes NaN and the infinities as strings, and Python's json module reads them bare.
  if (given.key() == "as_float" && given.is_text())
    text = Json(pickle::Value(given.real()), "").encoded();
  return concat("{\"fixed\": ", text, "}");
}

std::string port_tree(const Binding &binding, size_t index) {
  return concat("{\"", std::holds_alternative<Alias>(binding) ? "tensor" : "number", "\": ", index,
                "}");
}

// Whether all that the program does to `state` is to store entries in it.
bool is_cache(const Graph::Variable &state) {
  Value x = state.update;
  for (; x && x != state.value; x = x.input(0)) {
    const auto *scatter = x.as<Scatter>();
    if (!x.as<Permute>() && !x.as<Reshape>() && !x.as<Overwrite>() &&
        !(scatter && !scatter->combine))
      return false;
  }
  return static_cast<bool>(x);
}

class Builder {
 public:
  Builder(const Exported &exported, Program &program)
      : exported_(exported),
        scope_(exported.scope),
        signature_(exported.root["graph_module"]["signature"]),
        program_(program),
        graph_(*program.graph),
        symbols_(graph_, exported.root["range_constraints"]),
        nesting_(exported.root["graph_module"], exported.heap),
        guards_(graph_),
        importer_(program, symbols_) {}

  void build(std::set<size_t> &changed) {
    bind_weights(changed);
    const std::string inputs = bind_inputs();
    add_guards();
    importer_.import_graph(scope_);
    program_.nesting = concat("{", inputs, ", ", take_outputs(), "}");
    for (const std::string &name : exported_.extra_outputs) {
      const Value value = scope_.extra_output(name);
      if (!value) fail(TW_ERR_NOT_FOUND, "the program has no tensor named ", quote(name));
      add_output(name, value);
    }
    take_updates(changed);
    list_absent_weights();
  }

 private:
  void bind_weights(const std::set<size_t> &changed) {
    check_apart(exported_.weights, changed);
    for (const Weight &weight : exported_.weights) {
      const tw_dtype dtype = dtype_of(weight.meta["dtype"]);
      const bool is_state = changed.contains(weight.tied_to);
      // No checkpoint has a cache, and a file from the meta device doesn't either.
      const bool may_be_cache = !weight.tensor && is_state && !weight.is_in_state_dict;
      if (weight.tied_to < weights_.size()) {
        weights_.push_back(weights_[weight.tied_to]);
      } else if (!weight.tensor && !may_be_cache) {
        weights_.emplace_back(graph_.add(StandIn{dtype, symbols_.shape(weight.meta)}), weight.meta);
        if (scope_.is_used(weight.input))
          unknown_.emplace_back(weight.name, weights_.back().read());
      } else {
        Value value = may_be_cache ? full(graph_, symbols_.shape(weight.meta), int64_t{0}, dtype)
                                   : constant(graph_, *weight.tensor);
        if (weight.is_parameter) program_.parameters.push_back(value);
        value = cast(value, dtype);
        if (is_state) {
          state_.push_back(weights_.size());
          value = add_state(graph_, std::string(weight.name), value);
        }
        weights_.emplace_back(value, weight.meta);
      }
      scope_.bind(weight.input, weights_.back());
      by_name_.emplace(weight.name, weights_.back());
    }
  }

  // Returns the inputs' part of Program::nesting.
  std::string bind_inputs() {
    std::vector<Json> arguments;
    for (const Json input : signature_["input_specs"].items()) {
      const Json spec = input.alternative();
      if (spec.key() == "user_input") arguments.push_back(spec["arg"]);
      if (spec.key() == "constant_input") arguments.push_back(spec["value"]);
      if (spec.key() == "custom_obj")
        fail(TW_ERR_UNSUPPORTED, "the program uses a TorchScript class");
      // A token only orders the operators that have side effects, and its value is never read.
      if (spec.key() == "token") {
        const std::string_view name = spec["arg"]["name"].text();
        scope_.bind(name, Alias(literal(graph_, 0.0, TW_FLOAT32), scope_.declaration(name)));
      }
    }
    // The symbols get their names first, since one input's size may be a formula of a later one's.
    std::vector<Path> paths;
    nesting_.inputs([&](const Path &path) {
      if (paths.size() == arguments.size()) fail_damaged("its signature lists too few inputs");
      if (const Json tensor = arguments[paths.size()]["as_tensor"]) {
        name_symbols(joined(path), scope_.declaration(tensor["name"].text()));
      }
      paths.push_back(path);
      return "";
    });
    if (paths.size() != arguments.size()) fail_damaged("its signature lists too many inputs");
    size_t next = 0;
    return nesting_.inputs([&](const Path &path) { return bind_input(path, arguments[next++]); });
  }

  void name_symbols(std::string_view input, Json meta) {
    for (size_t dim = 0; dim < meta["sizes"].count(); ++dim) {
      const std::string_view symbol = symbol_in(meta["sizes"].at(dim));
      if (!symbol.empty()) symbols_.define(symbol, concat(input, ".shape[", dim, "]"));
    }
  }

  // Returns the input's TREE.
  std::string bind_input(const Path &path, Json argument) {
    if (const std::optional<std::string> tree = fixed_tree(argument)) {
      guards_.add_input(path, {});
      return *tree;
    }
    const std::string name = joined(path);
    const std::string_view placeholder = names_in(argument).at(0);
    const Json declaration = scope_.declaration(placeholder);
    Binding binding;
    if (const std::optional<tw_dtype> dtype = scope_.number_type(placeholder)) {
      binding = number_input(name, *dtype, symbol_in(declaration));
    } else {
      const Value value =
          add_input(graph_, name, dtype_of(declaration["dtype"]), symbols_.shape(declaration));
      binding = Alias(value, declaration);
      by_placeholder_.emplace(placeholder, std::get<Alias>(binding));
    }
    const Value value = graph_.inputs.back().value;
    program_.inputs.push_back({name, value.dtype(), value.shape()});
    inputs_.push_back(binding);
    scope_.bind(placeholder, binding);
    guards_.add_input(path, binding);
    return port_tree(binding, inputs_.size() - 1);
  }

  Scalar number_input(const std::string &name, tw_dtype dtype, std::string_view symbol) {
    const Value value = add_input(graph_, name, dtype, {});
    if (dtype != TW_INT64) return Scalar::element_of(value);
    if (const std::optional<Size> size = symbols_.find(symbol)) {
      check(equal(value, from_size(graph_, *size)),
            concat("the input ", quote(name), " must equal ", *size));
      return Scalar(*size);
    }
    const auto [low, high] = symbols_.bounds(symbol);
    if (low > INT64_MIN)
      check(value >= low, concat("the input ", quote(name), " must be at least ", low));
    if (high < INT64_MAX)
      check(value <= high, concat("the input ", quote(name), " must be at most ", high));
    return Scalar::element_of(value, {low, high});
  }

  void add_guards() {
    for (const Json code : exported_.root["guards_code"].items()) {
      try {
        guards_.add(code.text());
      } catch (const Error &error) {
        if (error.status() != TW_ERR_UNSUPPORTED) throw;
        importer_.add_lack({"", "guards_code", "", ""}, concat("(", error.what(), ")"));
      }
    }
  }

  void add_output(std::string name, Value value) {
    if (!value) fail_damaged("its output ", quote(name), " is None");
    graph_.outputs.push_back(value);
    program_.outputs.push_back({std::move(name), value.dtype(), value.shape()});
  }

  // Returns the outputs' part of Program::nesting. A decomposed graph changes nothing in place, and
  // instead returns the new values of its buffers and inputs among its results.
  std::string take_outputs() {
    std::vector<std::pair<const Alias *, Value>> writes;
    std::vector<Json> arguments;
    for (const Json output : signature_["output_specs"].items()) {
      const Json spec = output.alternative();
      if (spec.key() == "user_output") {
        arguments.push_back(spec["arg"]);
        continue;
      }
      if (spec.key() == "token") continue;
      if (!spec.key().ends_with("_mutation")) {
        fail(TW_ERR_UNSUPPORTED, "the program has an output of the kind ", quote(spec.key()),
             "; export the model for inference");
      }
      const std::string_view kind = spec.key().substr(0, spec.key().rfind('_'));
      const std::string_view name = spec[concat(kind, "_name")].text();
      const auto &places = kind == "user_input" ? by_placeholder_ : by_name_;
      const auto place = places.find(name);
      const std::vector<Binding> value = scope_.operands(spec["arg"]);
      if (place == places.end() || value.size() != 1 || value[0].index() == 0) spec.refuse();
      writes.emplace_back(&place->second, value_of(graph_, value[0]));
    }

    size_t next = 0;
    const std::string nesting = nesting_.outputs([&](const Path &path) {
      if (next == arguments.size()) fail_damaged("its signature lists too few outputs");
      const Json argument = arguments[next++];
      if (const std::optional<std::string> tree = fixed_tree(argument)) return *tree;
      const std::vector<Binding> given = scope_.operands(argument);
      if (given.size() != 1) argument.refuse();
      const bool is_keyed = !path.empty() && !parse_number<size_t>(path[0]);
      add_output(is_keyed       ? joined(path)
                 : path.empty() ? "output"
                                : concat("output.", joined(path)),
                 value_of(graph_, given[0]));
      return port_tree(given[0], graph_.outputs.size() - 1);
    });
    if (next != arguments.size()) fail_damaged("its signature lists too many outputs");
    for (const auto &[place, value] : writes) place->write(cast(value, place->read().dtype()));
    return nesting;
  }

  void take_updates(std::set<size_t> &changed) {
    const auto update = [](Graph::Variable &variable, const Alias &tensor) {
      if (tensor.read() != variable.value) variable.update = tensor.read();
    };
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (const auto *tensor = std::get_if<Alias>(&inputs_[i])) update(graph_.inputs[i], *tensor);
    }
    for (size_t i = 0; i < state_.size(); ++i) update(graph_.state[i], weights_[state_[i]]);
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (weights_[i].was_written()) changed.insert(exported_.weights[i].tied_to);
    }
  }

  // A weight that has no values is missed only if a run would read it. State with no values has
  // been given zeros, which is a mere guess unless it is a cache.
  void list_absent_weights() {
    for (size_t i = 0; i < state_.size(); ++i) {
      const Weight &weight = exported_.weights[state_[i]];
      if (!weight.tensor && !is_cache(graph_.state[i]))
        unknown_.emplace_back(weight.name, graph_.state[i].value);
    }
    if (!unknown_.empty()) graph_.sort();  // counts the uses
    for (const auto &[name, value] : unknown_) {
      if (value.uses() > 0) program_.absent_weights.emplace_back(name);
    }
  }

  const Exported &exported_;
  Scope &scope_;
  const Json signature_;
  Program &program_;
  Graph &graph_;
  DeclaredSymbols symbols_;
  Nesting nesting_;
  Guards guards_;
  Importer importer_;

  std::vector<Alias> weights_;
  std::vector<std::pair<std::string_view, Value>> unknown_;  // the weights that have no values
  std::vector<size_t> state_;    // the index of the weight for each of Graph::state
  std::vector<Binding> inputs_;  // for each of Graph::inputs
  std::unordered_map<std::string_view, Alias> by_name_, by_placeholder_;
};

}  // namespace

Program build_program(const Exported &exported, std::set<size_t> &changed) {
  Program program;
  program.graph = std::make_unique<Graph>();
  Builder(exported, program).build(changed);
  return program;
}

}  // namespace tw::model
