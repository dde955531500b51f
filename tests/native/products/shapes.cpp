// Random shapes, layouts and epilogues, of each family for which the driver has a path.
#include "suites.h"

namespace {

int64_t small_size() { return one_in(40) ? 0 : between(1, pick({3, 20, 140})); }

Case small() { return {random_types(), small_size(), small_size(), small_size()}; }

// Several blocks along the depth.
Case deep() { return {random_types(), between(1, 14), between(1, 40), between(500, 10000)}; }

// Several blocks of columns.
Case wide() {
  const int64_t k = between(1, pick({40, 300, 1200}));
  return {random_types(), between(1, pick({4, 16})),
          between(200, std::min<int64_t>(600000 / k, 20000)), k};
}

Case tall() { return {random_types(), between(300, 3000), between(1, 40), between(1, 70)}; }

Case few_rows() { return {random_types(), between(1, 8), between(1, 300), between(20, 600)}; }

Case few_columns() {
  return {random_types(), between(1, 300), pick<int64_t>({1, between(2, 13)}), between(20, 600)};
}

// Several blocks both ways, and too many rows to read B in place.
Case large() { return {random_types(), between(20, 60), between(260, 600), between(520, 1200)}; }

// Several blocks of rows, each of which has several along the depth.
Case tall_and_deep() {
  const int64_t k = pick({between(260, 300), between(1030, 1500)});
  return {random_types(), 4400000 / k, between(1, 20), k};
}

Case batched() {
  Case spec{random_types(), between(1, pick({1, 8, 30})), between(1, 70), between(0, 70)};
  for (int64_t dims = between(1, 4); dims > 0; --dims) {
    const int64_t size = one_in(40) ? 0 : between(1, 3);
    spec.a_batch.push_back(one_in(4) ? 1 : size);
    spec.b_batch.push_back(one_in(3) ? 1 : size);
  }
  if (one_in(2)) {
    Shape &shorter = one_in(3) ? spec.a_batch : spec.b_batch;
    shorter.erase(shorter.begin(), shorter.begin() + between(1, std::ssize(shorter)));
  }
  if (spec.types.is_layer()) spec.b_batch.clear();
  return spec;
}

// Several pieces of rows for the direct kernels, or several blocks along the depth.
Case narrow() {
  const int64_t k = between(1, pick({5, 20, 70, 300, 2500}));
  return {plain_floats(true), between(1, std::min<int64_t>(7000, 30 + 60000 / k)),
          between(1, pick({1, 4, 9, k < 70 ? 33 : 9})), k};
}

// Full tiles over a deep block, which have a loop of their own.
Case steady() { return {plain_floats(true), between(6, 60), between(16, 200), between(90, 700)}; }

// Several pieces of matrices, in batches whose dimensions can be merged or can't.
Case many_small() {
  const auto size = [most = pick({4, 9, 18})] { return between(1, most); };
  Case spec{plain_floats(false), size(), size(), size()};
  spec.a_batch = spec.b_batch = {between(1, 3), between(1, 2), between(1, pick({4, 50}))};
  if (one_in(2)) (one_in(2) ? spec.a_batch : spec.b_batch)[between(0, 2)] = 1;
  return spec;
}

Case with_vectors() {
  Case spec = one_in(2) ? batched() : small();
  spec.b_is_vector = !spec.types.is_layer() && one_in(2);
  spec.a_is_vector = !spec.b_is_vector || one_in(3);
  if (spec.a_is_vector) spec.m = 1, spec.a_batch.clear();
  if (spec.b_is_vector) spec.n = 1, spec.b_batch.clear();
  return spec;
}

Case varied(Case spec) {
  if (one_in(2)) {
    spec.randomize_layouts();
  } else {
    spec.a_layout = Layout::plain(one_in(4));
    spec.b_layout = Layout::plain(one_in(2));
    spec.c_layout = Layout::plain(false);
  }
  if (!one_in(3)) spec.randomize_epilogue();
  spec.spoiled = one_in(4);
  return spec;
}

// C is also one of the inputs.
void test_overlap(const Settings &settings) {
  const int64_t size = between(1, pick({20, 150}));
  Case spec = varied({random_types(), size, size, size});
  if (spec.types.is_integer()) return;
  spec.alias = spec.types.is_layer() ? Alias::A : pick({Alias::A, Alias::B, Alias::Bias});
  if (spec.alias == Alias::B && spec.types.b != spec.types.c) spec.alias = Alias::A;
  if (spec.alias == Alias::Bias) spec.bias = Bias::Full;
  Product(spec).verify(settings.kernels);
}

// Offsets that don't fit in 32 bits. There are few, since an emulator keeps a record of each page.
void test_huge_stride(const Settings &settings) {
  Case spec{random_types(), between(1, 40), between(1, 40), between(1, 40)};
  const Layout layout{.transposed = one_in(2), .gap = int64_t{1} << 32, .line_step = pick({1, -1})};
  switch (between(0, 2)) {
    case 0: spec.a_layout = layout, (layout.transposed ? spec.k : spec.m) = 2; break;
    case 1: spec.b_layout = layout, (layout.transposed ? spec.n : spec.k) = 2; break;
    default: spec.c_layout = layout, (layout.transposed ? spec.n : spec.m) = 2;
  }
  Product(spec).verify(settings.kernels);
}

}  // namespace

void test_shapes(const Settings &settings) {
  constexpr std::pair<Case (*)(), int> kFamilies[] = {
      {small, 200},       {deep, 14},        {wide, 8},   {tall, 8},
      {few_rows, 30},     {few_columns, 30}, {large, 2},  {batched, 80},
      {with_vectors, 30}, {narrow, 24},      {steady, 6}, {many_small, 24},
  };
  for (int round = 0; round < settings.rounds; ++round) {
    for (const auto &[make, count] : kFamilies) {
      for (int i = 0; i < count; ++i) Product(varied(make())).verify(settings.kernels);
    }
    if (round % 2 == 1) Product(varied(tall_and_deep())).verify(settings.kernels);
    for (int i = 0; i < 10; ++i) test_overlap(settings);
    for (int i = 0; i < 3; ++i) test_huge_stride(settings);
  }
}
