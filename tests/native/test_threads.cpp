// The pool: every task runs once, with several callers, more workers than cores, and failures.
// Then the products that use it, from several callers at once. It is at its best under TSan.
//
// usage: test_threads [--rounds=COUNT] [--seed=NUMBER] [--kernel=NAME]...
#include <algorithm>
#include <atomic>
#include <latch>
#include <stdexcept>
#include <thread>
#include <vector>

#include "backend/cpu/thread_pool.h"
#include "check.h"
#include "products/product.h"
#include "products/random.h"
#include "products/settings.h"

namespace {

void run_jobs(int caller) {
  for (int job = 0; job < 1000; ++job) {
    std::vector<int> runs(static_cast<size_t>(job % 37));
    const int threads = 1 + (job + caller) % 6;
    tw::parallel_for(std::ssize(runs), threads, [&](int64_t task) { ++runs[task]; });
    CHECK(std::ranges::count(runs, 1) == std::ssize(runs));

    bool caught = false;
    try {
      tw::parallel_for(20, threads, [&](int64_t task) {
        if (task == job % 20) throw std::runtime_error("a task failed");
      });
    } catch (const std::runtime_error &) {
      caught = true;
    }
    CHECK(caught);
  }
}

// Neither task can end unless another thread takes the other, even after the workers fell asleep.
void test_workers_take_part() {
  for (int round = 0; round < 20; ++round) {
    std::atomic<int> arrived = 0;
    tw::parallel_for(2, 2, [&](int64_t) {
      ++arrived;
      while (arrived < 2) std::this_thread::yield();
    });
    std::this_thread::sleep_for(std::chrono::microseconds(20 * round));
  }
}

// One for each path of the driver, and just large enough to be split.
Case shared_case(int index) {
  const Types types = random_types();
  Case spec = std::data<Case>({{types, 70, 200, 300},
                               {types, 1, 900, 600},
                               {types, 1500, 64, 48},
                               {types, 900, 2, 600},
                               {types, 24, 64, 64, {6, 8}},
                               {types, 5, 300, 1800}})[index % 6];
  if (!types.is_layer()) spec.b_batch = spec.a_batch;
  if (index % 6 == 2) {
    spec.gather = {TW_INT64, 300};
    if (!types.is_integer()) spec.scatter = {TW_INT32, 40};
  }
  spec.a_layout = Layout::plain(one_in(4));
  spec.b_layout = Layout::plain(one_in(2));
  spec.randomize_epilogue();
  return spec;
}

// Callers share one layer, if the product has one, and contend for the workers while the number of
// those changes. Each must get the bits that one thread got alone.
void test_concurrent_callers(const Case &spec, const char *kernel) {
  const auto same_operands = rng;
  Product first(spec);
  first.require(first.run(kernel, 1) == TW_OK, kernel, first.error.message);
  const Bytes expected = first.c.bytes();
  const Layer layer = spec.types.is_layer() ? first.make_layer(kernel) : nullptr;

  constexpr int kCallers = 3;
  std::latch ready(kCallers);
  const auto call = [&](int caller) {
    rng = same_operands;
    Product product(spec);
    ready.arrive_and_wait();
    for (int repeat = 0; repeat < 3; ++repeat) {
      OK(tw_set_num_threads, 2 + (caller + 2 * repeat) % 5);
      const int32_t cap = caller == repeat ? 2 : 0;
      product.c.assign(product.c_before);
      const tw_status status = layer ? product.apply(layer, cap) : product.run(kernel, cap);
      product.require(status == TW_OK, kernel, product.error.message);
      product.require(product.c.bytes() == expected, kernel, "another caller changed the result");
    }
  };
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < kCallers; ++caller) callers.emplace_back(call, caller);
}

void test_pool() {
  test_workers_take_part();
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 4; ++caller) callers.emplace_back(run_jobs, caller);
}

}  // namespace

int main(int argc, char **argv) {
  const Settings settings(argc, argv);
  CHECK(settings.words.empty());
  test_pool();
  rng.seed(settings.seed);
  for (int i = 0; i < 3 * settings.rounds; ++i) {
    const char *kernel = settings.kernels[between(0, std::ssize(settings.kernels) - 1)];
    test_concurrent_callers(shared_case(i), kernel);
  }
}
