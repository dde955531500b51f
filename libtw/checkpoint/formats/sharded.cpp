// A model in several files, with a JSON index whose "weight_map" gives each tensor's file.
#include <deque>

#include "checkpoint/cursor.h"
#include "checkpoint/formats/formats.h"
#include "checkpoint/json.h"
#include "checkpoint/naming.h"
#include "checkpoint/values.h"
#include "core/text.h"

namespace tw {
namespace {

struct Shard {
  Named tensors;
  size_t used = 0;
};

Shard read_shard(const std::string &folder, std::string_view name, Document &document) {
  const Source file = open_indexed_file(folder, name, document);
  return with_context([&] { return quote(name); },
                      [&] {
                        const Value root = read_bytes(file, document).root;
                        return Shard{Naming(document, root).tensors(document.heap.budget(), 0)};
                      });
}

}  // namespace

Value read_sharded(const Source &index, const std::string &folder, Document &document) {
  const Value json = decode_json(index.peek(index.size()).chars(), "its index", document.heap);
  const std::optional<Values> weight_map = mapping_of(lookup(json, "weight_map"));
  if (!weight_map) {
    fail(TW_ERR_FORMAT,
         "this is JSON text, but not a checkpoint's index: it has no weight_map; check the path or "
         "the download");
  }
  NameTable files, listed;
  std::deque<Shard> shards;
  const Value root = document.heap.container(Kind::Dict);
  for (size_t i = 0; i < weight_map->size(); i += 2) {
    const Value name = (*weight_map)[i], file = (*weight_map)[i + 1];
    if (!file.is_text()) fail_damaged("its index gives no file for ", quote(name.text()));
    if (!listed.insert(name.text()).second)
      fail_damaged("its index lists ", quote(name.text()), " twice");
    const auto [number, added] = files.insert(file.text());
    if (added) shards.push_back(read_shard(folder, file.text(), document));
    Shard &shard = shards[number];
    const std::optional<size_t> found = shard.tensors.names.find(name.text());
    if (!found)
      fail_damaged("the tensor ", quote(name.text()), " is missing from the shard ",
                   quote(file.text()));
    ++shard.used;
    document.heap.assign(root, name, shard.tensors.values[*found]);
  }
  for (size_t i = 0; i < shards.size(); ++i) {
    if (const size_t extra = shards[i].tensors.values.size() - shards[i].used; extra > 0) {
      document.warn(
          concat("the shard ", quote(files[i]),
                 " has tensors that the index doesn't list, which were left out: ", extra));
    }
  }
  return root;
}

}  // namespace tw
