#include "ops/gemm/cuda/gemm.h"

#include <algorithm>

#include "ops/gemm/cuda/copies.h"
#include "ops/gemm/cuda/indices.h"
#include "ops/gemm/cuda/kernels.h"
#include "ops/gemm/shapes.h"

namespace tw::cuda {
namespace {

constexpr int kMostSplits = 1024;

// Throws unless all are on one GPU, and returns that.
tw_device common_device(const gemm::Operands &operands, const gemm::IndexViews &indices) {
  const auto given = [](const std::optional<View> &view) { return view ? &*view : nullptr; };
  const std::pair<const View *, std::string_view> all[] = {
      {&operands.a, "the first operand"}, {&operands.b, "the second operand"},
      {&operands.c, "the output"},        {given(operands.bias), "the bias"},
      {given(indices.gather), "gather"},  {given(indices.scatter), "scatter"}};
  const auto [first, where] =
      *std::ranges::find_if(all, [](auto entry) { return entry.first && is_on_gpu(*entry.first); });
  for (const auto &[view, role] : all) {
    if (view) check_operand(*view, role, first->device, where);
  }
  return first->device;
}

// The product's kernels and problem, if its result is in C order.
std::pair<Kernels &, Problem> locate(const View &a, const View &b, bool allows_tf32) {
  if (!is_on_gpu(a) || !is_on_gpu(b) || a.device.index != b.device.index) {
    fail(TW_ERR_ARGUMENT, "a plan is for operands on one GPU, but these are on ", name_of(a.device),
         " and ", name_of(b.device));
  }
  const View result = gemm::result_of(a, b);
  gemm::Operands operands{a, b, c_order_view(nullptr, result.dtype, result.shape), std::nullopt};
  gemm::widen_vectors(operands);
  return {Kernels::of(Device::at(a.device.index)), problem_of(std::move(operands), allows_tf32)};
}

}  // namespace

void gemm(gemm::Operands operands, const gemm::IndexViews &indices, const Settings &settings,
          tw_stream stream) {
  const tw_device device = common_device(operands, indices);
  gemm::fit_together(operands, indices, settings.activation);
  check_may_be_written(operands.c, "the output");
  gemm::widen_vectors(operands);
  multiply(Queue(Device::at(device.index), stream), std::move(operands), indices, settings);
}

Plan plan_for(const View &a, const View &b, bool allows_tf32) {
  const auto [kernels, problem] = locate(a, b, allows_tf32);
  return kernels.plan_for(problem);
}

void set_plan(const View &a, const View &b, bool allows_tf32, const char *name, int splits) {
  const auto [kernels, problem] = locate(a, b, allows_tf32);
  if (!name) return kernels.set_plan(problem, std::nullopt);
  const KernelInfo &kernel = kernels.named(name);
  check_serves(kernel, problem);
  if (splits < 0 || splits > kMostSplits) {
    fail(TW_ERR_ARGUMENT, "K is split into 1 to ", kMostSplits, " parts, not ", splits);
  }
  if (splits == 0) {
    splits = choose_splits(problem, kernel, properties_of(a.device.index).multiprocessors);
  }
  kernels.set_plan(problem, Plan{&kernel, splits});
}

void warm_up(const Device &device) {
  prepare_indices(Queue(device, 0));
  Kernels::of(device).warm_up();
}

}  // namespace tw::cuda
