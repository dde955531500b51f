// Deflate, and the formats that wrap it, through zlib.
#pragma once

#include <memory>
#include <string_view>

#include "checkpoint/document/document.h"

struct z_stream_s;

namespace tw {

// Inflates a source from its start, which it reads a piece at a time and doesn't verify.
class Inflater {
 public:
  enum class Wrapping { None, Gzip, Zlib };
  enum class State { Going, Ended, CutShort, Broken };

  Inflater(Source input, Wrapping wrapping);
  ~Inflater();

  // Returns how much of `out` it filled, which is all of it while the state is Going.
  int64_t fill(const Bytes &out);
  State state() const { return state_; }

  // The input after what has been inflated, and starting there on another stream.
  Source rest() const;
  void restart();

 private:
  const Source input_;
  const std::unique_ptr<z_stream_s> zlib_;
  Bytes window_;          // the last piece of the input that was read
  int64_t position_ = 0;  // where that piece ends
  State state_ = State::Going;
};

// False if no deflate stream of `stored` bytes is that large when it is inflated.
bool could_inflate_to(int64_t stored, int64_t size);

// Whether this is a gzip file, a zlib stream as joblib writes, or an older joblib's Z-file.
bool is_compressed(std::string_view start);

// The content of such a file, checked, within the document's limit on inflation.
Bytes decompress(const Source &file, Document &document);

}  // namespace tw
