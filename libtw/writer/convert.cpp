#include "writer/convert.h"

#include <algorithm>
#include <map>

#include "checkpoint/quantized/config.h"
#include "checkpoint/rules/safe_globals.h"
#include "checkpoint/walk/tree.h"
#include "core/text.h"
#include "writer/carried_scheme.h"
#include "writer/flat_losses.h"
#include "writer/input_guard.h"
#include "writer/output.h"
#include "writer/plain_value.h"

namespace tw {
namespace {

using enum Notes::Kind;

using Entry = Selection::Entry;

class Conversion {
 public:
  Conversion(const Checkpoint &input, const std::string &path, const ConvertSettings &settings)
      : input_(input), path_(path), settings_(settings), save_(settings.save) {
    with_context([&] { return file_label(path); },
                 [&] {
                   format_ = format_of(path, save_.format);
                   check_float_dtype(save_.float_dtype);
                 });
  }

  Report run() {
    selection_ = select_tensors(input_, settings_, notes_);
    find_problems();
    const tw_value *nested = may_keep_nesting() ? nested_value() : nullptr;
    drop_unreadable();
    carry_scheme();
    const std::vector<int64_t> sizes = plan_dtypes();
    const std::vector<size_t> shard_of = assign_shards(sizes, save_.max_shard_bytes);
    const tw_value &value = nested ? *nested : flat_value(shard_of);
    note_changed_kinds();

    OldFiles replaced;
    save_.approve_erasure = [&](std::string_view name) {
      check_input_survives(input_, replaced, {concat("rounded most of ", name, " to zero")});
    };
    save_.approve = [&](const OldFiles &old_files) {
      replaced = old_files;
      check_input_survives(input_, old_files, notes_.losses);
      if (shard_of.size() > 1 && shard_of.back() > 0 && os::is_taken(old_files.single))
        notes_.add(Change, concat("replaced ", shown(path_), " with shards"));
      if (!old_files.index.empty() && (shard_of.empty() || shard_of.back() == 0))
        notes_.add(Change, concat("removed ", shown(old_files.index), " and its shards"));
    };
    const Saved saved = save(path_, value, save_);
    notes_.add_tensors(Change, "rounded tiny values to zero in ", saved.zeroed);
    note_preferred_model();
    note_stale_config();

    Report report{saved.path, entries_.size(), shard_of.empty() ? 1 : shard_of.back() + 1, 0,
                  std::move(notes_.lines)};
    for (const int64_t size : sizes) report.byte_count += size;
    return report;
  }

 private:
  bool writes_torch() const { return format_ == "torch-zip"; }
  bool converts_floats() const { return save_.float_dtype != TW_DTYPE_UNKNOWN; }
  std::string folder() const { return path_.substr(0, path_.rfind('/') + 1); }
  std::string_view old_name(const Entry &entry) const { return input_.name(entry.index); }
  const Leaf &leaf(const Entry &entry) const { return input_.leaf(entry.index); }

  template <class Predicate>
  Names names_where(const Predicate &predicate) const {
    Names names;
    for (const Entry &entry : entries_) {
      if (predicate(entry)) names.emplace_back(old_name(entry));
    }
    return names;
  }

  void find_problems() {
    for (Entry &entry : entries_) {
      entry.problem =
          entry.group && converts_floats() ? why_no_values(*entry.group) : leaf(entry).problem;
      if (!input_.document().salvage || !entry.problem.empty()) continue;
      try {
        leaf(entry).tensor().read_in_order([](const View &) {});
      } catch (const Error &error) {
        if (error.status() != TW_ERR_FORMAT && error.status() != TW_ERR_UNSUPPORTED) throw;
        entry.problem = error.what();
      }
    }
    // The parts of a quantized weight are written together or not at all.
    std::map<const quantized::Group *, std::string> faults;
    for (const Entry &entry : entries_) {
      if (entry.group && !entry.problem.empty() && !is_carried_wrapper(leaf(entry), entry.group))
        faults.emplace(entry.group, concat("it belongs with ", quote(old_name(entry))));
    }
    for (Entry &entry : entries_) {
      if (!entry.problem.empty() || !faults.contains(entry.group)) continue;
      entry.problem = faults[entry.group] + ", which can't be read";
      drops_readable_parts_ = true;
    }
  }

