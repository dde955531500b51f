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

// The format can't do better: two bits for a match of 258 bytes.
constexpr int64_t kBestRatio = 1032;
constexpr int64_t kScratchBytes = 256 << 10;
constexpr int kRaw = -MAX_WBITS, kGzip = 16 + MAX_WBITS;

class Inflater {
 public:
  Inflater(std::string_view input, int wrapping) : input_(input) {
    if (inflateInit2(&state_, wrapping) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater &) = delete;
  Inflater &operator=(const Inflater &) = delete;
  ~Inflater() { inflateEnd(&state_); }

  std::string_view rest() const { return input_; }
  void restart() { inflateReset(&state_); }

  // Goes on until `out` holds `capacity` bytes, or it can't. Z_BUF_ERROR means that one side ran
  // out.
  int fill(std::byte *out, int64_t &size, int64_t capacity) {
    int status = Z_OK;
    while (status == Z_OK) {
      state_.next_in = reinterpret_cast<const Bytef *>(input_.data());
      state_.next_out = reinterpret_cast<Bytef *>(out + size);
      const uInt in = state_.avail_in =
          static_cast<uInt>(std::min<size_t>(input_.size(), UINT_MAX));
      const uInt room = state_.avail_out =
          static_cast<uInt>(std::min<int64_t>(capacity - size, UINT_MAX));
      status = inflate(&state_, Z_NO_FLUSH);
      input_.remove_prefix(in - state_.avail_in);
      size += room - state_.avail_out;
    }
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    return status;
  }

 private:
  std::string_view input_;
  z_stream state_{};
};

// Returns the size of a gzip file's content, which is in `out` if it is less than that size.
int64_t inflate_members(std::string_view file, const Bytes &out, Document &document) {
  int64_t discarded = 0, size = 0;
  for (Inflater inflater(file, kGzip);;) {
    const int status = inflater.fill(out.data, size, out.size);
    if (discarded + size > document.inflation_room()) document.inflate(discarded + size);  // throws
    if (status == Z_STREAM_END) {
      if (!is_gzip(inflater.rest())) break;
      inflater.restart();
    } else if (status != Z_BUF_ERROR) {
      fail_damaged("its gzip stream is broken, or fails its CRC checksum");
    } else if (size == out.size) {
      discarded += std::exchange(size, 0);
    } else if (document.salvage) {
      break;
    } else {
      fail_truncated("it ends inside its gzip stream");
    }
  }
  return discarded + size;
}

}  // namespace

std::optional<Bytes> inflate_raw(std::string_view stream, int64_t size, bool whole) {
  if (size / kBestRatio > std::ssize(stream)) return std::nullopt;
  Bytes content = allocate(size);
  int64_t filled = 0;
  const int status = Inflater(stream, kRaw).fill(content.data, filled, size);
  return filled == size && (!whole || status == Z_STREAM_END) ? std::optional(std::move(content))
                                                              : std::nullopt;
}

bool is_gzip(std::string_view start) { return start.starts_with("\x1f\x8b\x08"); }

Bytes gunzip(std::string_view file, Document &document) {
  // The trailer has the size, but only modulo 4 GiB and only of the last member. Where it falls
  // short, a first pass counts the bytes without keeping them, so that a bomb costs no memory.
  const int64_t stated =
      file.size() < 4 ? 0 : Cursor(file.substr(file.size() - 4), "").read<uint32_t>();
  const bool plausible =
      stated <= document.inflation_room() && stated / kBestRatio <= std::ssize(file);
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
