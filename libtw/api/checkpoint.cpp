#include <cerrno>

#include "api/boundary.h"
#include "checkpoint/rules/safe_globals.h"
#include "core/os/os.h"

using namespace tw;
using namespace tw::api;

namespace {

tw_open_options read_open_options(const tw_open_options *given) {
  const tw_open_options options = read_options(given);
  check_flags(options.flags,
              TW_OPEN_NO_MMAP | TW_OPEN_SALVAGE | TW_OPEN_MMAP | TW_OPEN_ALLOW_EMPTY | TW_OPEN_RAW);
  if ((options.flags & TW_OPEN_NO_MMAP) && (options.flags & TW_OPEN_MMAP))
    fail(TW_ERR_ARGUMENT, "the options ask both to map the file and not to");
  return options;
}

OpenSettings settings_of(const tw_open_options &options) {
  Limits limits;
  const auto set = [](int64_t &limit, uint64_t given) {
    if (given != 0) limit = static_cast<int64_t>(std::min<uint64_t>(given, INT64_MAX));
  };
  set(limits.max_depth, options.max_depth);
  set(limits.max_name_bytes, options.max_name_bytes);
  set(limits.max_paths, options.max_paths);
  set(limits.max_pickle_bytes, options.max_pickle_bytes);
  set(limits.max_index_bytes, options.max_index_bytes);
  set(limits.max_expanded_bytes, options.max_expanded_bytes);
  set(limits.max_inflation, options.max_inflation);
  limits.paths_grow = options.max_paths == 0;
  limits.index_grows = options.max_index_bytes == 0;
  using enum OpenSettings::Reading;
  OpenSettings settings{.limits = limits,
                        .reading = options.flags & TW_OPEN_MMAP      ? Mapped
                                   : options.flags & TW_OPEN_NO_MMAP ? AtOpen
                                                                     : OnUse,
                        .salvage = (options.flags & TW_OPEN_SALVAGE) != 0,
                        .allow_empty = (options.flags & TW_OPEN_ALLOW_EMPTY) != 0,
                        .raw = (options.flags & TW_OPEN_RAW) != 0};
  if (options.progress) {
    settings.progress = [progress = options.progress, context = options.context](int64_t done) {
      call_back("the progress callback",
                [&](tw_error *err) { return progress(context, done, 0, err); });
    };
  }
  return settings;
}

// Returns `open()`, and retries after the errors that arise while a save is replacing the model at
// `path`.
template <class Open>
tw_checkpoint *retrying_while_replaced(const char *path, const Open &open) {
  constexpr int kAttempts = 8;
  for (int attempt = 1;; ++attempt) {
    try {
      return open();
    } catch (const Error &error) {
      // The file that was chosen from a folder's listing may be gone by the time it is opened.
      const bool lost_a_file = attempt == 1 && error.os_error() == ENOENT &&
                               os::file_info(path).value_or(os::FileInfo()).is_folder;
      if (!lost_a_file && (error.os_error() != ESTALE || attempt == kAttempts)) throw;
    }
  }
}

}  // namespace

tw_status tw_checkpoint_open(const char *path, const tw_open_options *given, tw_checkpoint **out,
                             tw_error *err) {
  return make_owned(out, err, [&] {
    required(path, "path");
    const tw_open_options options = read_open_options(given);
    const auto read = [&](Document &document) { return read_path(path, document); };
    return retrying_while_replaced(path, [&] {
      return new tw_checkpoint{
          {options.name ? options.name : path, read, false, settings_of(options)}};
    });
  });
}

tw_status tw_checkpoint_open_memory(const void *data, size_t size, const tw_owner *owner,
                                    const tw_open_options *given, tw_checkpoint **out,
                                    tw_error *err) {
  return guard(err, [&] {
    const Bytes lent{owner ? adopt(*owner) : nullptr,
                     static_cast<std::byte *>(const_cast<void *>(data)),
                     static_cast<int64_t>(size)};
    tw_checkpoint *&result = required(out, "out");
    if (size > 0) required(lent.data, "data");
    if (lent.size < 0) fail(TW_ERR_ARGUMENT, "the size is larger than any memory: ", size);
    const tw_open_options options = read_open_options(given);
    const auto read = [&](Document &document) {
      document.note_input(lent.size);
      return read_bytes(Source(owner ? lent : copy_of(lent.chars())), document);
    };
    result = new tw_checkpoint{
        {options.name ? options.name : "<memory>", read, owner != nullptr, settings_of(options)}};
  });
}