  // Why a conversion to another dtype finds the parts of a quantized weight, and not its values.
  static std::string why_no_values(const quantized::Group &group) {
    return concat("it is part of the quantized weight ", quote(group.name()),
                  group.weight.present() ? ", which a raw conversion doesn't decode"
                                         : ", which can't be decoded: " + group.problem);
  }

  void carry_scheme() {
    scheme_metadata_ = scheme_.metadata_for(selection_, notes_);
    if (format_ != "safetensors" && !scheme_metadata_.empty())
      save_.scheme_record = json_object(scheme_metadata_);
  }

  void drop_unreadable() {
    std::erase_if(entries_, [&](const Entry &entry) {
      return !converts_floats() && is_carried_wrapper(leaf(entry), entry.group);
    });
    const bool salvages = input_.document().salvage;
    const size_t dropped = std::erase_if(entries_, [&](const Entry &entry) {
      if (entry.problem.empty() || entry.keeps_form) return false;
      if (!salvages && !settings_.skip_unreadable) {
        fail(TW_ERR_UNSUPPORTED, input_.name(), ": tensor ", quote(old_name(entry)), ": ",
             entry.problem,
             "; --skip-unreadable, or the option of that name, leaves such tensors out");
      }
      notes_.add(Loss, concat(salvages ? "lost " : "skipped ", shown(old_name(entry)), ": ",
                              shown(entry.problem)));
      return true;
    });
    if (dropped > 0 && entries_.empty())
      fail(TW_ERR_FORMAT, input_.name(),
           ": none of its tensors can be read, so nothing was written");
  }

  // Returns the bytes that each tensor takes in the output.
  std::vector<int64_t> plan_dtypes() {
    std::vector<int64_t> sizes;
    std::map<tw_dtype, size_t> converted;
    Names counters;
    for (const Entry &entry : entries_) {
      const Tensor tensor = input_.tensor(entry.index);
      const tw_dtype own = tensor.layout().dtype;
      const tw_dtype dtype = saved_dtype(entry.name, tensor, save_.float_dtype);
      sizes.push_back(Outgoing{"", tensor, dtype}.size());
      if (dtype != own) {
        ++converted[own];
      } else if (converts_floats() && own != save_.float_dtype &&
                 info(own).kind == DTypeKind::Float) {
        counters.push_back(entry.name);
      }
    }
    for (const auto &[dtype, count] : converted) {
      notes_.add(Change, concat("converted ", counted(count, "tensor"), " from ", info(dtype).name,
                                " to ", info(save_.float_dtype).name));
    }
    notes_.add_list(Change, "kept the dtype of " + counted(counters.size(), "counter"), counters);
    return sizes;
  }

  const tw_value &read_tree(uint64_t flags) {
    // drop_unreadable() reports the skipped tensors, so this callback needn't.
    const Skip skip = [](std::string_view, const std::string &) {};
    return *tree_.emplace(input_, WalkSettings{TW_TREE_LAZY | flags, skip}).root();
  }

  bool may_keep_nesting() const {
    return writes_torch() && save_.max_shard_bytes == 0 && !selection_.renames &&
           entries_.size() == input_.count() && !drops_readable_parts_ &&
           (!converts_floats() || input_.groups().all.empty());
  }

