#include "model/import/weights.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "core/overlap.h"
#include "core/text.h"
#include "model/import/declarations.h"
#include "model/import/gguf_weights.h"
#include "model/import/site.h"

namespace tw::model {
namespace {

constexpr size_t kMaxListed = 3, kMaxWrappers = 8;
// Tied weights are compared in pieces, since they are often a model's largest.
constexpr int64_t kElementsPerComparison = 1 << 18;
constexpr int64_t kMaxPairsCompared = 1 << 20;

// These only say how a quantizer's own kernels round a layer's inputs, its outputs or a cache.
constexpr std::string_view kActivationSettings[] = {
    "input_scale",  "input_zero_point",  "input_global_scale", "input_scale_ub", "scale_input",
    "output_scale", "output_zero_point", "activation_scale",   "qscale_act",     "q_scale",
    "k_scale",      "v_scale",           "kv_scale",           "prob_scale",     "q_zero_point",
    "k_zero_point", "v_zero_point"};

using Index = std::map<std::string_view, size_t>;

Index index_of(const Checkpoint &checkpoint) {
  Index index;
  for (size_t i = 0; i < checkpoint.count(); ++i) index.emplace(checkpoint.name(i), i);
  return index;
}

Index index_of(const NamedTensors &tensors) {
  Index index;
  for (size_t i = 0; i < tensors.size(); ++i) index.emplace(tensors[i].first, i);
  return index;
}

View declared_layout(const Weight &weight) {
  const std::optional<View> layout = example_layout(weight.meta);
  if (!layout) weight.meta.refuse();
  return *layout;
}

std::vector<Weight> list_weights(Json signature, const Scope &scope) {
  std::vector<Weight> weights;
  for (const Json input : signature["input_specs"].items()) {
    const Json spec = input.alternative();
    const std::string_view kind = spec.key();
    if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant") continue;
    Weight &weight = weights.emplace_back();
    weight.name = spec[concat(kind, "_name")].text();
    weight.input = spec["arg"]["name"].text();
    weight.meta = scope.declaration(weight.input);
    weight.is_parameter = kind == "parameter";
    weight.is_in_state_dict =
        kind == "buffer" ? spec["persistent"].integer() != 0 : weight.is_parameter;
    weight.tied_to = weights.size() - 1;
  }
  return weights;
}

void take_from_file(std::vector<Weight> &weights, const Checkpoint &file) {
  const Index index = index_of(file);
  std::map<std::pair<const Storage *, std::vector<int64_t>>, size_t> first;
  for (Weight &weight : weights) {
    const auto found = index.find(weight.name);
    if (found == index.end() || !file.leaf(found->second).problem.empty()) continue;
    const Tensor tensor = file.tensor(found->second);
    const View &layout = tensor.layout(), declared = declared_layout(weight);
    if (layout.dtype != declared.dtype || layout.shape != declared.shape) {
      fail_damaged("the weight ", quote(weight.name), " is ", layout, ", but its graph takes ",
                   declared);
    }
    std::vector<int64_t> place = {tensor.offset(), layout.dtype};
    place.insert(place.end(), layout.shape.begin(), layout.shape.end());
    place.insert(place.end(), layout.strides.begin(), layout.strides.end());
    weight.tied_to =
        first.try_emplace({tensor.storage().get(), place}, weight.tied_to).first->second;
    weight.tensor = weight.saved = tensor;
  }
}

// A file from the meta device doesn't say which weights are tied. But the graph reads only one of
// them, and reads it even in the modules of the others.
void tie_by_use(std::vector<Weight> &weights, const Scope &scope) {
  std::multimap<std::string_view, size_t> unused;  // by module
  for (size_t i = 0; i < weights.size(); ++i) {
    const std::string_view name = weights[i].name;
    if (!weights[i].tensor && !scope.is_used(weights[i].input) && name.find('.') != name.npos) {
      unused.emplace(name.substr(0, name.rfind('.')), i);
    }
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    if (weights[i].tensor) continue;
    const View layout = declared_layout(weights[i]);
    for (const Json user : scope.users(weights[i].input)) {
      const std::string_view module = module_of(user);
      if (weights[i].name.starts_with(concat(module, "."))) continue;
      const auto [begin, end] = unused.equal_range(module);
      const auto twin = std::find_if(begin, end, [&](const auto &entry) {
        const View other = declared_layout(weights[entry.second]);
        return other.dtype == layout.dtype && other.shape == layout.shape;
      });
      if (twin == end) continue;
      const size_t first = std::min(weights[i].tied_to, twin->second);
      for (Weight *each : {&weights[weights[i].tied_to], &weights[i], &weights[twin->second]})
        each->tied_to = first;
      unused.erase(twin);
    }
  }
  for (Weight &weight : weights) weight.tied_to = weights[weight.tied_to].tied_to;
}

bool have_equal_elements(const Tensor &a, const Tensor &b) {
  if (Constant{a} == Constant{b}) return true;
  const auto are_equal = [dtype = a.layout().dtype](const Tensor &p, const Tensor &q) {
    const Tensor x = p.converted(dtype), y = q.converted(dtype);
    return std::memcmp(x.data(), y.data(), x.layout().byte_count()) == 0;
  };
  const View &layout = a.layout();
  if (layout.count() <= kElementsPerComparison) return layout.count() == 0 || are_equal(a, b);
  const int64_t rows = layout.shape[0],
                step = ceil_div(kElementsPerComparison, layout.count() / rows);
  for (int64_t row = 0; row < rows; row += step) {
    if (!are_equal(a.slice(0, row, row + step, 1), b.slice(0, row, row + step, 1))) return false;
  }
  return true;
}

// A module that is exported inside a wrapper, as transformers' decoders are, has a prefix before
// the names that its checkpoints have. Returns the prefix that makes the most names match.
std::string_view wrapper_prefix(std::span<const Weight> weights, const Index &given) {
  const auto first = std::ranges::find_if(weights, &Weight::is_in_state_dict);
  if (first == weights.end()) return "";
  std::string_view best;
  int64_t most = 0;
  for (size_t depth = 0, size = 0; depth <= kMaxWrappers; ++depth) {
    const std::string_view prefix = first->name.substr(0, size);
    const int64_t matches = std::ranges::count_if(weights, [&](const Weight &weight) {
      return weight.name.starts_with(prefix) && given.contains(weight.name.substr(size));
    });
    if (matches > most) std::tie(best, most) = std::pair(prefix, matches);
    if ((size = first->name.find('.', size)) == std::string_view::npos) break;
    ++size;
  }
  return best;
}

std::string_view without_prefix(std::string_view name, std::string_view prefix) {
  return name.substr(name.starts_with(prefix) ? prefix.size() : 0);
}

// Suggests what to do if the checkpoint's names have a prefix, as those of a training state do.
std::string hint_at_prefix(std::span<const std::string> missing,
                           std::span<const std::string> left_over) {
  if (missing.empty()) return "";
  for (const std::string &given : left_over) {
    if (!given.ends_with(concat(".", missing[0]))) continue;
    const std::string prefix = given.substr(0, given.size() - missing[0].size());
    return concat("; remove the prefix ", quote(prefix), " from the weights' names");
  }
  return "";
}

// Whether the program takes the codes of a quantized weight in `checkpoint`, as they are stored.
bool takes_codes(std::span<const Weight> weights, const Checkpoint &checkpoint) {
  std::map<std::string, tw_dtype, std::less<>> codes;
  for (const quantized::Group &group : checkpoint.groups().all)
    codes.emplace(group.name_of(group.parts[0]), group.parts[0].leaf->layout.dtype);
  if (codes.empty()) return false;
  const std::string_view prefix = wrapper_prefix(weights, index_of(checkpoint.stored()));
  return std::ranges::any_of(weights, [&](const Weight &weight) {
    const auto found = codes.find(without_prefix(weight.name, prefix));
    if (found == codes.end() || found->second != declared_layout(weight).dtype) return false;
    return info(found->second).kind != DTypeKind::Float || info(found->second).size == 1;
  });
}

// Whether a quantizer added this tensor, and a program of floats computes the same without it.
// AutoGPTQ gives a bias of zeros to each layer that had none.
bool is_spare(const Checkpoint &checkpoint, const Index &index, std::string_view name) {
  const auto entry = index.find(name);
  if (checkpoint.groups().all.empty() || entry == index.end()) return false;
  const std::string_view layer = name.substr(0, name.rfind('.') + 1),
                         own = name.substr(layer.size());
  if (std::ranges::count(kActivationSettings, own) > 0) return true;
  const auto weight = index.find(concat(layer, "weight"));
  if (own != "bias" || weight == index.end()) return false;
  const Leaf &matrix = checkpoint.leaf(weight->second);
  const Tensor stored = checkpoint.tensor(entry->second);
  if (!matrix.scheme || matrix.layout.ndim() != 2 ||
      stored.layout().shape != Dims{matrix.layout.shape[0]})
    return false;
  const Tensor bias = stored.converted(TW_FLOAT64);
  const auto *const values = reinterpret_cast<const double *>(bias.data());
  return std::all_of(values, values + bias.layout().count(), [](double x) { return x == 0; });
}

void take_replacements(std::vector<Weight> &weights, const Checkpoint &replacements,
                       const Scope &scope) {
  const std::optional<NamedTensors> renamed = from_gguf(replacements, weights);
  const Index stored = index_of(replacements);
  Index unclaimed = renamed ? index_of(*renamed) : stored;
  std::vector<std::string> missing, left_over, misfits;
  std::map<size_t, const Weight *> givers;  // by the first of the weights that are tied together
  const std::string_view prefix = wrapper_prefix(weights, unclaimed);
  for (Weight &weight : weights) {
    const auto entry = unclaimed.extract(without_prefix(weight.name, prefix));
    if (!entry) continue;
    weight.tensor =
        renamed ? (*renamed)[entry.mapped()].second : replacements.tensor(entry.mapped());
    const View &given = weight.tensor->layout(), declared = declared_layout(weight);
    const bool converts =
        info(given.dtype).kind == DTypeKind::Float && info(declared.dtype).kind == DTypeKind::Float;
    const auto [giver, is_first] = givers.try_emplace(weight.tied_to, &weight);
    if (given.shape != declared.shape || (given.dtype != declared.dtype && !converts)) {
      misfits.push_back(concat(quote(weight.name), " is ", given, " instead of ", declared));
    } else if (!is_first && misfits.empty() &&
               !have_equal_elements(*giver->second->tensor, *weight.tensor)) {
      misfits.push_back(concat(quote(weight.name), " differs from ", quote(giver->second->name),
                               ", to which the program ties it"));
    }
  }
  for (Weight &weight : weights) {
    // Only training uses a batch norm's count of batches, and many checkpoints leave it out.
    const bool is_optional =
        weight.name.ends_with("num_batches_tracked") && !scope.is_used(weight.input);
    if (const auto giver = givers.find(weight.tied_to); giver != givers.end()) {
      weight.tensor = Tensor(*giver->second->tensor);
    } else if (weight.is_in_state_dict && !is_optional) {
      missing.emplace_back(weight.name);
    }
  }
  for (const auto &[name, index] : unclaimed) {
    if (!is_spare(replacements, stored, name)) left_over.emplace_back(name);
  }

  std::string faults;
  if (!missing.empty()) faults += concat("; missing: ", list_of(missing));
  if (!left_over.empty()) faults += concat("; left over: ", list_of(left_over));
  for (size_t i = 0; i < std::min(misfits.size(), kMaxListed - 1); ++i)
    faults += concat("; ", misfits[i]);
  if (misfits.size() >= kMaxListed)
    faults += concat("; ", misfits.size() - (kMaxListed - 1), " more don't fit");
  if (faults.empty()) return;
  fail(missing.empty() && left_over.empty() ? TW_ERR_SHAPE : TW_ERR_ARGUMENT, "the weights of ",
       replacements.name(), " don't match the program", hint_at_prefix(missing, left_over), faults);
}

}  // namespace

std::string list_of(std::span<const std::string> names) {
  std::string list;
  for (const std::string &name : names.first(std::min(names.size(), kMaxListed))) {
    list += concat(list.empty() ? "" : ", ", quote(name));
  }
  return names.size() > kMaxListed ? concat(list, " and ", names.size() - kMaxListed, " more")
                                   : list;
}

void check_apart(std::span<const Weight> weights, const std::set<size_t> &changed) {
  std::map<const Storage *, std::vector<const Weight *>> by_storage;
  for (const Weight &weight : weights) {
    if (weight.saved) by_storage[weight.saved->storage().get()].push_back(&weight);
  }
  int64_t pairs = 0;
  for (const size_t index : changed) {
    const std::optional<Tensor> &a = weights[index].saved;
    if (!a) continue;
    for (const Weight *other : by_storage[a->storage().get()]) {
      if (++pairs > kMaxPairsCompared) fail(TW_ERR_LIMIT, "too many buffers lie in one storage");
      const Tensor &b = *other->saved;
      if (other->tied_to == index ||
          !share_memory(a->layout(), b.layout(), b.offset() - a->offset())) {
        continue;
      }
      fail(TW_ERR_UNSUPPORTED, "the program changes ", quote(weights[index].name),
           ", which shares memory with ", quote(other->name),
           "; register one buffer, and take the view in forward()");
    }
  }
}

std::vector<Weight> find_weights(const Checkpoint &file, const Checkpoint *replacements,
                                 Json signature, const Scope &scope) {
  std::vector<Weight> weights = list_weights(signature, scope);
  // A program that has codes and scales among its weights decodes them itself.
  take_from_file(weights, file.stored());
  if (replacements) {
    const bool takes_parts = takes_codes(weights, *replacements);
    if (!takes_parts) replacements->check_decoded();
    tie_by_use(weights, scope);
    take_replacements(weights, takes_parts ? replacements->stored() : *replacements, scope);
  }
  return weights;
}

}  // namespace tw::model