void tw_checkpoint_close(tw_checkpoint *checkpoint) { delete checkpoint; }

const char *tw_checkpoint_format(const tw_checkpoint *checkpoint) {
  return checkpoint ? checkpoint->checkpoint.format() : nullptr;
}

size_t tw_checkpoint_count(const tw_checkpoint *checkpoint) {
  return checkpoint ? checkpoint->checkpoint.count() : 0;
}

tw_str tw_checkpoint_name(const tw_checkpoint *checkpoint, size_t index) {
  return index < tw_checkpoint_count(checkpoint) ? to_str(checkpoint->checkpoint.name(index))
                                                 : tw_str{};
}

tw_status tw_checkpoint_tensor(const tw_checkpoint *checkpoint, size_t index, tw_tensor **out,
                               tw_error *err) {
  return make_tensor(out, err, [&] { return unwrap(checkpoint).tensor(index); });
}

tw_status tw_checkpoint_find(const tw_checkpoint *checkpoint, tw_str name, tw_tensor **out,
                             tw_error *err) {
  return make_tensor(out, err, [&] { return unwrap(checkpoint).find(checked_text(name)); });
}

tw_status tw_checkpoint_metadata(const tw_checkpoint *checkpoint, const tw_scalar **out,
                                 size_t *out_count, tw_error *err) {
  return guard(err, [&] {
    required(out, "out");
    required(out_count, "out_count");
    const std::span<const tw_scalar> scalars = unwrap(checkpoint).metadata();
    *out = scalars.data();
    *out_count = scalars.size();
  });
}

const char *tw_checkpoint_warning(const tw_checkpoint *checkpoint, size_t index) {
  if (!checkpoint || index >= checkpoint->checkpoint.warnings().size()) return nullptr;
  return checkpoint->checkpoint.warnings()[index].text.c_str();
}

int32_t tw_checkpoint_warning_kind(const tw_checkpoint *checkpoint, size_t index) {
  if (!tw_checkpoint_warning(checkpoint, index)) return TW_WARNING_REMARK;
  return checkpoint->checkpoint.warnings()[index].kind;
}

tw_status tw_checkpoint_check_whole(const tw_checkpoint *checkpoint, tw_error *err) {
  return guard(err, [&] { unwrap(checkpoint).check_whole(); });
}

const char *tw_checkpoint_problem(const tw_checkpoint *checkpoint, size_t index) {
  if (index >= tw_checkpoint_count(checkpoint)) return nullptr;
  const std::string &problem = checkpoint->checkpoint.leaf(index).problem;
  return problem.empty() ? nullptr : problem.c_str();
}

tw_status tw_checkpoint_tied_to(const tw_checkpoint *checkpoint, size_t index, size_t *out,
                                tw_error *err) {
  return guard(err, [&] { required(out, "out") = unwrap(checkpoint).tied_to(index); });
}

tw_str tw_checkpoint_global(const tw_checkpoint *checkpoint, size_t index, int32_t *allowed) {
  if (!checkpoint || index >= checkpoint->checkpoint.globals().size()) return {};
  const std::string_view name = checkpoint->checkpoint.globals()[index];
  if (allowed) *allowed = is_safe_global(name);
  return to_str(name);
}

tw_status tw_checkpoint_verify(const tw_checkpoint *checkpoint, size_t *out_count, tw_error *err) {
  return guard(err, [&] { required(out_count, "out_count") = unwrap(checkpoint).verify(); });
}

const char *tw_checkpoint_form(const tw_checkpoint *checkpoint, size_t index) {
  if (index >= tw_checkpoint_count(checkpoint)) return nullptr;
  const Leaf &leaf = checkpoint->checkpoint.leaf(index);
  return leaf.parts.present() ? leaf.form : nullptr;
}

const char *tw_checkpoint_scheme(const tw_checkpoint *checkpoint, size_t index, uint64_t *out_bytes,
                                 double *out_bits) {
  if (index >= tw_checkpoint_count(checkpoint)) return nullptr;
  const Leaf &leaf = checkpoint->checkpoint.leaf(index);
  // The raw blocks of a GGUF have the name of their type too, but are bytes and not a weight.
  if (!leaf.scheme || leaf.layout.dtype == TW_UINT8) return nullptr;
  const auto count = static_cast<double>(std::max<int64_t>(leaf.layout.count(), 1));
  if (out_bytes) *out_bytes = static_cast<uint64_t>(leaf.stored_bytes);
  if (out_bits) *out_bits = 8 * static_cast<double>(leaf.stored_bytes) / count;
  return leaf.scheme;
}
