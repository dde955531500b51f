// A direct product is cut into pieces of hundreds of rows, or of a few dozen small matrices. Most
// pieces take one call of a kernel, which stores straight into C.
#include "ops/gemm/cpu/direct.h"

#include <cmath>
#include <cstring>

#include "backend/cpu/thread_pool.h"
#include "ops/gemm/cpu/direct_kernels.h"
#include "ops/gemm/cpu/plan.h"

namespace tw::gemm {
namespace {

// A piece's rows are a multiple of kRowUnit, which is a multiple of every tile's height.
constexpr int64_t kPieceRows = 192, kRowUnit = 24;
// A piece is taller if it reads A only once and so needs no room for it in the cache. It then
// shares the cost of its calls, and of its copies of B, among more rows.
constexpr int64_t kOnePassRows = 8 * kPieceRows;
// The copies of B and the sums of a piece of small matrices stay in the L1 cache.
constexpr int64_t kPieceBytes = 16 << 10;
// A B of up to this many elements is copied faster one by one than by shuffling vectors.
constexpr int64_t kFewElements = 32;
// The sum across a vector that ends each dot product pays if K is this many times N.
constexpr int64_t kDepthPerDotColumn = 8;

Stack offset(const Stack &stack, int64_t matrix, int64_t row, int64_t column) {
  if (!stack.data) return {};
  Stack moved = stack;
  moved.data +=
      matrix * stack.matrix_stride + row * stack.row_stride + column * stack.column_stride;
  return moved;
}

template <class T>
void copy_elements(const Stack &from, const Stack to, int64_t matrices, int64_t rows,
                   int64_t columns) {
  for (int64_t matrix = 0; matrix < matrices; ++matrix) {
    const std::byte *const source = from.data + matrix * from.matrix_stride;
    std::byte *const destination = to.data + matrix * to.matrix_stride;
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        *reinterpret_cast<T *>(destination + i * to.row_stride + j * to.column_stride) =
            *reinterpret_cast<const T *>(source + i * from.row_stride + j * from.column_stride);
      }
    }
  }
}

// On rows that AVX2's vectors can hold, AVX-512 would only add empty lanes. Both give the same
// bits.
const InstructionSet &without_avx512(const InstructionSet &set) {
  return set.needs & kAvx512 ? without_avx512(*(&set + 1)).base() : set;
}

// Whether the kernels can do all that follows the sums.
bool has_plain_epilogue(const Product &product) {
  return product.alpha == 1 && product.beta == 0 &&
         (product.activation == TW_ACTIVATION_NONE || product.activation == TW_RELU);
}

// Whether the product is a row times contiguous columns, which is computed as their transposes.
bool is_row_times_columns(const Product &product) {
  return product.m == 1 && !product.b_is_packed && product.b.row_stride == product.b.item_size &&
         has_plain_epilogue(product);
}

bool is_direct(const Product &product) {
  const bool is_small = product.k <= kSmallDepth &&
                        ((product.n <= kSmallColumns && product.n * product.k < kSmallElements) ||
                         is_row_times_columns(product));
  if (!is_small && (product.n > kFewColumns || product.m < kTallRows)) return false;
  const tw_dtype dtype = product.c.dtype;
  const bool has_few_streams = product.a.column_stride == product.a.item_size ||
                               product.m <= kTallRows || product.k <= kMostStreams;
  // The driver applies an activation to whole vectors where they are stored, which is faster.
  const bool driver_activates = product.activation != TW_ACTIVATION_NONE &&
                                product.activation != TW_RELU && product.n % kFewColumns == 0;
  return (dtype == TW_FLOAT32 || dtype == TW_FLOAT64) && product.a.dtype == dtype &&
         product.b.dtype == dtype && product.k > 0 && !product.gather && !product.scatter &&
         !product.patches && !product.residual.data && has_few_streams && !driver_activates;
}

class DirectProduct {
 public:
  DirectProduct(const Product &product, const InstructionSet &set)
      : product_(product), size_(product.c.item_size), m_(product.m), n_(product.n) {
    find_stacks();
    choose_kernel(set);
    const double low = product.activation == TW_RELU ? std::max(product.low, 0.0) : product.low;
    if (low != -INFINITY || product.high != INFINITY) clamp_ = {low, product.high};
    depth_ = product.k <= kSmallDepth ? product.k : packed_block_depth(product.k, size_);
    stores_in_c_ = has_plain_epilogue(product) && depth_ == product.k;
    if (copies_b_ || product.b_is_packed || !stores_in_c_) {
      panels_ = &find_kernels(*set_, product.b.dtype, product.a.dtype).panels;
    }
  }

