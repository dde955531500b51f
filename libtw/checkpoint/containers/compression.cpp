#include "checkpoint/containers/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <climits>
#include <new>
#include <utility>

#include "checkpoint/input/cursor.h"

namespace tw {
namespace {

constexpr int64_t kFirstWindow = 4 << 10, kScratchBytes = 256 << 10;

// joblib's Z-file consists of this magic string, a size that is padded to 19 or 20 characters, and
// a zlib stream.
constexpr std::string_view kZFileMark = "ZF0x";
constexpr size_t kZFileHeaderBytes = 21;

bool is_gzip(std::string_view start) { return start.starts_with("\x1f\x8b\x08"); }

// The second byte depends on the level of compression.
bool is_zlib(std::string_view start) {
  return start.size() > 1 && start[0] == '\x78' &&
         std::string_view("\x01\x5e\x9c\xda").find(start[1]) != start.npos;
}

// Returns 0 if `start` is not the start of a Z-file.
size_t z_file_header_size(std::string_view start) {
  if (!start.starts_with(kZFileMark) || start.size() <= kZFileHeaderBytes) return 0;
  return kZFileHeaderBytes + (start[kZFileHeaderBytes] == ' ');
}

// Inflates the whole file, and returns the size of its content. `out` holds the content only if
// that size is less than `out.size`.
int64_t inflate_members(const Source &file, bool gzip, const Bytes &out, Document &document) {
  using State = Inflater::State;
  const char *const stream = gzip ? "its gzip stream" : "its zlib stream";
  int64_t discarded = 0, size = 0;
  for (Inflater inflater(file, gzip ? Inflater::Wrapping::Gzip : Inflater::Wrapping::Zlib);;) {
    size += inflater.fill(out.slice(size, out.size - size));
    if (discarded + size > document.inflation_room()) document.inflate(discarded + size);  // throws
    if (inflater.state() == State::Going) {
      discarded += std::exchange(size, 0);
    } else if (inflater.state() == State::Ended) {
      if (!(gzip ? is_gzip : is_zlib)(inflater.rest().peek(3).chars())) break;
      inflater.restart();
    } else if (inflater.state() == State::Broken) {
      fail_damaged(stream, " is broken, or fails its ", gzip ? "CRC " : "", "checksum");
    } else if (document.salvage) {
      break;
    } else {
      fail_truncated("it ends inside ", stream);
    }
  }
  return discarded + size;
}

}  // namespace

Inflater::Inflater(Source input, Wrapping wrapping)
    : input_(std::move(input)), zlib_(std::make_unique<z_stream>()) {
  const int window_bits = wrapping == Wrapping::Gzip   ? 16 + MAX_WBITS
                          : wrapping == Wrapping::Zlib ? MAX_WBITS
                                                       : -MAX_WBITS;
  if (inflateInit2(zlib_.get(), window_bits) != Z_OK) throw std::bad_alloc();
}

Inflater::~Inflater() { inflateEnd(zlib_.get()); }

int64_t Inflater::fill(const Bytes &out) {
  int64_t filled = 0;
  while (filled < out.size && state_ == State::Going) {
    if (zlib_->avail_in == 0) {
      window_ = input_.from(position_).peek(std::clamp(position_, kFirstWindow, kStreamedBytes));
      position_ += window_.size;
      zlib_->next_in = reinterpret_cast<const Bytef *>(window_.data);
      zlib_->avail_in = static_cast<uInt>(window_.size);
    }
    const auto room = static_cast<uInt>(std::min<int64_t>(out.size - filled, UINT_MAX));
    zlib_->next_out = reinterpret_cast<Bytef *>(out.data + filled);
    zlib_->avail_out = room;
    const int status = inflate(zlib_.get(), Z_NO_FLUSH);
    filled += room - zlib_->avail_out;
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    state_ = status == Z_OK           ? State::Going
             : status == Z_STREAM_END ? State::Ended
             : status == Z_BUF_ERROR  ? State::CutShort
                                      : State::Broken;
  }
  return filled;
}

Source Inflater::rest() const { return input_.from(position_ - zlib_->avail_in); }

void Inflater::restart() {
  inflateReset(zlib_.get());
  state_ = State::Going;
}

bool could_inflate_to(int64_t stored, int64_t size) {
  constexpr int64_t kBestRatio = 1032;  // two bits for a match of 258 bytes
  return size / kBestRatio <= stored;
}

bool is_compressed(std::string_view start) {
  return is_gzip(start) || is_zlib(start.substr(z_file_header_size(start)));
}

Bytes decompress(const Source &given, Document &document) {
  const Bytes start = given.peek(kZFileHeaderBytes + 1);
  const Source file = given.from(static_cast<int64_t>(z_file_header_size(start.chars())));
  const bool gzip = is_gzip(start.chars());
  // The inflated size has to be guessed. gzip's trailer has it, but only modulo 4 GiB and only for
  // the last member. zlib stores no size, but weights seldom shrink to half. If the guess is too
  // small, the first pass only counts the bytes, so that a decompression bomb costs no memory.
  const int64_t stated = gzip && file.size() >= 4
                             ? little_endian<uint32_t>(file.from(file.size() - 4).peek(4).chars())
                             : 2 * file.size();
  const bool plausible =
      stated <= document.inflation_room() && could_inflate_to(file.size(), stated);
  Bytes content = allocate(std::max(plausible ? stated + 1 : 0, kScratchBytes));
  const int64_t size = inflate_members(file, gzip, content, document);
  if (size >= content.size) {
    content = allocate(size + 1);
    inflate_members(file, gzip, content, document);
  }
  document.inflate(size);
  document.verifiers.push_back([] { return 1; });
  return content.slice(0, size);
}

}  // namespace tw
