// Deflate, and the formats that wrap it, through zlib.
#pragma once

#include <memory>
#include <string_view>

#include "checkpoint/document/document.h"

struct z_stream_s;

namespace tw {

// Inflates a source from its start. The source is read a piece at a time, and is not verified.
class Inflater {
 public:
  enum class Wrapping { None, Gzip, Zlib };
  enum class State { Going, Ended, CutShort, Broken };

  Inflater(Source input, Wrapping wrapping);
  ~Inflater();

  // Returns how many bytes of `out` were filled. All of `out` is filled if the state is still
  // Going.
  int64_t fill(const Bytes &out);
  State state() const { return state_; }

  // rest() is the input that has not been consumed. restart() begins a new stream at that point.
  Source rest() const;
  void restart();

 private:
  const Source input_;
  const std::unique_ptr<z_stream_s> zlib_;
  Bytes window_;          // the last piece of the input that was read
  int64_t position_ = 0;  // where that piece ends
  State state_ = State::Going;
};

// Whether a deflate stream of `stored` bytes could inflate to `size` bytes.
bool could_inflate_to(int64_t stored, int64_t size);

// Whether this is a gzip file, a zlib stream as joblib writes, or an older joblib's Z-file.
bool is_compressed(std::string_view start);

// Decompresses such a file and verifies its checksum, within the document's limit on inflation.
Bytes decompress(const Source &file, Document &document);

}  // namespace tw
