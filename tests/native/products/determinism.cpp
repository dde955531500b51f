// The bits of a result don't depend on how many threads share the work.
#include "suites.h"

namespace {

constexpr int kCasesPerRound = 6;

// Each is split in another way. The sizes vary, so that the cuts fall inside tiles and between
// them.
Case shape_to_split(int family) {
  const auto about = [](int64_t size) { return between(size, size + size / 4); };
  const Types types = random_types();
  switch (family % 12) {
    case 0: return {types, about(130), about(200), about(250)};
    case 1: return {types, 1, about(1100), about(800)};
    case 2: {
      Case spec{types, about(4000), about(48), about(32)};
      spec.gather = {TW_INT32, about(500)};
      if (!types.is_integer()) spec.scatter = {TW_INT64, pick<int64_t>({5, about(1000)})};
      return spec;
    }
    case 3: {
      Case spec{types, about(30), about(50), about(40), {4, 17}};
      if (!types.is_layer()) spec.b_batch = pick<Shape>({{4, 17}, {17}, {4, 1}});
      return spec;
    }
    case 4: return {types, about(20), about(70), about(4000)};
    case 5: return {types, about(1100), between(1, 4), about(800)};
    case 6: return {types, between(2, 12), about(700), about(1100)};
    case 7: return {types, about(8000), about(20), about(30)};
    case 8: return {plain_floats(true), about(9000), between(1, 8), between(1, 40)};
    case 9: return {plain_floats(true), about(250), between(2, 8), about(1100)};
    case 10:
      return {plain_floats(false), between(2, 9), between(2, 9), between(2, 9), {3, 900}, {900}};
    default: {
      Case spec{types, about(10), about(1500), about(400)};
      if (!types.is_integer()) spec.scatter = {TW_INT32, 4};
      return spec;
    }
  }
}

void test_thread_counts(const Settings &settings, Case spec) {
  spec.a_layout = Layout::plain(one_in(4));
  spec.b_layout = Layout::plain(one_in(2));
  if (one_in(5)) spec.randomize_layouts();
  if (one_in(2)) spec.randomize_epilogue();
  Product product(spec);
  const std::vector<Interval> expected = expected_result(product);
  for (const char *kernel : settings.kernels) {
    Bytes alone;
    for (const int threads : {1, 2, 3, 7, 64}) {
      product.require(product.run(kernel, threads) == TW_OK, kernel, product.error.message);
      if (threads == 1) {
        alone = product.c.bytes();
        product.require(std::ranges::equal(expected, product.c.values(), &Interval::contains),
                        kernel, "one thread gives a wrong result");
      }
      const std::string complaint = std::to_string(threads) + " threads give other bits than one";
      product.require(product.c.bytes() == alone, kernel, complaint.c_str());
    }
    product.require(product.c.filler_is_intact(), kernel, "a gap in C was written");
  }
}

}  // namespace

void test_determinism(const Settings &settings) {
  OK(tw_set_num_threads, 64);
  for (int i = 0; i < kCasesPerRound * settings.rounds; ++i)
    test_thread_counts(settings, shape_to_split(i));
  // Enough work for all 64.
  for (int i = 0; i < settings.rounds / 10; ++i)
    test_thread_counts(settings, {random_types(), 500, 530, 600});
}
