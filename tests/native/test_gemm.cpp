// Seeded random products on every kernel, against a plain loop in double. Each operand ends, or
// starts, at a page that can't be touched.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "check.h"

namespace {

std::mt19937_64 rng(1);
int huge_strides_left;

int64_t pick(std::initializer_list<int64_t> choices) {
  return choices.begin()[rng() % choices.size()];
}

int64_t random_size() {
  return rng() % 40 == 0 ? 0 : 1 + static_cast<int64_t>(rng() % pick({3, 20, 140}));
}

template <class T>
class Matrix {
 public:
  Matrix(int64_t rows, int64_t columns) : shape_{rows, columns} {
    const int fast = rng() % 3 != 0, slow = 1 - fast;
    strides_[fast] = pick({1, 1, 1, 2, -1});
    // Pages between huge strides are never touched, but an emulator keeps a record of each.
    const bool huge = shape_[slow] == 2 && shape_[fast] > 0 && huge_strides_left-- > 0;
    const int64_t gap = huge ? int64_t{1} << 32 : pick({0, 0, 3});
    strides_[slow] = (shape_[fast] * std::abs(strides_[fast]) + gap) * pick({1, 1, 1, -1});
    int64_t lowest = 0, highest = 0;
    for (int dim = 0; dim < 2 && rows * columns > 0; ++dim) {
      (strides_[dim] < 0 ? lowest : highest) += (shape_[dim] - 1) * strides_[dim];
    }
    const size_t page = sysconf(_SC_PAGESIZE), used = (highest - lowest + 1) * sizeof(T);
    const size_t inner = (used + page - 1) / page * page;
    size_ = inner + 2 * page;
    memory_ = static_cast<char *>(
        mmap(nullptr, size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    CHECK(memory_ != MAP_FAILED && mprotect(memory_ + page, inner, PROT_READ | PROT_WRITE) == 0);
    data_ = reinterpret_cast<T *>(memory_ + page + (rng() % 4 ? inner - used : 0)) - lowest;
    for (int64_t i = 0; i < rows * columns; ++i) {
      at(i / columns, i % columns) = std::uniform_real_distribution<T>(-1, 1)(rng);
    }
  }
  Matrix(const Matrix &) = delete;
  ~Matrix() { munmap(memory_, size_); }

  T &at(int64_t row, int64_t column) const {
    return data_[row * strides_[0] + column * strides_[1]];
  }

  void maybe_spoil() const {
    if (shape_[0] * shape_[1] == 0 || rng() % 8 != 0) return;
    at(rng() % shape_[0], rng() % shape_[1]) = rng() % 2 ? NAN : rng() % 2 ? INFINITY : -INFINITY;
  }

  tw_view view() const {
    return {data_, shape_.data(), strides_.data(), 2, sizeof(T) == 4 ? TW_FLOAT32 : TW_FLOAT64, {},
            0};
  }

 private:
  std::array<int64_t, 2> shape_, strides_;
  char *memory_;
  size_t size_;
  T *data_;
};

double activate(tw_activation activation, double x) {
  using namespace std::numbers;
  switch (activation) {
    case TW_RELU: return x < 0 ? 0 : x;
    case TW_GELU: return x / 2 * (1 + std::erf(x / sqrt2));
    case TW_GELU_TANH:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
    case TW_SILU: return x / (1 + std::exp(-x));
    case TW_TANH: return std::tanh(x);
    case TW_SIGMOID: return 1 / (1 + std::exp(-x));
    default: return x;
  }
}

template <class T>
void test_product(const char *kernel) {
  const bool linear = rng() % 3 == 0;
  const int64_t m = random_size(), n = random_size(),
                k = rng() % 16 ? random_size() : 1100 + random_size();
  const Matrix<T> a(m, k), weight(n, k), c(m, n), bias(linear || rng() % 2 ? 1 : m, n);
  for (const Matrix<T> *matrix : {&a, &weight, &c, &bias}) matrix->maybe_spoil();
  const double alpha = linear ? 1 : pick({2, 2, -1, 0}) / 2.0,
               beta = linear ? 0 : pick({0, 0, 2, -3}) / 2.0;
  const bool biased = rng() % 2;
  const auto activation = static_cast<tw_activation>(rng() % 2 ? rng() % 7 : 0);

  std::vector<std::pair<double, double>> expected;  // each with its tolerance
  for (int64_t i = 0; i < m * n; ++i) {
    const int64_t row = i / n, column = i % n;
    double sum = 0, magnitude = 4;
    for (int64_t d = 0; d < k; ++d) {
      const double term = double{a.at(row, d)} * weight.at(column, d);
      sum += term;
      magnitude += std::isfinite(term) ? std::fabs(term) : 0;
    }
    sum *= alpha;
    if (beta != 0) sum += beta * c.at(row, column);
    if (beta == 0) c.at(row, column) = NAN;
    if (biased) sum += bias.at(bias.view().shape[0] == 1 ? 0 : row, column);
    expected.emplace_back(activate(activation, sum),
                          4 * magnitude * std::numeric_limits<T>::epsilon());
  }

  const tw_view a_view = a.view(), c_view = c.view();
  tw_view w_view = weight.view(), bias_view = bias.view();
  if (linear) {
    bias_view.ndim = 1, ++bias_view.shape, ++bias_view.strides;
    const tw_linear_options options = {sizeof options, kernel, activation, 0};
    tw_linear *layer;
    OK(tw_linear_new, &w_view, biased ? &bias_view : nullptr, &options, &layer);
    OK(tw_linear_apply, layer, &a_view, &c_view, nullptr);
    tw_linear_free(layer);
  } else {
    const int64_t shape[] = {k, n}, strides[] = {w_view.strides[1], w_view.strides[0]};
    w_view.shape = shape, w_view.strides = strides;
    tw_gemm_options options{};
    options.size = sizeof options;
    options.bias = biased ? &bias_view : nullptr;
    options.kernel = kernel;
    options.activation = activation;
    OK(tw_gemm, alpha, &a_view, &w_view, beta, &c_view, &options);
  }

  for (int64_t i = 0; i < m * n; ++i) {
    const auto [want, tolerance] = expected[i];
    const double got = c.at(i / n, i % n);
    if (std::isnan(want) ? std::isnan(got) : got == want || std::fabs(got - want) <= tolerance)
      continue;
    fprintf(stderr, "%s, %ld x %ld x %ld, activation %d: element %ld is %g, not %g\n", kernel, m, n,
            k, activation, i, got, want);
    exit(1);
  }
}

}  // namespace

int main() {
  OK(tw_set_num_threads, 3);
  for (size_t i = 0; const char *kernel = tw_cpu_kernel(i); ++i) {
    huge_strides_left = 8;
    for (int round = 0; round < 500; ++round) {
      test_product<float>(kernel);
      test_product<double>(kernel);
    }
    printf("%s passed\n", kernel);
  }
}
