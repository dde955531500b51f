// What every entry point shares: the lock, the settings, the records for tests, and handles.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "failure.h"

namespace standin {

// Runs an entry point under the one lock, records the call, and turns a Failure into its code.
// `name` is __func__.
CUresult entry(std::string_view name, const std::function<void()> &body);
// The same, for the few that may be called before cuInit.
CUresult early_entry(std::string_view name, const std::function<void()> &body);
void mark_initialized();

const std::string &setting(const std::string &name);
int64_t number_setting(const std::string &name);

// Adds to one of the counts that tests read, and returns it.
int64_t tally(const std::string &name, int64_t amount = 1);
void record_stream_of_call(CUstream stream);
void record_launch(const std::string &line);

// The one `State` of the process. It is never destroyed, since libraries call a driver from their
// own destructors.
template <class State>
State &global() {
  static State *const state = new State;
  return *state;
}

// A number that is no other handle, nor one of the special streams.
uintptr_t new_handle();

// The living objects behind one kind of handle. Handles aren't pointers, and are never reused.
template <class Handle, class Object>
struct Handles {
  Handle add(std::shared_ptr<Object> object) {
    const auto handle = reinterpret_cast<Handle>(new_handle());
    objects[handle] = std::move(object);
    return handle;
  }

  std::shared_ptr<Object> get(Handle handle) const {
    const auto found = objects.find(handle);
    if (found == objects.end()) fail(CUDA_ERROR_INVALID_HANDLE, "the handle is unknown or stale");
    return found->second;
  }

  void remove(Handle handle) {
    get(handle);
    objects.erase(handle);
  }

  std::map<Handle, std::shared_ptr<Object>> objects;
};

}  // namespace standin