  void run(int max_threads) const {
    const int threads = threads_for(
        static_cast<double>(stacks_ * matrices_ * m_) * static_cast<double>(row_bytes_) / 4 *
            static_cast<double>(std::max(product_.k, kMemoryBoundDepth)),
        max_threads);
    const bool is_one_pass = n_ <= kSliverVectors * kernel_->lanes;
    const int64_t rows = std::min(m_, is_one_pass ? kOnePassRows : kPieceRows);
    const int64_t copy_bytes = copies_b_ ? depth_ * row_bytes_ : 0;
    const int64_t sums_bytes = stores_in_c_ ? 0 : rows * row_bytes_;
    if (threads == 1 && copy_bytes + sums_bytes == 0 && stacks_ * matrices_ == 1 && m_ == rows) {
      return multiply({0, 1}, {0, m_}, {a_, b_, bias_, c_}, nullptr, nullptr);
    }

    const int64_t together =
        std::clamp<int64_t>(kPieceBytes / ((depth_ + rows) * row_bytes_), 1, matrices_);
    const int64_t groups = ceil_div(matrices_, together);
    const int64_t row_parts =
        std::min(round_up(ceil_div(m_, rows), stacks_ * groups < threads ? threads : 1),
                 ceil_div(m_, kRowUnit));
    const Range pieces = {0, stacks_ * groups * row_parts};
    const int64_t tasks = threads == 1 ? 1 : std::min(pieces.end, threads * kTasksPerThread);
    const int64_t scratch_bytes = together * (copy_bytes + sums_bytes);
    share_tasks(tasks, threads, scratch_bytes, [&](Tasks &queue, std::byte *scratch) {
      Copies copies = {scratch};
      // Stale bytes in the unused lanes could be subnormal numbers, which are slow to multiply.
      if (copies_b_) std::memset(scratch, 0, together * copy_bytes);
      while (const std::optional<int64_t> task = queue.next()) {
        const Range own = pieces.part(*task, tasks, 1);
        for (int64_t piece = own.begin; piece < own.end; ++piece) {
          const int64_t group = piece / row_parts, first = group % groups * together;
          multiply({first, std::min(first + together, matrices_)},
                   Range{0, m_}.part(piece % row_parts, row_parts, kRowUnit),
                   operands_of(group / groups), &copies, scratch + together * copy_bytes);
        }
      }
    });
  }

 private:
  struct Stacks {
    Stack a, b, bias, c;
  };
  // A thread's copies of B, and the blocks that they came from.
  struct Copies {
    std::byte *data;
    const std::byte *source = nullptr;
    int64_t matrices = 0, depth = 0;
  };

  // Finds the last dimensions of the batch over which all operands are evenly spaced.
  void find_stacks() {
    const std::pair<Stack *, const Matrices *> operands[] = {
        {&a_, &product_.a}, {&b_, &product_.b}, {&c_, &product_.c}, {&bias_, &product_.bias}};
    for (const auto &[stack, matrices] : operands) {
      *stack = {matrices->data, matrices->row_stride, matrices->column_stride, 0};
    }
    const auto present = std::span(operands).first(product_.bias.data ? 4 : 3);
    for (int dim = product_.batch.size() - 1; dim >= 0; --dim) {
      if (product_.batch[dim] == 1) continue;
      bool is_even = stacks_ == 1;
      for (const auto &[stack, matrices] : present) {
        if (matrices_ == 1) stack->matrix_stride = matrices->batch_strides[dim];
        is_even &= matrices->batch_strides[dim] == stack->matrix_stride * matrices_;
      }
      (is_even ? matrices_ : stacks_) *= product_.batch[dim];
    }
    if (is_row_times_columns(product_)) {
      std::swap(m_, n_);
      std::swap(a_, b_);
      for (const auto &[stack, matrices] : operands)
        std::swap(stack->row_stride, stack->column_stride);
      is_transposed_ = true;
    }
  }

  Stacks operands_of(int64_t stack) const {
    Stacks stacks = {a_, b_, bias_, c_};
    if (stack == 0) return stacks;
    const auto start = [&](const Matrices &operand) {
      return operand.data ? batch_start(operand, product_.batch, stack * matrices_) : nullptr;
    };
    stacks.a.data = start(is_transposed_ ? product_.b : product_.a);
    stacks.b.data = start(is_transposed_ ? product_.a : product_.b);
    stacks.bias.data = start(product_.bias);
    stacks.c.data = start(product_.c);
    return stacks;
  }

  void choose_kernel(const InstructionSet &set) {
    constexpr int64_t kAvx2Bytes = 32;
    set_ = n_ * size_ <= kAvx2Bytes && !product_.b_is_packed ? &without_avx512(set) : &set;
    const DirectKernels &kernels = compiled_for_base<DirectKernels>(*set_);
    kernel_ = size_ == sizeof(float) ? &kernels.float32 : &kernels.float64;
    row_bytes_ = round_up(n_, kernel_->lanes) * size_;
    if (product_.b_is_packed) return;
    const bool has_columns = b_.row_stride == size_;
    const bool is_narrow = 2 * n_ <= kernel_->lanes && product_.k >= kDepthPerDotColumn * n_;
    uses_dots_ =
        a_.column_stride == size_ && (n_ == 1 || is_narrow) && (has_columns || m_ >= kTallRows);
    copies_b_ = uses_dots_ ? !has_columns : b_.column_stride != size_ || row_bytes_ != n_ * size_;
  }

