// Recognizes the files that people give a checkpoint reader by mistake.
#include <algorithm>
#include <array>

#include "checkpoint/formats/formats.h"
#include "checkpoint/input/cursor.h"

namespace tw {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  const char *verdict;
};

constexpr Signature kModels[] = {
    {0, "\x89HDF\r\n\x1a\n", "an HDF5 file, not a PyTorch checkpoint; read it with h5py or Keras"},
    {4, "TFL3", "a TensorFlow Lite model, not a PyTorch checkpoint; run it with LiteRT"},
    {4, "PTMF",
     "PyTorch's mobile flatbuffer, which libtw doesn't read; load it with "
     "torch.jit.jit_module_from_flatbuffer, and save it with torch.jit.save"},
    {4, "ET1",
     "an ExecuTorch program (.pte), a flatbuffer for mobile devices; open the .pt2 or the "
     "checkpoint that it was exported from"},
    {4, "FT01",
     "ExecuTorch's weights (.ptd), a flatbuffer for mobile devices; open the .pt2 or the "
     "checkpoint that they were exported from"},
};

// joblib can compress a pickle with each of these methods.
constexpr Signature kCompressors[] = {
    {0, "BZh", "bzip2 (bz2)"},
    {0, "\xfd\x37zXZ", "xz"},
    {0, "\x5d\0\0"sv, "lzma"},
    {0, "\x04\x22\x4d\x18", "lz4"},
};

constexpr const char *kCompressed = "a compressed archive, not a checkpoint; unpack it first";

constexpr Signature kOthers[] = {
    {0, "version https://git-lfs",
     "a Git LFS pointer, not the checkpoint that it points to; run `git lfs pull` to fetch that"},
    {0, "\x28\xb5\x2f\xfd", kCompressed},
    {0, "7z\xbc\xaf", kCompressed},
    {0, "Rar!", kCompressed},
};

const char *match(std::span<const Signature> signatures, std::string_view start) {
  for (const auto &[offset, magic, verdict] : signatures) {
    if (start.size() > offset && start.substr(offset).starts_with(magic)) return verdict;
  }
  return nullptr;
}

// A Lua Torch file starts with the type of its value, 3 for a table or 4 for an object, and then
// the value's number, which is 1. Each is a 32-bit integer, or a line of text in ASCII mode.
bool is_lua_torch(std::string_view start) {
  return std::ranges::any_of(
      std::array{"\3\0\0\0\1\0\0\0"sv, "\4\0\0\0\1\0\0\0"sv, "3\n1\n"sv, "4\n1\n"sv},
      [&](std::string_view mark) { return start.starts_with(mark); });
}

// An ONNX ModelProto starts with field 1, ir_version, which is followed by the tag of another
// field.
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

std::string verdict_on(std::string_view start) {
  if (const char *verdict = match(kOthers, start)) return verdict;
  if (const char *method = match(kCompressors, start)) {
    return concat("compressed with ", method,
                  ", which libtw doesn't read; unpack it first, or if joblib wrote it, dump it "
                  "again with compress=3");
  }
  if (const char *verdict = verdict_on_foreign_model(start)) return verdict;
  if (const char *verdict = verdict_on_text(start)) return verdict;
  if (start.find_first_not_of('\0') == start.npos) {
    return "not a checkpoint: it starts with zeros, as an unfinished download does; fetch it again";
  }
  return "not a PyTorch checkpoint, nor any format that libtw knows; check that torch.save wrote "
         "it";
}

}  // namespace

const char *unread_compressor(std::string_view start) { return match(kCompressors, start); }

const char *verdict_on_foreign_model(std::string_view start) {
  if (const char *verdict = match(kModels, start)) return verdict;
  if (is_lua_torch(start)) {
    return "a Lua Torch (Torch7) .t7 file, not a PyTorch checkpoint; read it with the torchfile "
           "package, and save its arrays with numpy.savez";
  }
  return is_onnx(start) ? "an ONNX model, not a PyTorch checkpoint; run it with ONNX Runtime"
                        : nullptr;
}

void refuse_foreign_file(std::string_view start) {
  if (start.empty()) {
    fail(TW_ERR_FORMAT,
         "the file is empty (0 bytes); the save or the download didn't finish, so repeat it");
  }
  if ("PK\3\4"sv.starts_with(start)) fail_truncated("it ends inside the zip's first header");
  fail(TW_ERR_FORMAT, "this is ", verdict_on(start));
}

}  // namespace tw
