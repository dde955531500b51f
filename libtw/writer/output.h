// The file being written: buffered, in bounded memory, and in place only once it is whole.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "core/new_file.h"
#include "core/tensor.h"
#include "writer/save.h"

namespace tw {

// Little-endian.
template <std::integral T>
void append_number(std::string &out, T number) {
  out.append(reinterpret_cast<const char *>(&number), sizeof number);
}

class Output {
 public:
  Output(const std::string &path, const SaveSettings &settings);

  const SaveSettings &settings() const { return settings_; }
  int64_t position() const { return flushed_ + used_; }

  // The dtype that a tensor is written in, and the bytes that it then takes.
  tw_dtype dtype_for(const Tensor &tensor) const;
  int64_t size_of(const Tensor &tensor) const {
    return tensor.layout().count() * info(dtype_for(tensor)).size;
  }

  // Announces a tensor that will be written, and returns the bytes of all those announced so far.
  int64_t expect(const Tensor &tensor);

  // If `crc` is given, each of these continues it.
  void write(std::string_view bytes, uint32_t *crc = nullptr);
  void write(const Tensor &tensor, uint32_t *crc = nullptr);

  // Replaces bytes that were written.
  void patch(int64_t offset, std::string_view bytes);

  void commit();

 private:
  void write_elements(const Tensor &tensor, uint32_t *crc);
  void flush();

  const SaveSettings &settings_;
  os::NewFile file_;
  const Bytes buffer_;
  int64_t flushed_ = 0, used_ = 0, written_ = 0, expected_ = 0;
};

}  // namespace tw
