#include "checkpoint/containers/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <climits>
#include <new>
#include <utility>

#include "checkpoint/cursor.h"

namespace tw {
namespace {

constexpr int64_t kFirstWindow = 4 << 10, kScratchBytes = 256 << 10;

// Returns the size of a gzip file's content, which is in `out` if it is less than that size.
int64_t inflate_members(const Source &file, const Bytes &out, Document &document) {
  using State = Inflater::State;
  int64_t discarded = 0, size = 0;
  for (Inflater inflater(file, Inflater::Wrapping::Gzip);;) {
    size += inflater.fill(out.slice(size, out.size - size));
    if (discarded + size > document.inflation_room()) document.inflate(discarded + size);  // throws
    if (inflater.state() == State::Going) {
      discarded += std::exchange(size, 0);
    } else if (inflater.state() == State::Ended) {
      if (!is_gzip(inflater.rest().peek(3).chars())) break;
      inflater.restart();
    } else if (inflater.state() == State::Broken) {
      fail_damaged("its gzip stream is broken, or fails its CRC checksum");
    } else if (document.salvage) {
      break;
    } else {
      fail_truncated("it ends inside its gzip stream");
    }
  }
  return discarded + size;
}

}  // namespace

Inflater::Inflater(Source input, Wrapping wrapping)
    : input_(std::move(input)), zlib_(std::make_unique<z_stream>()) {
  const int window_bits = wrapping == Wrapping::Gzip ? 16 + MAX_WBITS : -MAX_WBITS;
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

bool is_gzip(std::string_view start) { return start.starts_with("\x1f\x8b\x08"); }

Bytes gunzip(const Source &file, Document &document) {
  // The trailer has the size, but only modulo 4 GiB and only of the last member. Where it falls
  // short, a first pass counts the bytes without keeping them, so that a bomb costs no memory.
  const int64_t stated =
      file.size() < 4 ? 0 : Cursor(file.from(file.size() - 4).peek(4).chars(), "").read<uint32_t>();
  const bool plausible =
      stated <= document.inflation_room() && could_inflate_to(file.size(), stated);
  Bytes content = allocate(std::max(plausible ? stated + 1 : 0, kScratchBytes));
  const int64_t size = inflate_members(file, content, document);
  if (size >= content.size) {
    content = allocate(size + 1);
    inflate_members(file, content, document);
  }
  document.inflate(size);
  document.verifiers.push_back([] { return 1; });
  return content.slice(0, size);
}

}  // namespace tw
