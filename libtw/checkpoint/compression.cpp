#include "checkpoint/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <climits>
#include <new>

namespace tw {
namespace {

// The format can't do better: two bits for a match of 258 bytes.
constexpr int64_t kBestRatio = 1032;

}  // namespace

uint32_t crc32_of(std::string_view bytes) {
  return static_cast<uint32_t>(
      crc32_z(0, reinterpret_cast<const Bytef *>(bytes.data()), bytes.size()));
}

std::optional<Bytes> inflate_exactly(std::string_view stream, int64_t size) {
  if (size / kBestRatio > std::ssize(stream)) return std::nullopt;
  Bytes content = allocate(size);
  z_stream state{};
  if (inflateInit2(&state, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  state.next_in = reinterpret_cast<const Bytef *>(stream.data());
  state.next_out = reinterpret_cast<Bytef *>(content.data);
  const auto next_part = [](size_t total, uLong done) {
    return static_cast<uInt>(std::min<size_t>(total - done, UINT_MAX));
  };
  int status = Z_OK;
  while (status == Z_OK) {
    state.avail_in = next_part(stream.size(), state.total_in);
    state.avail_out = next_part(static_cast<size_t>(size), state.total_out);
    status = inflate(&state, Z_NO_FLUSH);
  }
  const bool whole = status == Z_STREAM_END && state.total_out == static_cast<uLong>(size);
  inflateEnd(&state);
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  return whole ? std::optional(std::move(content)) : std::nullopt;
}

}  // namespace tw