  // Returns the input's whole value, in which each module becomes the flat dict of its tensors.
  // Returns null if that value would lack any tensor.
  const tw_value *nested_value() {
    const bool keeps_forms = !converts_floats();
    std::map<std::string_view, size_t> by_name;
    for (const Entry &entry : entries_) by_name.emplace(entry.name, entry.index);
    std::vector<bool> in_module(entries_.size());
    // The storage and offset of each written tensor.
    std::set<std::pair<const Storage *, int64_t>> kept;
    Names modules;
    const auto state_dict = [&](const std::string &name,
                                std::string_view type) -> const tw_value & {
      const std::string prefix = name.empty() ? "" : name + ".";
      std::set<size_t> members;
      for (auto at = by_name.lower_bound(prefix);
           at != by_name.end() && at->first.starts_with(prefix); ++at) {
        members.insert(at->second);
      }
      Items items;
      for (const size_t i : members) {
        in_module[i] = true;
        if (!entries_[i].problem.empty()) continue;
        kept.emplace(input_.leaf(i).storage.get(), input_.leaf(i).offset);
        items.insert(items.end(), {&arena_.text(entries_[i].name.substr(prefix.size())),
                                   &arena_.tensor(input_.tensor(i))});
      }
      modules.push_back(name.empty() ? std::string(type) : concat(name, " (", type, ")"));
      return arena_.container(TW_VALUE_DICT, std::move(items));
    };
    PlainValue plain = plain_value(read_tree(TW_TREE_WRAPPERS | (keeps_forms ? TW_TREE_PARTS : 0)),
                                   arena_, state_dict);

    for (const Tensor *tensor : plain.tensors)
      kept.emplace(tensor->storage().get(), tensor->offset());
    const auto in_parts = [&](const Entry &entry) {
      return keeps_forms && leaf(entry).parts.present() && !in_module[entry.index];
    };
    const Names missing = names_where([&](const Entry &entry) {
      return entry.problem.empty() && !in_parts(entry) &&
             !kept.contains({leaf(entry).storage.get(), leaf(entry).offset});
    });
    notes_.add_tensors(
        Loss, "flattened the value, since torch's safe mode can't hold what contains ", missing);
    if (!missing.empty()) return nullptr;

    for (Entry &entry : entries_)
      entry.keeps_form = in_parts(entry) && entry.problem == leaf(entry).problem;
    notes_.add_list(Loss, "flattened the value of each module into a dict of its tensors", modules);
    notes_.add_list(Loss, "replaced with their plain content",
                    {plain.replaced.begin(), plain.replaced.end()});
    notes_.add_list(Loss, "left out values that torch's safe mode can't hold", plain.left_out);
    replaced_classes_ = std::move(plain.replaced);
    const auto is_carried = [&](const auto &entry) { return scheme_.owns(entry.first.text()); };
    if (!std::ranges::all_of(input_.document().annotations, is_carried))
      note_lost_scalars(input_, is_of_scheme_, notes_);
    return plain.root;
  }

  const tw_value &flat_value(const std::vector<size_t> &shard_of) {
    const tw_value &root = read_tree(0);
    const bool was_flat = is_flat_dict(input_.document(), input_.document().root);
    if (!was_flat) notes_.losses.push_back("flattened the nesting");
    const auto is_trained = [&](const Entry &entry) {
      return leaf(entry).flags & (TW_TENSOR_PARAMETER | TW_TENSOR_REQUIRES_GRAD);
    };
    if (std::ranges::any_of(entries_, is_trained))
      notes_.losses.push_back("left out which tensors are Parameters or require gradients");
    if (format_ == "safetensors") {
      Items metadata = scalars_as_metadata(input_, is_of_scheme_, arena_, notes_);
      for (const auto &[key, text] : scheme_metadata_)
        metadata.insert(metadata.end(), {&arena_.text(key), &arena_.text(text)});
      save_.metadata = &arena_.container(TW_VALUE_DICT, std::move(metadata));
    } else {
      note_lost_scalars(input_, is_of_scheme_, notes_);
    }
    note_untied(shard_of);

    Items items;
    for (const Entry &entry : entries_)
      items.insert(items.end(),
                   {&arena_.text(entry.name), &arena_.tensor(input_.tensor(entry.index))});
    // A state dict's attribute _metadata gives the versions of its modules by name, so renaming
    // invalidates it.
    const bool keeps_attributes =
        was_flat && writes_torch() && !selection_.renames && has_only_module_versions(root);
    note_lost_unnamed_values(root, keeps_attributes, notes_);
    return keeps_attributes ? whole_plain_value(arena_.dict_like(root, std::move(items)), arena_)
                            : arena_.container(TW_VALUE_DICT, std::move(items));
  }

  static bool has_only_module_versions(const tw_value &dict) {
    if (class_of(dict) != "collections.OrderedDict") return false;
    const tw_value &state = *dict.items[TW_OBJECT_STATE];
    return state.kind == TW_VALUE_DICT && state.count == 2 &&
           text_of(*state.items[0]) == "_metadata";
  }

