#include "driver/entry.h"

#include <cctype>
#include <cstdlib>
#include <mutex>

#include "driver/devices.h"

namespace standin {
namespace {

struct Settings {
  Settings() {
    for (auto &[name, value] : values) {
      std::string variable = "STANDIN_";
      for (const char letter : name) variable += std::toupper(letter);
      if (const char *given = std::getenv(variable.c_str())) value = given;
    }
  }

  std::map<std::string, std::string> values = {{"devices", "80"},
                                               {"version", "13000"},
                                               {"memory", "1073741824"},
                                               {"multiprocessors", "108"},
                                               {"pools", "1"},
                                               {"ptx", ""},
                                               {"edit", ""},
                                               {"corrupt", ""},
                                               {"fail", ""},
                                               {"dry", "0"},
                                               {"log", ""}};
};

struct Records {
  std::mutex mutex;
  bool is_initialized = false;
  uintptr_t last_handle = 0x1000;
  std::map<std::string, int64_t> counts;
  std::vector<std::string> calls, launches;
  std::string last_error;
};

Records &records() { return global<Records>(); }

void fail_if_asked(const std::string &name) {
  const std::string &request = setting("fail");
  if (!request.starts_with(name + "=")) return;
  fail(static_cast<CUresult>(std::atoi(&request[name.size() + 1])), "the test asked for it");
}

// The text stays valid until the thread's next call of a control.
const char *hand_out(const std::string &text) {
  thread_local std::string copy;
  copy = text;
  return copy.c_str();
}

}  // namespace

CUresult early_entry(std::string_view versioned_name, const std::function<void()> &body) {
  const std::lock_guard lock(records().mutex);
  const std::string name(versioned_name.substr(0, versioned_name.find('_')));
  tally(name);
  tally("calls");
  records().calls.push_back(name);
  try {
    fail_if_asked(name);
    body();
    return CUDA_SUCCESS;
  } catch (const Failure &failure) {
    records().last_error = concat(name, ": ", failure.message);
    return failure.code;
  } catch (const std::exception &error) {
    records().last_error = concat(name, ": ", error.what());
    return CUDA_ERROR_UNKNOWN;
  }
}

CUresult entry(std::string_view name, const std::function<void()> &body) {
  return early_entry(name, [&] {
    if (!records().is_initialized) fail(CUDA_ERROR_NOT_INITIALIZED, "cuInit was not called");
    body();
  });
}

void mark_initialized() { records().is_initialized = true; }

const std::string &setting(const std::string &name) { return global<Settings>().values.at(name); }
int64_t number_setting(const std::string &name) { return std::stoll(setting(name)); }

int64_t tally(const std::string &name, int64_t amount) { return records().counts[name] += amount; }

void record_stream_of_call(CUstream stream) {
  records().calls.back() += concat(" ", reinterpret_cast<uintptr_t>(stream));
}

void record_launch(const std::string &line) {
  tally("launches");
  records().launches.push_back(line);
  if (setting("log").empty()) return;
  std::FILE *file = std::fopen(setting("log").c_str(), "a");
  if (!file) fail(CUDA_ERROR_OPERATING_SYSTEM, "can't write ", setting("log"));
  std::fprintf(file, "%s\n", line.c_str());
  std::fclose(file);
}

uintptr_t new_handle() { return records().last_handle += 16; }

// The controls, which tests/support/cuda.py calls.
extern "C" {

int standin_set(const char *name, const char *value) {
  const std::lock_guard lock(records().mutex);
  auto &values = global<Settings>().values;
  if (!values.contains(name)) return 0;
  values[name] = value;
  return 1;
}

int64_t standin_count(const char *name) {
  const std::lock_guard lock(records().mutex);
  return records().counts[name];
}

const char *standin_call(int index) {
  const std::lock_guard lock(records().mutex);
  return hand_out(records().calls.at(index));
}

const char *standin_launch(int index) {
  const std::lock_guard lock(records().mutex);
  return hand_out(records().launches.at(index));
}

const char *standin_last_error() {
  const std::lock_guard lock(records().mutex);
  return hand_out(records().last_error);
}

void standin_recover() {
  const std::lock_guard lock(records().mutex);
  for (Context &context : contexts()) context.fault.reset();
}

}  // extern "C"

}  // namespace standin
