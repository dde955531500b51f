// The zip that torch.save writes, kept to what torch.load(weights_only=True) accepts.
#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "checkpoint/document/name_table.h"
#include "checkpoint/quantized/config.h"
#include "checkpoint/rules/safe_globals.h"
#include "checkpoint/tensors/dtype_codes.h"
#include "checkpoint/tensors/quantized.h"
#include "checkpoint/tensors/sparse.h"
#include "core/text.h"
#include "writer/formats.h"
#include "writer/pickler.h"
#include "writer/storage_plan.h"
#include "writer/zip_writer.h"

namespace tw {
namespace {

struct FoundTensors {
  std::vector<const tw_value *> values;
  std::vector<Outgoing> tensors;  // one for each of `values`
};

// Every dense tensor under `root`, once, in an order that depends only on the value.
FoundTensors find_tensors(const tw_value &root, const Output &output) {
  // The end of a long name is enough for a message, so only this many bytes are kept.
  constexpr size_t kMaxNameBytes = 256;
  FoundTensors found;
  std::deque<std::pair<const tw_value *, std::string>> queue = {{&root, ""}};
  std::unordered_set<const tw_value *> seen = {&root};
  for (; !queue.empty(); queue.pop_front()) {
    const auto &[value, name] = queue.front();
    if (value->kind == TW_VALUE_TENSOR && !is_in_parts(*value)) {
      found.values.push_back(value);
      found.tensors.push_back(output.outgoing(name.empty() ? "tensor" : name, tensor_of(*value)));
      continue;
    }
    const auto items = items_of(*value);
    for (size_t i = 0; i < items.size(); ++i) {
      if (!(items[i]->kind == TW_VALUE_TENSOR || items[i]->count > 0) ||
          !seen.insert(items[i]).second)
        continue;
      std::string inner = name;
      if (value->kind != TW_VALUE_OBJECT && value->kind != TW_VALUE_TENSOR) {
        if (!inner.empty()) inner += '.';
        inner += value->kind == TW_VALUE_DICT ? key_name(*items[i - i % 2]) : std::to_string(i);
      }
      queue.emplace_back(items[i],
                         inner.substr(inner.size() - std::min(inner.size(), kMaxNameBytes)));
    }
  }
  return found;
}

class ValueWriter : public Pickler {
 public:
  ValueWriter(const Output &output, const StoragePlan &plan,
              std::span<const tw_value *const> tensors)
      : output_(output), plan_(plan) {
    for (size_t i = 0; i < tensors.size(); ++i) placements_[tensors[i]] = &plan.placements[i];
  }

  void write(const tw_value &value) {
    switch (value.kind) {
      case TW_VALUE_NONE: return op(kNone);
      case TW_VALUE_BOOL: return boolean(value.integer != 0);
      case TW_VALUE_INT: return integer(value.integer);
      case TW_VALUE_BIG_INT: return integer(text_of(value));
      case TW_VALUE_FLOAT: return real(value.real);
      case TW_VALUE_STRING: return string(text_of(value));
      case TW_VALUE_BYTES: return byte_string(text_of(value));
      case TW_VALUE_GLOBAL: return safe_global(text_of(value));
      default: break;
    }
    if (const tw_value *plain = stand_in_for(value)) return write(*plain);
    const auto [known, added] = memo_.try_emplace(&value);
    if (!added && !known->second)
      refuse("a cycle that passes through a tuple, a set or an object's arguments");
    if (!added) return recall(*known->second);
    if (++depth_ > kMaxPickleDepth) refuse("nesting deeper than ", kMaxPickleDepth);
    write_shareable(value);
    --depth_;
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts &...what) const {
    fail(TW_ERR_UNSUPPORTED, "a .pt for torch's safe mode can't hold ", what...,
         path_.empty() ? "" : concat(", at ", quote(path_.substr(1))),
         "; replace it with dicts, lists, numbers, strings or tensors");
  }

  // Any kind of mapping that the safe mode refuses is written as a dict.
  const tw_value *stand_in_for(const tw_value &value) {
    const std::string_view type = class_of(value);
    if (type.empty() || is_safe_global(type)) return nullptr;
    const tw_value *entries = items_of(value)[TW_OBJECT_ASSIGNED];
    if (entries->kind == TW_VALUE_DICT) return entries;
    return type == "collections.defaultdict" ? &stand_ins_.make(TW_VALUE_DICT) : nullptr;
  }

  void safe_global(std::string_view name) {
    if (!is_safe_global(name)) refuse(quote(name));
    global(name);
  }

  void keep(const tw_value &value) { memo_[&value] = remember(); }

