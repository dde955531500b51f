#include "checkpoint/formats/file_names.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>

#include "core/error.h"
#include "core/os/os.h"

namespace tw {
namespace {

constexpr std::string_view kDigits = "0123456789";

}  // namespace

Folder::Folder(std::string location) : path(std::move(location)), names(os::list_folder(path)) {
  std::erase_if(names, [](std::string_view name) { return name.starts_with("._"); });
}

bool Folder::has(std::string_view name) const {
  return std::ranges::binary_search(names, name, std::less());
}

Names Folder::where(bool (*wanted)(std::string_view name)) const {
  Names found;
  std::ranges::copy_if(names, std::back_inserter(found), wanted);
  return found;
}

std::optional<Folder> Folder::subfolder(std::string_view name) const {
  try {
    const std::string inner = concat(path, name, "/");
    if (os::file_info(inner)) return Folder(inner);
  } catch (const Error &error) {
    if (error.os_error() != EACCES && error.os_error() != ELOOP) throw;
  }
  return std::nullopt;
}

bool is_checkpoint_name(std::string_view name) {
  constexpr std::array kExtensions{".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".pt2", ".npz"};
  // transformers pickles only its settings under this name.
  return name != "training_args.bin" &&
         std::ranges::any_of(kExtensions, [&](auto ending) { return name.ends_with(ending); });
}

bool may_be_checkpoint_name(std::string_view name) {
  constexpr std::array kExtensions{".pth.tar", ".pt.tar", ".ptl", ".pkl",
                                   ".pickle",  ".joblib", ".npy"};
  return is_checkpoint_name(name) ||
         std::ranges::any_of(kExtensions, [&](auto ending) { return name.ends_with(ending); });
}

bool is_index_name(std::string_view name) {
  if (!name.ends_with(".json")) return false;
  return name.ends_with(".index.json") || name.find(".safetensors.index.") != name.npos ||
         name.find(".bin.index.") != name.npos;
}

bool is_trainer_state_name(std::string_view name) {
  constexpr std::array kStarts{"optim",     "extra_state",  "rng",    "random_states",
                               "scheduler", "lr_scheduler", "scaler", "sampler"};
  return std::ranges::any_of(kStarts, [&](auto start) { return name.starts_with(start); });
}

std::optional<Numbered> number_at(std::string_view name, size_t position) {
  if (position >= name.size() || kDigits.find(name[position]) == kDigits.npos) return std::nullopt;
  int32_t number = 0;
  const auto [end, error] =
      std::from_chars(name.data() + position, name.data() + name.size(), number);
  if (error != std::errc()) return std::nullopt;
  return Numbered{name.substr(0, position), number, {end, name.data() + name.size()}};
}

std::optional<int64_t> number_between(std::string_view name, std::string_view before,
                                      std::string_view after) {
  const std::optional<Numbered> found = number_at(name, before.size());
  if (!found || found->before != before || found->after != after) return std::nullopt;
  return found->number;
}

std::optional<ShardName> shard_name(std::string_view name) {
  constexpr std::string_view kOf = "-of-";
  const size_t of = name.rfind(kOf);
  if (of == name.npos) return std::nullopt;
  const std::optional<Numbered> shard = number_at(name,
                                                  name.substr(0, of).find_last_not_of(kDigits) + 1),
                                count = number_at(name, of + kOf.size());
  if (!shard || !count) return std::nullopt;
  return ShardName{*shard, count->number};
}

}  // namespace tw
