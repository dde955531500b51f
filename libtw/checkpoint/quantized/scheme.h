// Quantization schemes that store a weight as several tensors, such as codes and their scales.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/document/document.h"

namespace tw::quantized {

struct Memo;

// The tensors around one stored weight. For "layers.0.q_proj.qweight", the prefix is
// "layers.0.q_proj.", and find("scales") gives "layers.0.q_proj.scales".
class Siblings {
 public:
  virtual std::string_view prefix() const = 0;
  // Returns null if there is no such tensor.
  virtual const Leaf *find(std::string_view suffix) const = 0;
  // The `quantization_config` that applies to these tensors, a dict, or None if there is none.
  virtual Value config() const = 0;
  virtual Document &document() const = 0;

  // What the schemes keep from one weight of a checkpoint to the next. See recipe.h.
  mutable std::shared_ptr<Memo> memo;

 protected:
  ~Siblings() = default;
};

// What a scheme makes of the tensors that it recognizes.
struct Joined {
  std::string name;                // of the weight, without the prefix; usually "weight"
  std::vector<std::string> parts;  // the suffixes of all the tensors that the weight replaces
  std::optional<Leaf> weight{};    // from Leaf::quantized()
  // Without a weight, why the parts can't be decoded: a clause such as "its config is missing".
  std::string problem{};
};

// If the tensor `suffix` holds the codes of a weight in this scheme, returns the weight or why it
// can't be decoded, and otherwise nothing. A scheme checks every shape and dtype before it returns
// a weight. It may read small tensors, but reads no codes.
using Scheme = std::optional<Joined> (*)(const Siblings &siblings, std::string_view suffix);

// In the order in which they are tried. The last one recognizes the codes of unknown schemes.
std::span<const Scheme> schemes();

}  // namespace tw::quantized