  void write_shareable(const tw_value &value) {
    switch (value.kind) {
      case TW_VALUE_TENSOR: tensor(value); break;
      case TW_VALUE_TUPLE: marked(value, kTuple); break;
      case TW_VALUE_SET:
        global("builtins.set");
        marked(value, kTuple);
        op(kTuple1);
        op(kReduce);
        break;
      case TW_VALUE_BYTE_ARRAY:
        global("builtins.bytearray");
        byte_string(text_of(value));
        op(kTuple1);
        op(kReduce);
        break;
      // Lists and dicts are memoized before they are filled, so that they may contain themselves.
      case TW_VALUE_LIST:
      case TW_VALUE_DICT:
        op(value.kind == TW_VALUE_LIST ? kEmptyList : kEmptyDict);
        keep(value);
        return marked(value, value.kind == TW_VALUE_LIST ? kAppends : kSetItems);
      case TW_VALUE_OBJECT: return object(value);
      case TW_VALUE_FROZEN_SET: refuse("a frozenset");
      default: fail(TW_ERR_ARGUMENT, "there is no kind of value with the number ", value.kind);
    }
    keep(value);
  }

  void marked(const tw_value &container, Op closing) {
    const auto items = items_of(container);
    const size_t path_size = path_.size();
    NameTable keys;
    op(kMark);
    for (size_t i = 0; i < items.size(); ++i) {
      if (container.kind != TW_VALUE_DICT) {
        path_ += concat(".", i);
      } else {
        const tw_value &key = *items[i++];
        if (key.kind == TW_VALUE_STRING && !keys.insert(text_of(key)).second)
          fail(TW_ERR_ARGUMENT, "the name ", quote(text_of(key)), " is given twice");
        write(key);
        path_ += concat(".", key_name(key));
      }
      write(*items[i]);
      path_.resize(path_size);
    }
    op(closing);
  }

  void object(const tw_value &value) {
    const auto parts = items_of(value);
    const auto has = [&](int part) { return parts[part]->kind != TW_VALUE_NONE; };
    if (parts[TW_OBJECT_CALLABLE]->kind != TW_VALUE_GLOBAL) refuse("an object that has no class");
    const std::string_view type = text_of(*parts[TW_OBJECT_CALLABLE]);
    safe_global(type);
    if (!is_safe_object(value)) refuse("this instance of ", quote(type));
    // A mapping's entries include those among its arguments.
    if (has(TW_OBJECT_ASSIGNED)) {
      op(kEmptyTuple);
    } else {
      write(*parts[TW_OBJECT_ARGS]);
    }
    op(kReduce);
    keep(value);
    if (has(TW_OBJECT_ASSIGNED)) marked(*parts[TW_OBJECT_ASSIGNED], kSetItems);
    if (!has(TW_OBJECT_STATE)) return;
    write(*parts[TW_OBJECT_STATE]);
    op(kBuild);
  }

  void no_hooks() {
    call("collections.OrderedDict", [] {});
  }

  // Writes a storage's persistent id. If `type` is empty, the class is the typed storage for the
  // dtype, or UntypedStorage if the dtype has none.
  void storage(const Placement &placement, std::string_view type = "") {
    const Outgoing &elements = plan_.storages[placement.storage];
    const std::string_view code = torch_code(elements.dtype);
    op(kMark);
    string("storage");
    global(!type.empty()   ? concat("torch.", type)
           : !code.empty() ? concat("torch.", code, "Storage")
                           : "torch.storage.UntypedStorage");
    string(std::to_string(placement.storage));
    string("cpu");
    integer(code.empty() ? elements.size() : elements.tensor.layout().count());
    op(kTuple);
    op(kPersistentId);
  }

  template <class Arguments>
  void call(std::string_view function, const Arguments &arguments) {
    safe_global(function);
    op(kMark);
    arguments();
    op(kTuple);
    op(kReduce);
  }

  void tensor(const tw_value &value) {
    const bool requires_grad = value.integer & TW_TENSOR_REQUIRES_GRAD;
    const auto data = [&](bool tracked) {
      is_in_parts(value) ? from_parts(value, tracked) : dense(value, tracked);
    };
    if (!(value.integer & TW_TENSOR_PARAMETER)) return data(requires_grad);
    call("torch._utils._rebuild_parameter", [&] {
      data(false);
      boolean(requires_grad);
      no_hooks();
    });
  }

