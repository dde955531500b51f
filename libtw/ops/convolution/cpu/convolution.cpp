#include "ops/convolution/cpu/convolution.h"

#include "backend/cpu/thread_pool.h"
#include "ops/convolution/cpu/kernels.h"
#include "ops/gemm/cpu/driver.h"
#include "ops/gemm/cpu/panels.h"

namespace tw::convolution {
namespace {

// Waking a worker takes about as long as this many multiply-adds of the kernels on spans.
constexpr double kWorkPerThread = 1 << 17;
// Finishing an element of a transposed convolution takes about as long as this many.
constexpr int64_t kOverlapWork = 8;
constexpr int64_t kTasksPerThread = 4;
// With up to kFewInputs input channels, the direct method is the fastest. With up to kNarrowGroup
// in each of several groups, it beats a product, whose patches would be copied in short runs.
constexpr int64_t kFewInputs = 8, kNarrowGroup = 32;

bool is_depthwise(const Problem &problem) { return problem.inputs == 1 && problem.outputs == 1; }

// Whether one vector holds several whole groups, each with the same channels in the input and
// output.
bool has_narrow_groups(tw_dtype dtype, int64_t inputs, int64_t outputs, bool is_transposed,
                       const InstructionSet &set) {
  if (inputs != outputs || inputs == 0) return false;
  const int64_t lanes = compiled_for_base<KernelTable>(set).lanes;
  return inputs == 1 ||
         (dtype == TW_FLOAT32 && !is_transposed && inputs < lanes && lanes % inputs == 0);
}

int64_t volume(const Problem &problem, int64_t Axis::*size) {
  return problem.z.*size * problem.y.*size * problem.x.*size;
}

// The bytes from each output's input pixel to the next one's, if the convolution is a plain product
// of evenly spaced pixels.
std::optional<int64_t> pixel_step(const Problem &problem) {
  std::optional<int64_t> step;
  int64_t pixels = 1;
  const Axis images = {.input = problem.batch, .output = problem.batch, .step = problem.image_step};
  for (const Axis &axis : {problem.x, problem.y, problem.z, images}) {
    if (axis.taps > 1 || axis.before > 0 || (axis.output - 1) * axis.stride >= axis.input) {
      return std::nullopt;
    }
    if (axis.output == 1) continue;
    if (!step) step = axis.stride * axis.step;
    if (axis.stride * axis.step != (Checked(*step) * pixels).or_max()) return std::nullopt;
    pixels *= axis.output;
  }
  return step.value_or(0);
}

// Calls `kernel` on all spans of the output, each element of which takes `work` multiply-adds.
void run_spans(SpanKernel kernel, int64_t work, const Problem &problem, const Operands &operands,
               const Cpu &cpu) {
  const int64_t lines = problem.batch * problem.z.output * problem.y.output;
  const int64_t spans = lines * ceil_div(problem.x.output, kSpan);
  const int64_t elements = lines * problem.x.output * problem.groups * problem.outputs;
  const double worth = static_cast<double>(elements) * static_cast<double>(work) / kWorkPerThread;
  const int threads = static_cast<int>(std::clamp<double>(worth, 1, cpu.threads));
  const int64_t tasks = threads == 1 ? 1 : std::min(threads * kTasksPerThread, spans);
  parallel_for(tasks, threads, [&](int64_t task) {
    const gemm::Range part = gemm::Range{0, spans}.part(task, tasks, 1);
    kernel(problem, operands, part.begin, part.end);
  });
}

}  // namespace

FilterLayout filter_layout(tw_dtype dtype, const Dims &weight, int64_t groups, bool is_transposed,
                           const InstructionSet &set) {
  Dims order;
  int64_t taps = 1;
  for (int dim = 2; dim < weight.size(); ++dim) {
    order.push_back(dim);
    taps *= weight[dim];
  }
  order.push_back(1);
  const int64_t rows = weight[0] / groups, columns = taps * weight[1];
  if (has_narrow_groups(dtype, weight[1], rows, is_transposed, set)) {
    order.push_back(0);
    return {order, {}, {}, false};
  }
  order.insert(0, 0);
  if (is_transposed) return {order, {groups, columns, rows}, {rows * columns, 1, columns}, true};
  return {order, {groups, rows, columns}, {rows * columns, columns, 1}, true};
}

Convolution::Convolution(const Problem &problem, bool is_packed, const InstructionSet &set)
    : problem_(problem), is_packed_(is_packed) {
  if (problem.activation == TW_RELU) {
    problem_.activation = TW_ACTIVATION_NONE;
    problem_.clamp.low = std::max(problem.clamp.low, 0.0);
  }
  const Kernels &kernels = compiled_for_base<KernelTable>(set);
  if (problem.is_transposed) {
    if (is_depthwise(problem)) return;
    workspace_shape_ = {problem.batch, volume(problem, &Axis::input), problem.groups,
                        volume(problem, &Axis::taps), problem.outputs};
  } else if (has_narrow_groups(problem.dtype, problem.inputs, problem.outputs, false, set)) {
    direct_ = kernels.direct(problem, false);
  } else if (is_packed && problem.inputs > 0) {
    const bool is_thin = problem.inputs <= kFewInputs || problem.outputs <= kernels.lanes ||
                         (problem.groups > 1 && problem.inputs <= kNarrowGroup);
    if (is_thin) direct_ = kernels.direct(problem, true);
    if (!direct_ || problem.inputs > kFewInputs) tiling_ = choose_tiling(problem, set);
    if (tiling_) workspace_shape_ = {winograd_workspace(problem, *tiling_, set)};
  }
}

bool Convolution::takes_input() const {
  if (problem_.is_transposed) return false;
  const bool has_adjacent_channels =
      problem_.groups * problem_.inputs <= 1 || problem_.channel_step == info(problem_.dtype).size;
  return has_adjacent_channels ||
         (is_packed_ && direct_ && problem_.groups * problem_.inputs <= kFewInputs);
}

void Convolution::run(const Operands &operands, const Cpu &cpu) const {
  if (tiling_ && run_winograd(problem_, *tiling_, operands, cpu)) return;
  const int64_t taps = volume(problem_, &Axis::taps);
  if (direct_) return run_spans(direct_, taps * problem_.inputs, problem_, operands, cpu);
  if (!is_depthwise(problem_)) multiply(operands, cpu);
  if (!problem_.is_transposed) return;
  const Kernels &kernels = compiled_for_base<KernelTable>(*cpu.set);
  run_spans(
      problem_.dtype == TW_FLOAT32 ? kernels.overlap_add_float32 : kernels.overlap_add_float64,
      kOverlapWork, problem_, operands, cpu);
}

// Multiplies the patches of x by the filters. For a transposed convolution, multiplies each pixel
// of x by all taps of the filters instead, and leaves the products in the workspace.
void Convolution::multiply(const Operands &operands, const Cpu &cpu) const {
  const Problem &problem = problem_;
  const bool spreads = problem.is_transposed;
  const int64_t size = info(problem.dtype).size, taps = volume(problem, &Axis::taps);
  const int64_t m = problem.batch * volume(problem, spreads ? &Axis::input : &Axis::output);
  const int64_t n = problem.outputs * (spreads ? taps : 1);
  const int64_t k = problem.inputs * (spreads ? 1 : taps);
  if (m == 0) return;

  const auto matrices = [&](const std::byte *data, int64_t row, int64_t column, int64_t group) {
    return gemm::Matrices{
        const_cast<std::byte *>(data), problem.dtype, size, row, column, {data ? group : 0}};
  };
  const auto like_result = [&](const std::byte *data) {
    return matrices(data, problem.groups * n * size, size, n * size);
  };
  const auto filters = [&] {
    if (!is_packed_) {
      return matrices(operands.filters, spreads ? n * size : size, spreads ? size : k * size,
                      k * n * size);
    }
    const gemm::Kernel &kernel = gemm::find_kernels(*cpu.set, problem.dtype, problem.dtype).panels;
    return matrices(operands.filters, 0, 0, gemm::packed_bytes(kernel, size, k, n));
  };
  const std::optional<int64_t> step =
      spreads || k == 0 ? problem.groups * k * size : pixel_step(problem);
  const gemm::Patches patches = {problem.z, problem.y, problem.x, problem.inputs,
                                 problem.image_step};
  gemm::Product product = {.m = m,
                           .n = n,
                           .k = k,
                           .batch = {problem.groups},
                           .a = matrices(operands.x, step.value_or(0), size, problem.inputs * size),
                           .b = filters(),
                           .bias = matrices(spreads ? nullptr : operands.bias, 0, size, n * size),
                           .c = like_result(spreads ? operands.workspace : operands.y),
                           .alpha = 1,
                           .beta = 0,
                           .activation = spreads ? TW_ACTIVATION_NONE : problem.activation,
                           .gather = {},
                           .scatter = {},
                           .b_is_packed = is_packed_,
                           .quantized_b = nullptr,
                           .patches = step ? nullptr : &patches};
  if (!spreads) {
    product.residual = like_result(operands.residual);
    product.low = problem.clamp.low;
    product.high = problem.clamp.high;
  }
  gemm::run_product(product, *cpu.set, cpu.threads);
}

}  // namespace tw::convolution
