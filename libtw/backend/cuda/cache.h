// The files in which one process leaves tuned plans and their kernels for later processes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/device.h"

namespace tw::cuda {

// As tw_cuda_cache_folder().
std::string cache_folder();

// One operator's files for one kind of GPU and one build of the kernels. A file's first line is a
// checksum of its content and of where it belongs, so a file that is damaged, renamed or copied
// from another folder reads as missing.
class Cache {
 public:
  Cache(const Device &device, std::string_view operator_name);

  std::vector<std::string> names() const;
  std::optional<std::string> read(std::string_view name) const;

  // Replaces the file in one step, so that other processes may read and write at the same time.
  void write(std::string_view name, std::string_view content) const;

 private:
  std::string checksum_line(std::string_view name, std::string_view content) const;

  std::string subfolder_, folder_;
};

}  // namespace tw::cuda
