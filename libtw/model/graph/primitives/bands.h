// The primitives of a loop that computes a value one band at a time. A band is kBandSize adjacent
// positions along one dimension. The last band ends where the dimension does, and so may overlap
// the band before it.
//
// A loop starts at a BandStart and ends at the one JoinBands that has it as an input. Whatever
// depends on the BandStart is used only by the loop.
#pragma once

#include "model/graph/graph.h"

namespace tw::model {

inline constexpr int64_t kBandSize = 128;

// The first position of the current band, as an int64 with no dimensions. The inputs are the values
// that the loop reads, which are thereby computed once, before it.
struct BandStart {
  static constexpr char kName[] = "band_start";
  Size length;  // of the dimension that is cut into bands
  size_t loop;  // keeps loops over the same values apart

  Type infer(Operands &operands) const;
  bool operator==(const BandStart &) const = default;
};

// The current band of its second input along `dim`. The first input is the BandStart.
struct Band {
  static constexpr char kName[] = "band";
  int dim;

  Type infer(Operands &operands) const;
  bool operator==(const Band &) const = default;
};

// The value whose bands along `dim` are its second input. The first input is the BandStart.
struct JoinBands {
  static constexpr char kName[] = "join_bands";
  int dim;

  Type infer(Operands &operands) const;
  bool operator==(const JoinBands &) const = default;
};

}  // namespace tw::model
