// One call of tw_gemm() or tw_linear_apply(): what it is, its operands, and how it is checked.
#pragma once

#include <memory>
#include <optional>

#include "array.h"

enum class Call { Gemm, Layer, QuantizedLayer };

// For a layer, A is x, B is the weight transposed, and C is y.
struct Types {
  Call call;
  tw_dtype a, b, c;

  bool is_layer() const { return call != Call::Gemm; }
  bool is_integer() const { return c == TW_INT32; }
};

// Every combination that tw.h allows.
const std::vector<Types> &all_types();
// As often for tw_gemm() as for a layer, although layers have more combinations.
Types random_types();
// float32 or float64 throughout, which is all that the direct kernels take.
Types plain_floats(bool may_be_layer);

// `Full` has the product's shape, and `Matrix` lacks its batch. A layer has only `Row`.
enum class Bias { None, Row, Column, Scalar, Matrix, Full };

// The operand that is C itself, and so must have its shape and dtype.
enum class Alias { None, A, B, Bias };

struct Indices {
  tw_dtype dtype;
  int64_t rows;  // of the operand that they point into
  Layout layout = {};
};

struct Case {
  Types types;
  int64_t m, n, k;
  Shape a_batch = {}, b_batch = {};
  bool a_is_vector = false, b_is_vector = false;  // then m, or n, is 1
  Layout a_layout = {}, b_layout = {}, c_layout = {}, bias_layout = {};
  double alpha = 1, beta = 0;
  Bias bias = Bias::None;
  tw_dtype bias_dtype = types.c;
  tw_activation activation = TW_ACTIVATION_NONE;
  std::optional<Indices> gather = {}, scatter = {};
  Alias alias = Alias::None;
  bool spoiled = false;  // by a few infinities and NaNs

  // Of those that the types allow.
  void randomize_epilogue();
  void randomize_layouts();

  Shape batch() const;
};

struct LayerDeleter {
  void operator()(tw_linear *layer) const { tw_linear_free(layer); }
};
using Layer = std::unique_ptr<tw_linear, LayerDeleter>;

// The operands start random, and a test may change them.
struct Product {
  explicit Product(const Case &spec);

  // Starts from `c_before`.
  tw_status run(const char *kernel, int32_t max_threads = 0);
  // The two halves of run(), for a layer. apply() itself allocates nothing.
  Layer make_layer(const char *kernel, int32_t max_threads = 0) const;
  tw_status apply(const Layer &layer, int32_t max_threads = 0);

  // Runs each kernel, and compares all of C with the oracle.
  void verify(const std::vector<const char *> &kernels);
  // Unless `condition` holds, describes the product and exits.
  void require(bool condition, const char *kernel, const char *complaint) const;

  const Case spec;
  // They have a dimension for each of m, n and k, even where libtw is given a vector.
  Array a, b, c;
  std::optional<Array> bias, gather, scatter;
  Values c_before;
  tw_error error{};
};
