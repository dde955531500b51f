#include "writer/output.h"

#include <algorithm>
#include <cstring>

#include "core/crc32.h"

namespace tw {
namespace {

constexpr int64_t kBufferBytes = 8 << 20;
// Fits in the buffer beside whatever a flush leaves there.
constexpr int64_t kMaxPieceBytes = kBufferBytes / 2;

const SaveSettings &checked(const SaveSettings &settings) {
  if (settings.float_dtype == TW_DTYPE_UNKNOWN) return settings;
  check_dtype(settings.float_dtype);
  if (info(settings.float_dtype).kind != DTypeKind::Float) {
    fail(TW_ERR_DTYPE, "floating-point tensors can be saved in another float dtype, not in ",
         info(settings.float_dtype).name);
  }
  return settings;
}

}  // namespace

Output::Output(const std::string &path, const SaveSettings &settings)
    : settings_(checked(settings)), file_(path), buffer_(allocate(kBufferBytes)) {}

tw_dtype Output::dtype_for(const Tensor &tensor) const {
  const tw_dtype own = tensor.layout().dtype;
  return settings_.float_dtype != TW_DTYPE_UNKNOWN && info(own).kind == DTypeKind::Float
             ? settings_.float_dtype
             : own;
}

int64_t Output::expect(const Tensor &tensor) {
  const Checked total = Checked(expected_) + size_of(tensor);
  if (!total.at_most(INT64_MAX / 2))
    fail(TW_ERR_UNSUPPORTED, "the tensors are too large for any file");
  return expected_ = total.value();
}

// Writes whole blocks, and keeps the rest.
void Output::flush() {
  const int64_t size = used_ - used_ % os::NewFile::kBlock;
  file_.write_at(flushed_, buffer_.slice(0, size).chars());
  std::memmove(buffer_.data, buffer_.data + size, static_cast<size_t>(used_ - size));
  flushed_ += size;
  used_ -= size;
  if (settings_.progress) settings_.progress(written_, expected_);
}

void Output::write(std::string_view bytes, uint32_t *crc) {
  if (crc) *crc = crc32_of(bytes, *crc);
  while (!bytes.empty()) {
    if (used_ == buffer_.size) flush();
    const size_t count =
        bytes.copy(reinterpret_cast<char *>(buffer_.data + used_), buffer_.size - used_);
    bytes.remove_prefix(count);
    used_ += static_cast<int64_t>(count);
  }
}

void Output::write(const Tensor &tensor, uint32_t *crc) {
  tensor.load();
  write_elements(tensor, crc);
  tensor.storage()->forget();
}

// Cuts the tensor along its first dimensions until a piece fits in the buffer.
void Output::write_elements(const Tensor &tensor, uint32_t *crc) {
  const Dims &shape = tensor.layout().shape;
  const int64_t size = size_of(tensor);
  if (size > kMaxPieceBytes) {
    const int64_t rows = kMaxPieceBytes / (size / shape[0]);
    for (int64_t row = 0; row < shape[0]; row += std::max<int64_t>(rows, 1)) {
      write_elements(rows == 0 ? tensor.index(0, row) : tensor.slice(0, row, row + rows, 1), crc);
    }
    return;
  }
  if (size > buffer_.size - used_) flush();
  const Bytes piece = buffer_.slice(used_, size);
  tensor.read_into(c_order_view(piece.data, dtype_for(tensor), shape));
  if (crc) *crc = crc32_of(piece.chars(), *crc);
  used_ += size;
  written_ += size;
}

void Output::patch(int64_t offset, std::string_view bytes) {
  const size_t on_disk = std::clamp<int64_t>(flushed_ - offset, 0, std::ssize(bytes));
  file_.write_at(offset, bytes.substr(0, on_disk));
  if (on_disk < bytes.size()) {
    bytes.copy(reinterpret_cast<char *>(buffer_.data + (offset + on_disk - flushed_)),
               bytes.size() - on_disk, on_disk);
  }
}

void Output::commit() {
  flush();
  file_.write_at(flushed_, buffer_.slice(0, used_).chars());
  file_.commit();
}

}  // namespace tw
