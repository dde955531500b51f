// Putting a tensor together from the pieces that the ranks of a distributed job saved.
#pragma once

#include <optional>
#include <vector>

#include "checkpoint/document/document.h"

namespace tw {

// A rectangular block (a box) of a tensor's elements.
struct Piece {
  Dims offsets;
  Leaf leaf;
  int64_t rank = 0;  // the rank that saved the piece
  int64_t term = 0;  // see Pieces::terms
};

enum class Reduction { Sum, Average, Product, Min, Max };

// A tensor, and those of its pieces that were found. Pieces may repeat or overlap.
struct Pieces {
  tw_dtype dtype;
  Dims shape;
  std::vector<Piece> found{};
  // With a Partial placement, the tensor is the reduction of this many tensors of its shape, called
  // terms. Each piece belongs to one term.
  int64_t terms = 1;
  Reduction reduction = Reduction::Sum;
};

struct Assembly {
  // If a part of the tensor is missing, the leaf raises when it is read, and keeps the pieces in
  // Leaf::pieces. It also raises if pieces turn out to differ where they overlap.
  Leaf leaf;
  // The rank of the first piece that overlaps earlier pieces without being a replica of one. Such a
  // piece is from another save, since no single save shards a tensor in two ways.
  std::optional<int64_t> stray_rank{};
};

// Checks the geometry, and reads no element. A piece outside the tensor is an error.
Assembly put_together(Pieces pieces, Document &document);

// The Leaf::problem of a tensor that has a part missing.
inline constexpr std::string_view kOnlyASlice =
    "it is one rank's slice of a distributed tensor; open the folder that holds the files of all "
    "ranks";

template <class... Parts>
[[noreturn]] void fail_missing_rank(const Parts &...evidence) {
  fail(TW_ERR_FORMAT, "a rank is missing: ", evidence...,
       "; copy the files of every rank into the folder");
}

template <class... Parts>
[[noreturn]] void fail_two_saves(const Parts &...evidence) {
  fail(TW_ERR_FORMAT, "the folder mixes two saves: ", evidence...,
       "; remove the stale files of the earlier save, or save into an empty folder");
}

}  // namespace tw
