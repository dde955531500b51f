#include "checkpoint/formats/deepspeed.h"

#include <algorithm>
#include <map>

#include "checkpoint/document/values.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr std::string_view kWayForward =
    "run the zero_to_fp32.py that DeepSpeed put in the checkpoint's top folder, and open what that "
    "writes";

bool is_partition_name(std::string_view name) {
  return name.find("zero_pp_rank_") != name.npos && name.ends_with("_states.pt");
}

// `subfolder` is the path of `tag` relative to the folder that was opened.
void refuse_if_partitioned(const Folder &tag, std::string_view subfolder) {
  if (tag.where(is_partition_name).empty()) return;
  // Stages 1 and 2 partition only the optimizer's state, with its float32 copy of the weights.
  constexpr std::string_view kWhole = "mp_rank_00_model_states.pt";
  const bool has_whole = tag.has(kWhole) && !tag.has("mp_rank_01_model_states.pt");
  fail(TW_ERR_UNSUPPORTED, "this is a checkpoint of DeepSpeed's ZeRO, which is cut among ranks; ",
       kWayForward,
       has_whole ? concat(", or open ", quote(concat(subfolder, kWhole)),
                          " for the weights in the precision of training")
                 : "");
}

// Returns the shapes of the parameters by name. DeepSpeed stores the shapes in a dict, or in a list
// with a dict for each parameter group.
std::map<std::string_view, Dims> parameter_shapes(Value root, Budget &budget) {
  std::map<std::string_view, Dims> shapes;
  for (const char *key : {"param_shapes", "frozen_param_shapes"}) {
    const Value groups = lookup_in_root(root, key);
    const Values each_group = sequence_of(groups).value_or(Values(&groups, 1));
    for (const Value group : each_group) {
      const Values entries = entries_in(group);
      for (size_t i = 0; i < entries.size(); i += 2) {
        const std::optional<Dims> shape = dims_of(entries[i + 1]);
        budget.spend(sizeof(Dims) + (entries[i].is_text() ? entries[i].text().size() : 0));
        if (entries[i].is_text() && shape) shapes[entries[i].text()] = *shape;
      }
    }
  }
  return shapes;
}

}  // namespace

void refuse_zero_folder(const Folder &folder) {
  refuse_if_partitioned(folder, "");
  if (!std::ranges::all_of(folder.where(is_checkpoint_name), is_trainer_state_name)) return;
  for (const std::string &name : folder.names) {
    if (const std::optional<Folder> tag = folder.subfolder(name))
      refuse_if_partitioned(*tag, name + "/");
  }
}

void mark_zero_placeholders(Value root, Document &document) {
  if (!lookup_in_root(root, "buffer_names").present() &&
      !lookup_in_root(root, "ds_version").present())
    return;
  const Value module = lookup_in_root(root, "module");
  if (!mapping_of(module)) return;
  const pickle::Array entries =
      module.is(Kind::Dict) ? module.node().items : module.object().entries;
  const std::map<std::string_view, Dims> shapes = parameter_shapes(root, document.heap.budget());

  // A placeholder is empty, or in old releases has one element. The placeholders of tied parameters
  // have no recorded shape, and so look like buffers that are really empty.
  std::vector<std::pair<Value *, Dims>> placeholders;
  bool is_stage_3 = false;
  for (size_t i = 0; i < entries.size; i += 2) {
    const Leaf *leaf = document.leaf(meaning(entries.data[i + 1]));
    if (!leaf || leaf->layout.ndim() != 1 || leaf->layout.count() > 1 || !entries.data[i].is_text())
      continue;
    document.heap.budget().spend(std::ssize(entries.data[i].text()));
    const auto found = shapes.find(entries.data[i].text());
    const bool differs = found != shapes.end() && found->second != leaf->layout.shape;
    is_stage_3 = is_stage_3 || differs;
    if (differs || (found == shapes.end() && leaf->layout.count() == 0))
      placeholders.emplace_back(&entries.data[i + 1], differs ? found->second : leaf->layout.shape);
  }
  if (!is_stage_3 && (!shapes.empty() || placeholders.size() < entries.size / 2)) return;
  for (const auto &[slot, shape] : placeholders) {
    *slot = document.add(Leaf::unreadable(
        document.leaf(meaning(*slot))->layout.dtype, shape,
        concat("DeepSpeed's ZeRO saved only a placeholder for it; ", kWayForward)));
  }
}

}  // namespace tw
