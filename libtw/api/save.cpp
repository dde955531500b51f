#include "writer/save.h"

#include "api/boundary.h"

using namespace tw;
using namespace tw::api;

namespace {

void save_with(const char *path, const tw_value &value, const tw_save_options *given) {
  const tw_save_options options = read_options(given);
  required(path, "path");
  SaveSettings settings{options.format, options.metadata, options.float_dtype,
                        (options.flags & TW_SAVE_PLAIN_OBJECTS) != 0};
  check_flags(options.flags, TW_SAVE_PLAIN_OBJECTS);
  if (options.progress) {
    settings.progress = [&](int64_t done, int64_t total) {
      call_back("the progress callback",
                [&](tw_error *err) { return options.progress(options.context, done, total, err); });
    };
  }
  save(path, value, settings);
}

}  // namespace

tw_status tw_save_value(const char *path, const tw_value *value, const tw_save_options *options,
                        tw_error *err) {
  return guard(err, [&] { save_with(path, required(value, "value"), options); });
}

tw_status tw_save(const char *path, size_t count, const tw_str *names, tw_tensor *const *tensors,
                  const tw_save_options *options, tw_error *err) {
  return guard(err, [&] {
    if (count > 0 && (!names || !tensors))
      fail(TW_ERR_ARGUMENT, "the names or the tensors are NULL");
    std::vector<std::pair<tw_value, tw_value>> entries(count);
    std::vector<const tw_value *> items;
    for (size_t i = 0; i < count; ++i) {
      auto &[key, value] = entries[i];
      key.kind = TW_VALUE_STRING;
      key.text = names[i];
      value.kind = TW_VALUE_TENSOR;
      value.tensor = tensors[i];
      items.insert(items.end(), {&key, &value});
    }
    tw_value dict{};
    dict.kind = TW_VALUE_DICT;
    dict.items = items.data();
    dict.count = items.size();
    save_with(path, dict, options);
  });
}
