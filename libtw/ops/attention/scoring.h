// How attention turns queries and keys into the weights of the values.
#pragma once

#include <limits>
#include <optional>

namespace tw::attention {

// Adding a term of at most this to a score gives that term, unless the score is beyond 1e30. Masks
// use -infinity or the lowest float32.
inline constexpr double kAbsorbingTerm = -1e38;

// The score of a visible key is `scale * dot(query, key) + bias`, and that of a hidden key is
// `hidden_score`. The weights are the softmax of a query's scores.
struct Scoring {
  std::optional<double> scale{};  // by default 1 / sqrt(the size of a key)
  // With a finite score, a query that sees no key gets the mean of all values.
  double hidden_score = -std::numeric_limits<double>::infinity();
  // Whether a query whose scores are all -infinity gives zeros instead of NaN.
  bool zeroes_masked = true;
  // Whether the bias is added to the scores of hidden keys too.
  bool biases_hidden = false;
  // Unless this soft cap is 0, a visible key scores `cap * tanh(scale * dot(query, key)) + bias`.
  double cap = 0;

  bool operator==(const Scoring &) const = default;
};

}  // namespace tw::attention
