#include <algorithm>

#include "checkpoint/quantized/config.h"
#include "checkpoint/tensors/dtype_codes.h"
#include "core/text.h"
#include "writer/formats.h"
#include "writer/zip_writer.h"

namespace tw {
namespace {

// Returns a .npy header of version 1.0, padded so that the elements start on a multiple of 64
// bytes.
std::string npy_header(tw_dtype dtype, const Dims &shape) {
  std::string start("\x93NUMPY\x01\x00", 8);
  std::string text = concat("{'descr': '", info(dtype).size == 1 ? "|" : "<", numpy_code(dtype),
                            "', 'fortran_order': False, 'shape': ", shape, ", }");
  text.resize(round_up(std::ssize(text) + 11, 64) - 11, ' ');
  append_numbers(start, static_cast<uint16_t>(text.size() + 1));
  return concat(start, text, "\n");
}

}  // namespace

void write_npz(const tw_value &value, std::string_view scheme_record, Output &output) {
  const std::vector<Outgoing> tensors = flat_tensors(value, "npz", output);
  for (const Outgoing &tensor : tensors) {
    const std::string_view name = tensor.name;
    if (numpy_code(tensor.dtype).empty()) {
      fail(TW_ERR_UNSUPPORTED, "npz can't hold ", quote(name), ", since NumPy has no ",
           info(tensor.dtype).name, "; convert it, or save as .pt or .safetensors");
    }
    // numpy.load first looks a key up as a member's full name, and only then adds ".npy". So the
    // key "a.npy" would find the member of "a".
    if (name.ends_with(".npy") &&
        std::ranges::count(tensors, name.substr(0, name.size() - 4), &Outgoing::name) > 0) {
      fail(TW_ERR_UNSUPPORTED, "npz can't hold ", quote(name),
           " beside the same name without .npy; rename it");
    }
    output.expect(tensor);
  }
  ZipWriter zip(output);
  for (const Outgoing &tensor : tensors)
    zip.add(tensor.name + ".npy", npy_header(tensor.dtype, tensor.shape()), &tensor);
  if (!scheme_record.empty()) zip.add(quantized::kSchemeRecord, scheme_record);
  zip.finish();
}

}  // namespace tw
