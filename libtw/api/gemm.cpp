#include "ops/gemm/cpu/gemm.h"

#include <variant>

#include "api/boundary.h"
#include "backend/cpu/instruction_sets.h"
#include "backend/cuda/tenure.h"
#include "ops/activations.h"
#include "ops/gemm/cpu/linear.h"
#include "ops/gemm/cpu/quantize.h"
#include "ops/gemm/cuda/gemm.h"
#include "ops/gemm/cuda/linear.h"
#include "ops/gemm/requantizing.h"
#include "tensor/quantized.h"

using namespace tw;
using namespace tw::api;

struct tw_linear {
  const std::variant<gemm::Linear, cuda::Linear> layer;
};

namespace {

// Call this after queuing work on views of one GPU. The views in `rest` may be null.
void note_use(tw_stream stream, const tw_view *first, std::same_as<const tw_view *> auto... rest) {
  cuda::note_use(first->device, stream, {first->data, (rest ? rest->data : nullptr)...});
}

template <class Options>
gemm::IndexViews indices_of(const Options &options) {
  return {optional_view(options.gather), optional_view(options.scatter)};
}

tw_activation checked_activation(tw_activation activation) {
  if (activation < TW_ACTIVATION_NONE || activation > kLastActivation) {
    fail(TW_ERR_ARGUMENT, "there is no activation with the number ", activation);
  }
  return activation;
}

template <class Options>
gemm::Settings cpu_settings(const Options &options) {
  allows_tf32(options.flags);
  return {&choose_instruction_set(options.kernel), checked_activation(options.activation),
          checked_thread_cap(options.max_threads)};
}

template <class Options>
cuda::Settings gpu_settings(const Options &options) {
  checked_thread_cap(options.max_threads);
  return {options.kernel, checked_activation(options.activation), allows_tf32(options.flags)};
}

Quantized requantized(Quantized codes, tw_dtype quantize) {
  const Coding &coding = codes->coding();
  if (!quantize) return codes;
  const int bits = quantize == TW_INT4 ? 4 : quantize == TW_INT8 ? 8 : 0;
  if (bits && gemm::satisfies(coding, bits)) return codes;
  const auto read = [codes](int64_t first, int64_t count, float *into) {
    codes->read_values(first, count, into);
  };
  return gemm::quantize(coding.rows, coding.columns, read, quantize);
}

}  // namespace

const char *tw_cpu_kernel(size_t index) {
  const InstructionSet *set = available_instruction_set(index);
  return set ? set->name : nullptr;
}

tw_status tw_gemm(double alpha, const tw_view *a, const tw_view *b, double beta, const tw_view *c,
                  const tw_gemm_options *given, tw_error *err) {
  return guard(err, [&] {
    const tw_gemm_options options = read_options(given);
    gemm::Operands operands{.a = required_view(a, "a"),
                            .b = required_view(b, "b"),
                            .c = required_view(c, "c"),
                            .bias = optional_view(options.bias),
                            .alpha = alpha,
                            .beta = beta};
    if (any_is_on_gpu(a, b, c, options.bias, options.gather, options.scatter)) {
      cuda::gemm(std::move(operands), indices_of(options), gpu_settings(options), options.stream);
      note_use(options.stream, a, b, c, options.bias, options.gather, options.scatter);
    } else {
      gemm::gemm(std::move(operands), indices_of(options), cpu_settings(options));
    }
  });
}

tw_status tw_gemm_result(const tw_view *a, const tw_view *b, const tw_gemm_options *options,
                         tw_result *out, tw_error *err) {
  return guard(err, [&] {
    store(gemm::result_of(outline_of(required(a, "a")), outline_of(required(b, "b")),
                          indices_of(read_options(options))),
          out);
  });
}

tw_status tw_gemm_shape(const tw_view *a, const tw_view *b, int32_t *out_ndim, int64_t *out_shape,
                        tw_error *err) {
  return guard(err, [&] {
    const Dims shape = gemm::result_of(required_view(a, "a"), required_view(b, "b")).shape;
    required(out_shape, "out_shape");
    required(out_ndim, "out_ndim") = shape.size();
    std::ranges::copy(shape, out_shape);
  });
}

tw_status tw_linear_new(const tw_view *weight, const tw_view *bias, const tw_linear_options *given,
                        tw_linear **out, tw_error *err) {
  return guard(err, [&] {
    tw_linear *&result = required(out, "out");
    const tw_linear_options options = read_options(given);
    const View weights = required_view(weight, "weight");
    const std::optional<View> biases = optional_view(bias);
    using Layer = decltype(tw_linear::layer);
    if (any_is_on_gpu(weight, bias)) {
      std::unique_ptr<tw_linear> made(
          new tw_linear{Layer(std::in_place_type<cuda::Linear>, weights, biases, options.quantize,
                              gpu_settings(options), options.stream)});
      note_use(options.stream, weight, bias);
      result = made.release();
    } else {
      result = new tw_linear{Layer(std::in_place_type<gemm::Linear>, weights, biases,
                                   options.quantize, cpu_settings(options))};
    }
  });
}

tw_status tw_linear_from_tensor(const tw_tensor *weight, const tw_view *bias,
                                const tw_linear_options *given, tw_linear **out, tw_error *err) {
  Quantized codes;
  tw_status status = guard(err, [&] {
    tw_linear *&result = required(out, "out");
    const tw_linear_options options = read_options(given);
    const Tensor &tensor = required(weight, "weight").tensor;
    if (tensor.layout().ndim() == 2 && !any_is_on_gpu(bias)) codes = codes_of(tensor);
    if (codes) codes = requantized(codes, options.quantize);
    // The elements of a mapped file are compared with its checksum before they are copied.
    if (!codes) return tensor.load();
    using Layer = decltype(tw_linear::layer);
    const std::optional<View> biases = optional_view(bias);
    const gemm::Settings settings = cpu_settings(options);
    result = tensor.with_label([&] {
      return new tw_linear{Layer(std::in_place_type<gemm::Linear>, *codes, biases, settings)};
    });
  });
  if (status != TW_OK || codes) return status;
  tw_view view;
  status = tw_tensor_data(weight, &view, err);
  return status == TW_OK ? tw_linear_new(&view, bias, given, out, err) : status;
}

void tw_linear_free(tw_linear *layer) { delete layer; }

tw_status tw_linear_result(const tw_linear *layer, const tw_view *x,
                           const tw_apply_options *options, tw_result *out, tw_error *err) {
  return guard(err, [&] {
    const auto weight_of = [](const auto &either) -> const View & { return either.weight(); };
    const View &weight = std::visit(weight_of, required(layer, "layer").layer);
    store(gemm::layer_result_of(weight, outline_of(required(x, "x")),
                                indices_of(read_options(options))),
          out);
  });
}

tw_status tw_linear_apply(const tw_linear *layer, const tw_view *x, const tw_view *y,
                          const tw_apply_options *given, tw_error *err) {
  return guard(err, [&] {
    const tw_apply_options options = read_options(given);
    check_flags(options.flags, 0);
    checked_thread_cap(options.max_threads);
    const auto &either = required(layer, "layer").layer;
    if (const auto *const on_cpu = std::get_if<gemm::Linear>(&either)) {
      on_cpu->apply(required_view(x, "x"), required_view(y, "y"), indices_of(options),
                    options.max_threads);
    } else {
      std::get_if<cuda::Linear>(&either)->apply(required_view(x, "x"), required_view(y, "y"),
                                                indices_of(options), options.stream);
      note_use(options.stream, x, y, options.gather, options.scatter);
    }
  });
}