  void dense(const tw_value &value, bool requires_grad) {
    const Placement &placement = *placements_.at(&value);
    const tw_dtype dtype = plan_.storages[placement.storage].dtype;
    const bool typed = !torch_code(dtype).empty();
    call(typed ? "torch._utils._rebuild_tensor_v2" : "torch._utils._rebuild_tensor_v3", [&] {
      storage(placement);
      integer(placement.offset);
      sizes(tensor_of(value).layout().shape);
      sizes(placement.strides);
      boolean(requires_grad);
      no_hooks();
      if (!typed) global(concat("torch.", info(dtype).name));
    });
  }

  void from_parts(const tw_value &value, bool requires_grad) {
    const std::string_view form = text_of(value);
    const auto parts = items_of(value);
    const SparseLayout *layout = sparse_layout(concat("torch.", form));
    if (layout && parts.size() == 4) return sparse(*layout, parts);
    if (form == "quantized" && parts.size() == 6) return quantized(parts);
    if (form != "meta" || parts.size() != 3)
      fail(TW_ERR_ARGUMENT, "a tensor in the form ", quote(form), " has the wrong parts");
    call("torch._utils._rebuild_meta_tensor_no_storage", [&] {
      safe_global(concat("torch.", text_of(*parts[1])));
      write(*parts[0]);
      write(*parts[2]);
      boolean(requires_grad);
    });
  }

  void sparse(const SparseLayout &layout, std::span<const tw_value *const> parts) {
    call("torch._utils._rebuild_sparse_tensor", [&] {
      call("torch.serialization._get_layout", [&] { string(concat("torch.", layout.name)); });
      op(kMark);
      for (const tw_value *part : parts.subspan(1, layout.compressed ? 3 : 2)) write(*part);
      call("torch.Size", [&] { write(*parts[0]); });
      if (!layout.compressed) write(*parts[3]);
      op(kTuple);
    });
  }

  void quantized(std::span<const tw_value *const> parts) {
    const QuantizedType *type = quantized_type(text_of(*parts[1]));
    const auto raw = placements_.find(parts[2]);
    if (!type || raw == placements_.end() || raw->second->offset != 0 ||
        tensor_of(*parts[2]).layout().dtype != type->stored) {
      refuse("a quantized tensor with no whole storage");
    }
    if (output_.settings().float_dtype != TW_DTYPE_UNKNOWN)
      refuse("a quantized tensor's scales in another dtype");
    call("torch._utils._rebuild_qtensor", [&] {
      storage(*raw->second, type->storage_class);
      for (const int part : {3, 0, 4, 5}) write(*parts[part]);
      boolean(false);
      no_hooks();
    });
  }

  const Output &output_;
  const StoragePlan &plan_;
  std::unordered_map<const tw_value *, const Placement *> placements_;
  // The memo index of each value. An entry is empty while its value is being written.
  std::unordered_map<const tw_value *, std::optional<uint32_t>> memo_;
  ValueArena stand_ins_;
  std::string path_;
  size_t depth_ = 0;
};

}  // namespace

bool is_safe_object(const tw_value &object) {
  const auto parts = items_of(object);
  const auto has = [&](int part) { return parts[part]->kind != TW_VALUE_NONE; };
  const std::string_view type = class_of(object);
  const bool is_ordered = type == "collections.OrderedDict";
  return is_safe_global(type) && parts[TW_OBJECT_ARGS]->kind == TW_VALUE_TUPLE &&
         !has(TW_OBJECT_KWARGS) && (!has(TW_OBJECT_STATE) || is_ordered) &&
         (!has(TW_OBJECT_APPENDED) ||
          (type == "torch.Size" && parts[TW_OBJECT_APPENDED]->kind == TW_VALUE_LIST)) &&
         (!has(TW_OBJECT_ASSIGNED) || ((is_ordered || type == "collections.Counter") &&
                                       parts[TW_OBJECT_ASSIGNED]->kind == TW_VALUE_DICT));
}

void write_torch_zip(const tw_value &value, std::string_view scheme_record, Output &output) {
  const FoundTensors found = find_tensors(value, output);
  const StoragePlan plan = plan_storages(found.tensors);
  for (const Outgoing &storage : plan.storages) output.expect(storage);
  ValueWriter pickle(output, plan, found.values);
  pickle.write(value);
  pickle.op(Pickler::kStop);

  ZipWriter zip(output);
  zip.add("archive/data.pkl", pickle.bytes());
  zip.add("archive/byteorder", "little");
  for (size_t i = 0; i < plan.storages.size(); ++i)
    zip.add(concat("archive/data/", i), "", &plan.storages[i]);
  if (!scheme_record.empty()) zip.add(concat("archive/", quantized::kSchemeRecord), scheme_record);
  zip.add("archive/version", "3\n");
  zip.finish();
}

}  // namespace tw