  // Tied weights stay tied only within one .pt file.
  void note_untied(const std::vector<size_t> &shard_of) {
    std::map<size_t, size_t> first_shard;
    Names untied;
    for (size_t i = 0; i < entries_.size(); ++i) {
      const auto [first, added] =
          first_shard.emplace(input_.tied_to(entries_[i].index), shard_of[i]);
      if (!added && (!writes_torch() || first->second != shard_of[i]))
        untied.emplace_back(old_name(entries_[i]));
    }
    notes_.add_tensors(Change, "untied ", untied, ", as copies");
  }

  Names decoded_weights() const {
    return names_where([&](const Entry &entry) { return !entry.group && leaf(entry).scheme; });
  }

  // The config files of the output's folder are the user's, and may describe another file there.
  void note_stale_config() {
    pickle::Heap heap(Limits().max_index_bytes);
    if (decoded_weights().empty() || quantized::find_config_in(folder(), heap).value.is(Kind::None))
      return;
    notes_.add(Change,
               "the output is not quantized, but its folder has a quantization config; "
               "remove that before another library loads the output");
  }

  // Notes the values that are written as another kind than they were saved as.
  void note_changed_kinds() {
    const auto made_dense = [&](bool quantized) {
      return names_where([&](const Entry &entry) {
        return leaf(entry).parts.present() && !entry.keeps_form &&
               (leaf(entry).form == std::string_view("quantized")) == quantized;
      });
    };
    notes_.add_tensors(Loss, "dequantized ", made_dense(true), " to float32");
    notes_.add_tensors(Loss, "dequantized ", decoded_weights());
    notes_.add_tensors(Loss, "made ", made_dense(false), " dense");
    const auto is_array = [&](const Entry &entry) { return leaf(entry).flags & TW_TENSOR_NUMPY; };
    if (writes_torch() && input_.globals().size() > 0 && std::ranges::any_of(entries_, is_array))
      notes_.add(Loss, "turned NumPy arrays into tensors");
    notes_.add_list(Loss, "turned storages into tensors",
                    names_where([&](const Entry &entry) { return leaf(entry).is_storage; }));

    Names classes;
    bool has_attributes = false;
    for (size_t i = 0; i < input_.globals().size(); ++i) {
      const std::string name(input_.globals()[i]);
      has_attributes |=
          name.find("._rebuild_from_type") != name.npos || name.ends_with("_with_state");
      if (!is_safe_global(name) && !is_pickling_aid(name) && !replaced_classes_.contains(name))
        classes.push_back(name);
    }
    if (has_attributes)
      notes_.add(Loss, "left out the subclasses and Python attributes of tensors");
    notes_.add_list(Loss, "left out the classes", classes);
  }

  // Whether a global serves only to make tensors or Python's built-in values.
  static bool is_pickling_aid(std::string_view name) {
    constexpr std::string_view kPrefixes[] = {"numpy",      "torch._utils.", "torch.storage.",
                                              "torch.jit.", "builtins.",     "copyreg."};
    return std::ranges::any_of(kPrefixes, [&](auto prefix) { return name.starts_with(prefix); });
  }

  // If a folder holds a model in both of transformers' formats, readers prefer safetensors.
  void note_preferred_model() {
    if (path_ != folder() + "pytorch_model.bin") return;
    for (const char *name : {"model.safetensors", "model.safetensors.index.json"}) {
      if (os::is_taken(folder() + name))
        return notes_.add(Change, concat("the folder still opens as ", name, ", which was kept"));
    }
  }

  const Checkpoint &input_;
  const std::string &path_;
  const ConvertSettings &settings_;
  SaveSettings save_;
  std::string_view format_;
  Selection selection_;
  std::vector<Entry> &entries_ = selection_.entries;
  const CarriedScheme scheme_{input_};
  const OmitScalar is_of_scheme_ = [this](std::string_view name) { return scheme_.owns(name); };
  TextEntries scheme_metadata_;
  bool drops_readable_parts_ = false;
  std::optional<Tree> tree_;
  ValueArena arena_;
  std::set<std::string> replaced_classes_;
  Notes notes_;
};

}  // namespace

Report convert(const Checkpoint &checkpoint, const std::string &path,
               const ConvertSettings &settings) {
  const bool keeps_parts = settings.save.float_dtype == TW_DTYPE_UNKNOWN;
  return Conversion(keeps_parts ? checkpoint.stored() : checkpoint, path, settings).run();
}

}  // namespace tw
