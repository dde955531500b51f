#include "checkpoint/quantized/scheme.h"

namespace tw::quantized {

std::span<const Scheme> schemes() { return {}; }

}  // namespace tw::quantized
