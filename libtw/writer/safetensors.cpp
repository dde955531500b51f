#include <algorithm>
#include <numeric>

#include "checkpoint/tensors/dtype_codes.h"
#include "core/text.h"
#include "writer/formats.h"

namespace tw {
namespace {

constexpr size_t kMaxHeaderBytes = 100'000'000;  // the safetensors package's limit

std::string metadata_entry(const tw_value &metadata) {
  const auto items = items_of(metadata);
  const auto is_string = [](const tw_value *item) {
    return item->kind == TW_VALUE_STRING && is_utf8(text_of(*item));
  };
  if (metadata.kind != TW_VALUE_DICT || !std::ranges::all_of(items, is_string)) {
    fail(TW_ERR_UNSUPPORTED, "safetensors can't hold this metadata: it must be a dict of strings");
  }
  std::string out = "\"__metadata__\":{";
  for (size_t i = 0; i < items.size(); ++i)
    out += concat(i == 0 ? "" : i % 2 ? ":" : ",", json_string(text_of(*items[i])));
  return out += '}';
}

std::string tensor_entry(const Outgoing &tensor, int64_t begin) {
  const tw_dtype dtype = tensor.dtype;
  Dims shape = tensor.shape();
  if (tensor.name == "__metadata__")
    fail(TW_ERR_UNSUPPORTED, "safetensors can't hold a tensor named __metadata__; rename it");
  if (safetensors_code(dtype).empty() || (dtype == TW_FLOAT4_E2M1FN_X2 && shape.empty())) {
    fail(TW_ERR_UNSUPPORTED, "safetensors can't hold ", quote(tensor.name), ", which is ",
         info(dtype).name, "; convert it, or save as .pt");
  }
  if (dtype == TW_FLOAT4_E2M1FN_X2) shape.back() *= 2;
  std::string sizes;
  for (const int64_t size : shape) sizes += concat(sizes.empty() ? "" : ",", size);
  return concat(json_string(tensor.name), ":{\"dtype\":\"", safetensors_code(dtype),
                "\",\"shape\":[", sizes, "],\"data_offsets\":[", begin, ",", begin + tensor.size(),
                "]}");
}

}  // namespace

void write_safetensors(const tw_value &value, const tw_value *metadata, Output &output) {
  const std::vector<Outgoing> tensors = flat_tensors(value, "safetensors", output);
  // The format allows no gaps, so wider elements go first to keep every tensor aligned. The header
  // keeps the caller's order.
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return info(tensors[i].dtype).size; });
  std::vector<std::string> entries(tensors.size());
  int64_t offset = 0;
  for (const size_t i : order) {
    output.expect(tensors[i]);
    entries[i] = tensor_entry(tensors[i], offset);
    offset += tensors[i].size();
  }
  if (metadata) entries.insert(entries.begin(), metadata_entry(*metadata));

  std::string header = "{", size;
  for (const std::string &entry : entries)
    header.append(header.size() > 1 ? "," : "").append(entry);
  header += '}';
  header.resize(round_up(std::ssize(header), 8), ' ');
  if (header.size() > kMaxHeaderBytes)
    fail(TW_ERR_UNSUPPORTED, "safetensors can't hold a header of over 100 MB; shard the tensors");
  append_numbers(size, uint64_t{header.size()});
  output.write(size);
  output.write(header);
  for (const size_t i : order) output.write(tensors[i]);
}

}  // namespace tw
