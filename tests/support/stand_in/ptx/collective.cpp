// Barriers, shuffles and votes. The waiting itself is in execute.cpp.
#include "ptx/instructions.h"

namespace standin::ptx {
namespace {

Instruction barrier(Statement &s) {
  s.require("sync");
  if (s.take("warp")) return {[](Warp &, Mask) {}, Flow::Members, s.source(0, kU32)};
  s.take("cta");
  s.take("aligned");
  if (s.immediate(0) != 0) reject("only barrier 0 is supported");
  return {[](Warp &, Mask) {}, Flow::Barrier};
}

enum Shuffle { kUp, kDown, kButterfly, kIndex };

// The lane to read from, unless it is out of range. `c` holds a bound and a segment mask.
std::optional<int> source_lane(int mode, int lane, int b, int c) {
  const int segment = c >> 8 & 31, first = lane & segment, bound = first | (c & 31 & ~segment);
  const int source = mode == kUp          ? lane - b
                     : mode == kDown      ? lane + b
                     : mode == kButterfly ? lane ^ b
                                          : first | (b & ~segment);
  if (mode == kUp ? source < bound : source > bound) return std::nullopt;
  return source;
}

Instruction shuffle(Statement &s) {
  s.require("sync");
  s.require("b32");
  const int mode = s.require_any({"up", "down", "bfly", "idx"});
  const std::vector<Register> targets = s.targets(0);
  const Register a = s.source(1, kU32), b = s.source(2, kU32), c = s.source(3, kU32);
  const auto action = [=](Warp &warp, Mask mask) {
    const Values offered = warp[a];
    for (const int lane : LanesOf{mask}) {
      const auto source = source_lane(mode, lane, warp[b][lane] & 31, warp[c][lane] & 0x1f1f);
      const int from = source.value_or(lane);
      warp[targets[0]][lane] = mask >> from & 1 ? offered[from] : kPoison;
      if (targets.size() > 1) warp[targets[1]][lane] = source.has_value();
    }
  };
  return {action, Flow::Members, s.source(4, kU32)};
}

Instruction vote(Statement &s) {
  enum { kAll, kAny, kBallot };
  s.require("sync");
  const int mode = s.require_any({"all", "any", "ballot"});
  s.require(mode == kBallot ? "b32" : "pred");
  const bool is_inverted = s.take_inversion(1);
  const Register target = s.target(), a = s.source(1, kPredicate), members = s.source(2, kU32);
  const auto action = [=](Warp &warp, Mask mask) {
    Mask ballot = 0;
    for (const int lane : LanesOf{mask}) ballot |= Mask{(warp[a][lane] & 1) != is_inverted} << lane;
    for (const int lane : LanesOf{mask}) {
      const Mask voters = mask & warp[members][lane], ayes = ballot & voters;
      warp[target][lane] = mode == kAll ? ayes == voters : mode == kAny ? ayes != 0 : ayes;
    }
  };
  return {action, Flow::Members, members};
}

}  // namespace

Decoded decode_collective(Statement &s) {
  if (s.opcode() == "bar" || s.opcode() == "barrier") return barrier(s);
  if (s.opcode() == "shfl") return shuffle(s);
  if (s.opcode() == "vote") return vote(s);
  return std::nullopt;
}

}  // namespace standin::ptx
