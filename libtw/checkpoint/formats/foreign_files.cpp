// What people give a checkpoint reader by mistake.
#include <algorithm>

#include "checkpoint/cursor.h"
#include "checkpoint/formats/formats.h"

namespace tw {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  const char *verdict;
};

constexpr const char *kCompressed = "a compressed archive, not a checkpoint; unpack it first";

constexpr Signature kSignatures[] = {
    {0, "version https://git-lfs",
     "a Git LFS pointer, not the checkpoint that it points to; run `git lfs pull` to fetch that"},
    {0, "GGUF",
     "a GGUF file, not a PyTorch checkpoint; read it with llama.cpp or the gguf package"},
    {0, "\x89HDF\r\n\x1a\n", "an HDF5 file, not a PyTorch checkpoint; read it with h5py or Keras"},
    {4, "TFL3", "a TensorFlow Lite model, not a PyTorch checkpoint; run it with LiteRT"},
    {0, "BZh", kCompressed},
    {0,
     "\xfd"
     "7zXZ",
     kCompressed},
    {0, "\x28\xb5\x2f\xfd", kCompressed},
    {0, "7z\xbc\xaf", kCompressed},
    {0, "Rar!", kCompressed},
};

// A ModelProto starts with ir_version, field 1, and goes on with another of its fields.
bool is_onnx(std::string_view start) {
  return start.size() > 3 && start[0] == 0x08 && start[1] >= 1 && start[1] < 32 &&
         "\x12\x1a\x22\x28\x32\x3a\x42"sv.find(start[2]) != start.npos;
}

const char *verdict_on_text(std::string_view start) {
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    return "UTF-16 text, not a checkpoint; if it is a sharded model's index, save it as UTF-8";
  }
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  start.remove_prefix(std::min(start.size(), start.find_first_not_of(" \t\r\n")));
  if (start.starts_with('<')) {
    return "a web page (HTML or XML), not a checkpoint: the download probably met a login or an "
           "error page; fetch it again by its direct link";
  }
  if (start.starts_with('{'))
    return "JSON text, not a checkpoint; open a sharded model's index by its path, or check the "
           "download";
  return nullptr;
}

const char *verdict_on(std::string_view start) {
  for (const auto &[offset, magic, verdict] : kSignatures) {
    if (start.size() > offset && start.substr(offset).starts_with(magic)) return verdict;
  }
  if (is_onnx(start)) return "an ONNX model, not a PyTorch checkpoint; run it with ONNX Runtime";
  if (const char *verdict = verdict_on_text(start)) return verdict;
  if (start.find_first_not_of('\0') == start.npos) {
    return "not a checkpoint: it starts with zeros, as an unfinished download does; fetch it again";
  }
  return "not a PyTorch checkpoint, nor any format that libtw knows; check that torch.save wrote "
         "it";
}

}  // namespace

void refuse_foreign_file(std::string_view start) {
  if (start.empty()) {
    fail(TW_ERR_FORMAT,
         "the file is empty (0 bytes); the save or the download didn't finish, so repeat it");
  }
  if ("PK\3\4"sv.starts_with(start)) fail_truncated("it ends inside the zip's first header");
  fail(TW_ERR_FORMAT, "this is ", verdict_on(start));
}

}  // namespace tw
