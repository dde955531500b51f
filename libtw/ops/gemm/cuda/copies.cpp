#include "ops/gemm/cuda/copies.h"

#include "backend/cpu/convert.h"
#include "ops/gemm/cuda/indices.h"
#include "ops/gemm/cuda/kernels.h"
#include "ops/gemm/shapes.h"

namespace tw::cuda {
namespace {

Kernel copy_kernel(const Queue &queue, tw_dtype from, tw_dtype to) {
  const bool are_floats = info(from).kind == DTypeKind::Float && info(to).kind == DTypeKind::Float;
  if (!copy_kernels_know(from) || !copy_kernels_know(to) || !(are_floats || from == to)) {
    fail(TW_ERR_UNSUPPORTED, "can't copy ", info(from).name, " to ", info(to).name,
         " on a GPU, which converts only between float64, float32, float16 and bfloat16, and "
         "follows strides only for those, int8 and int32");
  }
  const bool is_wide = from == TW_FLOAT64 || to == TW_FLOAT64 || from == TW_INT32;
  const KernelInfo &kernel = helper_kernel(Family::Copy, is_wide ? TW_FLOAT64 : TW_FLOAT32);
  return Kernels::of(queue.device()).ready(queue, kernel);
}

Buffer buffer_like(const Queue &queue, const View &view) {
  Buffer buffer{c_order_view(nullptr, view.dtype, view.shape),
                allocate(queue, view.byte_count(), Lifetime::Call)};
  buffer.view.data = buffer.memory.data;
  return buffer;
}

void copy_on_device(const Queue &queue, const View &source, const View &destination) {
  if (source.dtype != destination.dtype || !is_in_c_order(source) || !is_in_c_order(destination)) {
    return convert(queue, source, destination);
  }
  check(queue.api().copy_on_device(address_of(destination.data), address_of(source.data),
                                   source.byte_count(), queue.handle()),
        "copy on the GPU");
}

}  // namespace

Buffer padded_buffer(const Queue &queue, tw_dtype dtype, const Dims &shape, Lifetime lifetime) {
  Dims padded = shape;
  padded.back() = round_up(shape.back(), 16 / info(dtype).size);
  View view = c_order_view(nullptr, dtype, padded);
  Bytes memory = allocate(queue, view.byte_count(), lifetime);
  return {{memory.data, dtype, shape, view.strides, queue.device().id()}, std::move(memory)};
}

void convert(const Queue &queue, View source, View target, double scale) {
  if (target.count() == 0) return;
  while (target.ndim() < 2) {
    gemm::insert_unit_dim(source, 0);
    gemm::insert_unit_dim(target, 0);
  }
  launch_copy(queue, copy_kernel(queue, source.dtype, target.dtype), source, target, scale);
}

void copy(const View &source, const View &destination, tw_stream stream) {
  if (source.shape != destination.shape) {
    fail(TW_ERR_SHAPE, "can't copy ", source, " into ", destination, ": the shapes differ");
  }
  check_convertible(source.dtype, destination.dtype);
  const tw_device device = is_on_gpu(source) ? source.device : destination.device;
  for (const auto &[view, role] :
       {std::pair(&source, "the source"), std::pair(&destination, "the destination")}) {
    is_on_gpu(*view) ? check_operand(*view, role, device, "the source")
                     : check_readable(*view, role);
  }
  check_may_be_written(destination, "the destination");
  const Queue queue(Device::at(device.index), stream);
  if (source.count() == 0) return;

  if (!is_on_gpu(source) || !is_on_gpu(destination)) {
    queue.refuse_capture("copy between the CPU and a GPU");
  }
  if (!is_on_gpu(destination)) {
    download(queue, source, destination);
    return report_bad_index(queue.device());
  }
  if (is_on_gpu(source) ? !may_overlap(source, destination) : is_in_c_order(destination)) {
    return (is_on_gpu(source) ? copy_on_device : upload)(queue, source, destination);
  }
  const Buffer between = buffer_like(queue, destination);
  (is_on_gpu(source) ? copy_on_device : upload)(queue, source, between.view);
  copy_on_device(queue, between.view, destination);
  if (!is_on_gpu(source)) queue.finish();
}

void check_operand(const View &view, std::string_view role, tw_device device,
                   std::string_view where) {
  if (view.device.type != device.type || view.device.index != device.index) {
    fail(TW_ERR_ARGUMENT, role, " is on ", name_of(view.device), ", but ", where, " is on ",
         name_of(device), "; copy them to one device first");
  }
  check_has_data(view, role);
  if (view.count() > 0 && !is_aligned(view.data, info(info(view.dtype).component).size)) {
    fail(TW_ERR_ARGUMENT, role, " is not aligned to its elements, as it must be on a GPU");
  }
}

}  // namespace tw::cuda
