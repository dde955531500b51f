#include "checkpoint/quantized/ggml.h"

#include "checkpoint/quantized/ggml_types.h"

namespace tw::quantized {
namespace {

class GgmlMatrix final : public QuantizedMatrix {
 public:
  GgmlMatrix(const GgmlType &type, int64_t rows, int64_t columns, const Leaf &blocks)
      : QuantizedMatrix(type.coding(rows, columns)),
        type_(type),
        storage_(blocks.storage),
        offset_(blocks.offset) {}

  void read(int64_t first, const CodedRows &into) const override {
    const int64_t count = into.count * coding().blocks(), size = type_.block_bytes;
    const Bytes bytes = storage_->read(offset_ + first * coding().blocks() * size, count * size);
    const auto *const blocks = reinterpret_cast<const uint8_t *>(bytes.data);
    for (int64_t i = 0; i < count; ++i) type_.unpack(blocks + i * size, into, i);
  }

 private:
  const GgmlType &type_;
  const std::shared_ptr<Storage> storage_;
  const int64_t offset_;
};

}  // namespace

Leaf of_undecoded_ggml_type(const Dims &shape, std::string_view type) {
  return Leaf::unreadable(TW_FLOAT32, shape,
                          concat("libtw doesn't decode GGUF's type ", type,
                                 "; get the model in another type, such as Q4_K or Q8_0"));
}

std::optional<Joined> join_ggml(const Siblings &siblings, std::string_view suffix) {
  const Leaf &blocks = *siblings.find(suffix);
  const GgmlType *const type = blocks.scheme ? find_ggml_type(blocks.scheme) : nullptr;
  if (!type || type->dtype != TW_DTYPE_UNKNOWN || blocks.layout.dtype != TW_UINT8) return {};

  Joined joined{std::string(suffix), {std::string(suffix)}};
  Dims shape = blocks.layout.shape;
  if (shape.empty() || shape.back() % type->block_bytes != 0 || !is_in_c_order(blocks.layout)) {
    joined.problem = concat("its rows are not whole blocks of ", type->name, " in C order");
    return joined;
  }
  const int64_t size = blocks.layout.count(), rows = size == 0 ? 0 : size / shape.back();
  shape.back() = (Checked(shape.back() / type->block_bytes) * type->block).or_max();
  check_shape(shape, TW_FLOAT32);
  if (type->unpack) {
    auto matrix = std::make_shared<GgmlMatrix>(*type, rows, shape.back(), blocks);
    joined.weight = Leaf::quantized(shape, std::move(matrix), type->name, size);
  } else {
    joined.weight = of_undecoded_ggml_type(shape, type->name);
    joined.weight->scheme = type->name;
    joined.weight->stored_bytes = size;
  }
  return joined;
}

}  // namespace tw::quantized