  // Computes one piece.
  void multiply(Range matrices, Range rows, const Stacks &operands, Copies *copies,
                std::byte *scratch) const {
    const Stack bias = offset(operands.bias, matrices.begin, rows.begin, 0);
    const Stack c = offset(operands.c, matrices.begin, rows.begin, 0);
    const Stack sums = {scratch, row_bytes_, size_, rows.size() * row_bytes_};
    DirectCall call;
    call.matrices = matrices.size();
    call.rows = rows.size();
    call.clamp = stores_in_c_ && clamp_ ? &*clamp_ : nullptr;
    for (int64_t k = 0; k < product_.k; k += depth_) {
      call.depth = std::min(depth_, product_.k - k);
      call.a = offset(operands.a, matrices.begin, rows.begin, k);
      Stack b = offset(operands.b, matrices.begin, k, 0);
      if (copies_b_) b = copy(b, call, *copies);
      const int64_t sliver = uses_dots_ ? n_ : kSliverVectors * kernel_->lanes;
      for (int64_t column = 0; column < n_; column += sliver) {
        call.columns = std::min(sliver, n_ - column);
        call.b = product_.b_is_packed ? within_panels(b, k, column) : offset(b, 0, 0, column);
        call.c = offset(stores_in_c_ ? c : sums, 0, 0, column);
        call.addend = stores_in_c_ ? offset(bias, 0, 0, column) : k > 0 ? call.c : Stack{};
        (uses_dots_ ? kernel_->by_dots : kernel_->by_rows)(call);
      }
    }
    if (!stores_in_c_) finish(call, sums, bias, c);
  }

  // Returns the part of a B from pack_panels() that starts at row `k` and at `column`.
  Stack within_panels(const Stack &b, int64_t k, int64_t column) const {
    const int64_t within = column % panels_->panel_columns, first = column - within;
    const int64_t stride = std::min(panels_->panel_columns * size_, row_bytes_ - first * size_);
    return {b.data + (first * product_.k + within) * size_ + k * stride, stride, size_,
            b.matrix_stride};
  }

  // Copies blocks of B into the layout that the kernel reads, unless `copies` holds them already.
  Stack copy(const Stack &b, const DirectCall &call, Copies &copies) const {
    const int64_t matrices = b.matrix_stride ? call.matrices : 1;
    const Stack to = {copies.data, uses_dots_ ? size_ : row_bytes_,
                      uses_dots_ ? depth_ * size_ : size_, matrices > 1 ? depth_ * row_bytes_ : 0};
    if (copies.source == b.data && copies.matrices == matrices && copies.depth == call.depth) {
      return to;
    }
    copies = {copies.data, b.data, matrices, call.depth};
    if (uses_dots_ || call.depth * n_ <= kFewElements) {
      const auto copy = size_ == sizeof(float) ? copy_elements<float> : copy_elements<double>;
      copy(b, to, matrices, call.depth, n_);
      return to;
    }
    for (int64_t i = 0; i < matrices; ++i) {
      panels_->pack(b.data + i * b.matrix_stride, b.row_stride, b.column_stride, call.depth, n_,
                    to.data + i * to.matrix_stride);
    }
    return to;
  }

  void finish(const DirectCall &call, const Stack &sums, const Stack &bias, const Stack &c) const {
    Epilogue epilogue{};
    epilogue.columns = n_;
    epilogue.sums = sums.data;
    epilogue.sums_stride = sums.row_stride;
    epilogue.alpha = product_.alpha;
    epilogue.beta = product_.beta;
    epilogue.activation = product_.activation == TW_RELU ? TW_ACTIVATION_NONE : product_.activation;
    epilogue.clamp = clamp_ ? &*clamp_ : nullptr;
    for (int64_t matrix = 0; matrix < call.matrices; ++matrix) {
      for (int64_t row = 0; row < call.rows; ++row) {
        if (epilogue.rows == kMaxStripRows) {
          panels_->finish(epilogue);
          epilogue.sums += std::exchange(epilogue.rows, 0) * sums.row_stride;
        }
        epilogue.bias[epilogue.rows] = offset(bias, matrix, row, 0).data;
        epilogue.c[epilogue.rows++] = offset(c, matrix, row, 0).data;
      }
    }
    panels_->finish(epilogue);
  }

  const Product &product_;
  const int64_t size_;  // of an element
  // The batch is `stacks_` stacks of `matrices_` products of `m_` by `n_`. These members describe
  // the first stack, after any transposition.
  int64_t m_, n_, stacks_ = 1, matrices_ = 1;
  Stack a_, b_, bias_, c_;
  bool is_transposed_ = false;

  const InstructionSet *set_;
  const DirectKernel *kernel_;
  const Kernel *panels_ = nullptr;  // for its packing and its epilogue
  int64_t row_bytes_;               // of a row of B or of the sums, in whole vectors
  int64_t depth_;                   // of a block of K
  bool uses_dots_ = false, copies_b_ = false, stores_in_c_;
  std::optional<Clamp> clamp_;
};

}  // namespace

bool run_if_direct(const Product &product, const InstructionSet &set, int max_threads) {
  if (!is_direct(product)) return false;
  DirectProduct(product, set).run(max_threads);
  return true;
}

}  // namespace tw::gemm
