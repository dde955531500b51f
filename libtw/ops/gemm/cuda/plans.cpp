// After its checksum, a file of the cache holds words that spaces separate:
//
//   PROBLEM.plan   the fields of the Problem, the kernel's name, and the splits
//   NAME.kernel    the kernel that it is like, its tile, its threads and shared bytes, and its PTX
#include "ops/gemm/cuda/plans.h"

#include <algorithm>
#include <type_traits>

#include "backend/cuda/per_device.h"
#include "core/text.h"

namespace tw::cuda {
namespace {

constexpr int kMostSplits = 1024, kLargestTile = 4096;
constexpr size_t kMostChosen = 4096;

constinit PerDevice<Plans> all_plans;

std::string words(const auto &...values) { return concat(concat(values, " ")...); }

// Moves the first word of `text` into `value`. A space must follow the word.
template <class T>
bool take_word(std::string_view &text, T &value) {
  const size_t end = text.find(' ');
  if (end == 0 || end == text.npos) return false;
  const std::string_view word = text.substr(0, end);
  text.remove_prefix(end + 1);
  if constexpr (std::is_same_v<T, std::string>) {
    value = word;
    return true;
  } else {
    const std::optional<int64_t> number = parse_number<int64_t>(word);
    value = static_cast<T>(number.value_or(0));
    return number == static_cast<int64_t>(value);
  }
}

// Reads the first words of a file into `values`, and returns the rest of the file.
std::string read_words(const Cache &cache, const std::string &file, auto &...values) {
  const std::string text = cache.read(file).value_or("");
  std::string_view rest = text;
  if (!(take_word(rest, values) && ...)) fail(TW_ERR_FORMAT, quote(file), " is damaged");
  return std::string(rest);
}

// The cache only makes products faster, so a file or a folder that can't be used is skipped.
void unless_unusable(const auto &restore) {
  try {
    restore();
  } catch (const Error &) {
  }
}

}  // namespace

Plans &Plans::of(const Device &device) {
  return all_plans.get(device.index, [&] {
    auto made = std::make_unique<Plans>(device);
    unless_unusable([&] { made->restore_all(); });
    return made;
  });
}

const KernelInfo &Plans::named(std::string_view name) const {
  const KernelInfo *const kernel = as_product(find_kernel(device_, name));
  if (!kernel) fail(TW_ERR_ARGUMENT, "there is no GPU kernel for products called ", quote(name));
  return *kernel;
}

void Plans::add_tile(const Function &function, std::string_view like, Tile tile) const {
  auto kernel = std::make_shared<KernelInfo>(named(like));
  if (std::min({tile.m, tile.n, tile.k}) < 1 || std::max({tile.m, tile.n, tile.k}) > kLargestTile) {
    fail(TW_ERR_ARGUMENT, "a tile's sizes are from 1 to ", kLargestTile, ", not ",
         Dims{tile.m, tile.n, tile.k});
  }
  kernel->tile = tile;
  if (!kernel->like) kernel->like = kernel->name;
  add_kernel(std::move(kernel), function);
}

Plan Plans::make(const Problem &problem, std::string_view name, int splits) const {
  const KernelInfo &kernel = named(name);
  check_serves(kernel, problem);
  const int most = kernel.family == Family::Skinny ? Grid::kMaxCluster : kMostSplits;
  if (splits < 0 || splits > most) {
    fail(TW_ERR_ARGUMENT, "K is split into 1 to ", most, " parts, not ", splits);
  }
  return {&kernel, splits ? splits : choose_splits(problem, kernel, device_)};
}

Plan Plans::find(const Queue &queue, const Problem &problem) {
  std::optional<Plan> plan;
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = plans_.find(problem); found != plans_.end()) plan = found->second;
    const auto chosen = plan ? chosen_.end() : chosen_.find(problem);
    if (chosen != chosen_.end()) return chosen->second;
  }
  if (plan && (!plan->is_restored || passes_check(queue, plan->kernel->name))) return *plan;
  plan = choose_plan(problem, device_, Among::All);
  if (!plan->kernel->architecture.is_portable() && !passes_check(queue, plan->kernel->name)) {
    plan = choose_plan(problem, device_, Among::Portable);
  }
  const std::lock_guard lock(mutex_);
  if (chosen_.size() == kMostChosen) chosen_.clear();
  chosen_.emplace(problem, *plan);
  return *plan;
}

void Plans::set(const Problem &problem, std::optional<Plan> plan) {
  const std::lock_guard lock(mutex_);
  if (plan) {
    plans_.insert_or_assign(problem, *plan);
  } else {
    plans_.erase(problem);
  }
}

// Each plan has a file of its own, so that processes which tune at once lose none of their plans.
void Plans::save(const Problem &problem) {
  const Queue queue(device_, 0);
  const Plan plan = find(queue, problem);
  const KernelInfo &kernel = *plan.kernel;
  const Cache cache(device_, "gemm");
  if (kernel.like) {
    const std::string *const ptx = ready(queue, kernel.name).ptx();
    if (!ptx) fail(TW_ERR_UNSUPPORTED, "the kernel ", quote(kernel.name), " is not PTX");
    const auto [m, n, k] = kernel.tile;
    cache.write(concat(kernel.name, ".kernel"),
                words(kernel.like, m, n, k, kernel.threads, kernel.shared_bytes) + *ptx);
  }
  const auto &[a, b, m, n, k, batch, layout, allows_tf32] = problem;
  const std::string key = words(info(a).name, info(b).name, m, n, k, batch, layout.a_along_k,
                                layout.b_along_k, allows_tf32);
  std::string file = key;
  std::ranges::replace(file, ' ', '-');
  file.back() = '.';
  cache.write(file + "plan", key + words(kernel.name, plan.splits));
}

void Plans::restore_all() {
  const Cache cache(device_, "gemm");
  for (const std::string &file : cache.names()) {
    if (file.ends_with(".plan")) unless_unusable([&] { restore_plan(cache, file); });
  }
}

void Plans::restore_plan(const Cache &cache, const std::string &file) {
  Problem problem{};
  std::string a, b, kernel;
  int splits = 0;
  read_words(cache, file, a, b, problem.m, problem.n, problem.k, problem.batch,
             problem.layout.a_along_k, problem.layout.b_along_k, problem.allows_tf32, kernel,
             splits);
  problem.a = dtype_named(a);
  problem.b = dtype_named(b);
  if (!find_kernel(device_, kernel)) restore_kernel(cache, kernel);
  Plan plan = make(problem, kernel, std::max(splits, 1));
  plan.is_restored = true;
  set(problem, plan);
}

void Plans::restore_kernel(const Cache &cache, const std::string &name) const {
  std::string like;
  Tile tile{};
  int threads = 0, shared_bytes = 0;
  const std::string ptx =
      read_words(cache, name + ".kernel", like, tile.m, tile.n, tile.k, threads, shared_bytes);
  add_tile(Function(device_, ptx.c_str(), name, threads, shared_bytes), like, tile);
}

}  // namespace tw::cuda
