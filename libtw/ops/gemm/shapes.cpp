#include "ops/gemm/shapes.h"

#include <algorithm>

namespace tw::gemm {
namespace {

bool is_float_operand(tw_dtype dtype) { return dtype == TW_FLOAT64 || sums_in_float32(dtype); }

[[noreturn]] void refuse(tw_status status, const View &a, const View &b, std::string_view why) {
  fail(status, "can't multiply ", a, " by ", b, ": ", why);
}

tw_dtype result_dtype(const View &a, const View &b) {
  if (a.dtype != b.dtype && !(a.dtype == TW_FLOAT32 && sums_in_float32(b.dtype))) {
    refuse(TW_ERR_DTYPE, a, b, "their dtypes differ; convert one of them");
  }
  if (a.dtype == TW_INT8) return sum_dtype(a.dtype);
  if (!is_float_operand(a.dtype)) {
    refuse(TW_ERR_DTYPE, a, b,
           "products are in float64, float32, float16, bfloat16 or int8; convert them first");
  }
  return a.dtype;
}

void check_parameter(const View &view, std::string_view role) {
  if (!is_float_operand(view.dtype)) {
    fail(TW_ERR_DTYPE, role, " is ", view, ", but must be float64, float32, float16 or bfloat16");
  }
}

void check_vector(const View &view, std::string_view role) {
  if (view.dtype < TW_INT8 || view.dtype > TW_UINT64) {
    fail(TW_ERR_DTYPE, role, " is ", view, ", but indices must be integers");
  }
  if (view.ndim() != 1) fail(TW_ERR_SHAPE, role, " is ", view, ", but must have one dimension");
}

// Whether `c` can take a product with the dtype and the shape of `result`.
bool can_hold(const View &c, const View &result, const IndexViews &indices) {
  if (c.dtype != result.dtype) return false;
  return indices.scatter ? c.ndim() == 2 && c.shape[1] == result.shape[1] : c.shape == result.shape;
}

[[noreturn]] void refuse_input(tw_status status, const View &weight, const View &x,
                               std::string_view why) {
  fail(status, "can't apply a layer with the weight ", weight, " to ", x, ": ", why);
}

}  // namespace

int64_t IndexViews::product_rows(const View &a) const {
  if (a.ndim() != 2) {
    fail(TW_ERR_SHAPE, "gather and scatter work on the rows of a matrix, but the input is ", a);
  }
  if (gather) check_vector(*gather, "gather");
  const int64_t rows = gather ? gather->shape[0] : a.shape[0];
  if (scatter) {
    check_vector(*scatter, "scatter");
    if (scatter->shape[0] != rows) {
      fail(TW_ERR_SHAPE, "scatter has ", scatter->shape[0], " indices, but the product has ", rows,
           " rows");
    }
  }
  check_shape({rows, 4}, TW_INT64);  // so that the size of the copies can't overflow
  return rows;
}

View result_of(const View &a, const View &b, const IndexViews &indices) {
  const tw_dtype dtype = result_dtype(a, b);
  if (a.ndim() == 0 || b.ndim() == 0)
    refuse(TW_ERR_SHAPE, a, b, "each needs at least one dimension");
  const int64_t b_depth = b.shape[std::max(b.ndim() - 2, 0)];
  if (a.shape.back() != b_depth) {
    refuse(TW_ERR_SHAPE, a, b,
           concat("the inner sizes differ, ", a.shape.back(), " and ", b_depth));
  }

  Dims shape;
  for (int from_end = std::max(a.ndim(), b.ndim()); from_end > 2; --from_end) {
    const auto size_in = [&](const View &view) {
      return from_end <= view.ndim() ? view.shape[view.ndim() - from_end] : 1;
    };
    if (size_in(a) != size_in(b) && size_in(a) != 1 && size_in(b) != 1) {
      refuse(TW_ERR_SHAPE, a, b, "their leading dimensions don't broadcast");
    }
    shape.push_back(size_in(a) == 1 ? size_in(b) : size_in(a));
  }
  if (a.ndim() > 1) shape.push_back(a.shape[a.ndim() - 2]);
  if (b.ndim() > 1) shape.push_back(b.shape.back());
  if (indices) {
    if (b.ndim() != 2) refuse(TW_ERR_SHAPE, a, b, "gather and scatter need two matrices");
    shape[0] = indices.product_rows(a);
  }
  check_shape(shape, dtype);
  return {nullptr, dtype, std::move(shape)};
}

void fit_together(Operands &operands, const IndexViews &indices, tw_activation activation) {
  const View &a = operands.a, &b = operands.b, &c = operands.c;
  std::optional<View> &bias = operands.bias;
  View result = result_of(a, b, indices);
  if (!can_hold(c, result, indices)) {
    refuse(c.dtype != result.dtype ? TW_ERR_DTYPE : TW_ERR_SHAPE, a, b,
           concat("the result is ", result, ", but the output is ", c));
  }
  if (a.dtype == TW_INT8) {
    if (operands.alpha != 1 || operands.beta != 0 || bias || activation || indices.scatter) {
      refuse(TW_ERR_ARGUMENT, a, b,
             "an integer product takes no alpha, beta, bias, activation or scatter");
    }
    if (a.shape.back() > kMaxIntegerDepth) {
      refuse(
          TW_ERR_SHAPE, a, b,
          concat("with an inner size above ", kMaxIntegerDepth, ", a sum might not fit in int32"));
    }
  }
  if (bias) {
    std::optional<Dims> strides = broadcast_strides(*bias, result.shape);
    if (bias->dtype != c.dtype) {
      refuse(TW_ERR_DTYPE, a, b,
             concat("the bias, ", *bias, ", must have the dtype of the result, ", result));
    }
    if (!strides) {
      refuse(TW_ERR_SHAPE, a, b, concat("the bias, ", *bias, ", doesn't fit the result, ", result));
    }
    bias->shape = std::move(result.shape);
    bias->strides = std::move(*strides);
  }
}

void widen_vectors(Operands &operands) {
  const auto widen = [&](View &vector, int from_end) {
    insert_unit_dim(vector, 1 - from_end);
    insert_unit_dim(operands.c, operands.c.ndim() - from_end);
    if (operands.bias) insert_unit_dim(*operands.bias, operands.bias->ndim() - from_end);
  };
  if (operands.b.ndim() == 1) widen(operands.b, 0);
  if (operands.a.ndim() == 1) widen(operands.a, 1);
}

void check_parameters(const View &weight, const std::optional<View> &bias, tw_dtype quantize) {
  if (weight.ndim() != 2) {
    fail(TW_ERR_SHAPE, "the weight is ", weight,
         ", but must have two dimensions: (outputs, inputs)");
  }
  check_parameter(weight, "the weight");
  if (quantize && weight.dtype == TW_FLOAT64) {
    fail(TW_ERR_DTYPE, "can't quantize the weight ", weight, ": convert it to float32 first");
  }
  if (!bias) return;
  if (bias->shape != Dims{weight.shape[0]}) {
    fail(TW_ERR_SHAPE, "the bias, ", *bias, ", needs one element for each row of the weight, ",
         weight);
  }
  check_parameter(*bias, "the bias");
}

View layer_result_of(const View &weight, const View &x, const IndexViews &indices) {
  const tw_dtype sums = sum_dtype(weight.dtype);
  if (!is_float_operand(x.dtype) || sum_dtype(x.dtype) != sums) {
    refuse_input(TW_ERR_DTYPE, weight, x, concat("convert the input to ", info(sums).name));
  }
  if (x.ndim() == 0 || x.shape.back() != weight.shape[1]) {
    refuse_input(TW_ERR_SHAPE, weight, x,
                 concat("the input's last dimension must be ", weight.shape[1]));
  }
  View result{nullptr, x.dtype, x.shape};
  result.shape.back() = weight.shape[0];
  if (indices) result.shape[0] = indices.product_rows(x);
  return result;
}

void fit_to_layer(const View &weight, View &x, View &y, const IndexViews &indices) {
  const View result = layer_result_of(weight, x, indices);
  if (!can_hold(y, result, indices)) {
    refuse_input(y.dtype != result.dtype ? TW_ERR_DTYPE : TW_ERR_SHAPE, weight, x,
                 concat("the result is ", result, ", but the output is ", y));
  }
  if (x.ndim() == 1) {
    insert_unit_dim(x, 0);
    insert_unit_dim(y, 0);
  }
}

void insert_unit_dim(View &view, int position) {
  view.shape.insert(position, 1);
  view.strides.insert(position, 0);
}

}  // namespace tw::gemm
