// Entry points that concern the library as a whole.
#include "api/boundary.h"
#include "backend/cpu/thread_pool.h"

using namespace tw;
using namespace tw::api;

namespace {

const DTypeInfo *find_dtype(tw_dtype dtype) {
  return dtype >= 0 && dtype < std::ssize(kAllDTypes) ? &info(dtype) : nullptr;
}

}  // namespace

uint32_t tw_abi_version(void) { return TW_ABI_VERSION; }

const char *tw_version(void) { return TW_VERSION_STRING; }

tw_str tw_cstr(const char *text) { return {text, text ? std::strlen(text) : 0}; }

const char *tw_dtype_name(tw_dtype dtype) {
  const DTypeInfo *found = find_dtype(dtype);
  return found ? found->name : nullptr;
}

size_t tw_dtype_size(tw_dtype dtype) {
  const DTypeInfo *found = find_dtype(dtype);
  return found ? static_cast<size_t>(found->size) : 0;
}

tw_status tw_set_num_threads(int32_t count, tw_error *err) {
  return guard(err, [&] { set_num_threads(count); });
}

int32_t tw_get_num_threads(void) {
  int32_t count = 1;
  guard(nullptr, [&] { count = num_threads(); });
  return count;
}
