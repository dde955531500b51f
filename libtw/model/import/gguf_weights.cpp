#include "model/import/gguf_weights.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/document/values.h"
#include "checkpoint/formats/file_names.h"
#include "core/text.h"
#include "model/import/declarations.h"
#include "tensor/quantized.h"

namespace tw::model {
namespace {

struct Architecture {
  std::string_view name;
  // transformers rotates element i of a head together with element i + size / 2. For these
  // architectures, the converter makes each such pair adjacent.
  bool interleaves_heads;
};

// Mistral, and SmolLM before SmolLM3, are "llama".
constexpr Architecture kArchitectures[] = {
    {"llama", true}, {"smollm3", true}, {"qwen2", false}, {"qwen3", false}};

constexpr std::pair<std::string_view, std::string_view> kModulesOfLayer[] = {
    {"attn_norm", "input_layernorm"},    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},      {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"}, {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"}, {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},       {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
};

constexpr std::string_view kEmbedding = "token_embd.weight", kHead = "output.weight",
                           kRopeDivisors = "rope_freqs.weight";

// A conversion to safetensors has made the metadata text.
pickle::Value setting(const Document &document, std::string_view key) {
  for (const auto &[name, value] : document.annotations) {
    if (name.is_text(key)) return value;
  }
  return lookup_in_root(document.root, key);
}

std::optional<double> number_of(pickle::Value value) {
  if (value.is_text()) return parse_number<double>(value.text());
  if (value.is(Kind::Int)) return static_cast<double>(value.integer());
  return value.is(Kind::Float) ? std::optional(value.real()) : std::nullopt;
}

// Gives each of the `heads` runs of rows its even rows first, and then its odd ones.
Tensor deinterleaved(const Tensor &tensor, int64_t heads) {
  const View layout = c_order_view(nullptr, tensor.layout().dtype, tensor.layout().shape);
  const int64_t rows = layout.shape[0], pairs = rows / heads / 2;
  if (Quantized codes = layout.ndim() == 2 ? codes_of(tensor) : nullptr) {
    std::vector<int64_t> picks(rows);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t within = row % (2 * pairs);
      picks[row] = row - within + 2 * (within % pairs) + within / pairs;
    }
    return {layout, storage_of(pick_rows(std::move(codes), std::move(picks))), 0};
  }
  const Source rearranged = Source::decoded(layout.byte_count(), [=] {
    const Tensor view = tensor.reshape({heads, pairs, 2, -1}).permute({0, 2, 1, 3});
    const Bytes bytes = allocate(layout.byte_count());
    view.read_into(c_order_view(bytes.data, layout.dtype, view.layout().shape));
    return bytes;
  });
  return {layout, std::make_shared<Storage>(rearranged), 0};
}

// Whether two matrices may be one matrix that was quantized in two ways, judging by some of their
// rows. The coarsest type errs by about a third, and unrelated matrices differ by over 1.
bool are_roundings_of_one(const Tensor &a, const Tensor &b) {
  constexpr int64_t kSampledRows = 64;
  constexpr double kLargestError = 0.5;
  const View &layout = a.layout();
  if (layout.shape != b.layout().shape || layout.ndim() != 2 || layout.count() == 0) return false;
  double error = 0, norm = 0;
  for (int64_t row = 0; row < layout.shape[0]; row += ceil_div(layout.shape[0], kSampledRows)) {
    const Tensor x = a.index(0, row).converted(TW_FLOAT64),
                 y = b.index(0, row).converted(TW_FLOAT64);
    const auto *p = reinterpret_cast<double *>(x.data()), *q = reinterpret_cast<double *>(y.data());
    for (int64_t i = 0; i < layout.shape[1]; ++i) {
      error += (p[i] - q[i]) * (p[i] - q[i]);
      norm += p[i] * p[i];
    }
  }
  return error <= kLargestError * kLargestError * norm;
}

class Translator {
 public:
  Translator(const Checkpoint &file, std::span<const Weight> weights, Architecture architecture)
      : file_(file), weights_(weights), architecture_(architecture) {
    constexpr std::string_view kOwnName = "embed_tokens.weight";
    if (embedding_) body_ = embedding_->name.substr(0, embedding_->name.size() - kOwnName.size());
  }

  NamedTensors run() {
    for (size_t i = 0; i < file_.count(); ++i) {
      const std::string_view name = file_.name(i);
      if (name != kEmbedding && name != kHead && name != kRopeDivisors) add(name, file_.tensor(i));
    }
    add_embedding_and_head();
    // The rotary frequencies are not in a state dict, so a program lacks them only if it was
    // exported on the meta device.
    for (const Weight &weight : weights_) {
      if (weight.tensor || weight.name != concat(body_, "rotary_emb.inv_freq")) continue;
      if (std::optional<Tensor> frequencies = rotary_frequencies(example_layout(weight.meta)))
        tensors_.emplace_back(weight.name, std::move(*frequencies));
    }
    return std::move(tensors_);
  }

 private:
  const Weight *weight_ending_in(std::string_view end) const {
    const auto found = std::ranges::find_if(
        weights_, [&](const Weight &weight) { return concat(".", weight.name).ends_with(end); });
    return found == weights_.end() ? nullptr : &*found;
  }

  std::optional<size_t> index_of(std::string_view name) const {
    for (size_t i = 0; i < file_.count(); ++i) {
      if (file_.name(i) == name) return i;
    }
    return std::nullopt;
  }

  pickle::Value own_setting(std::string_view key) const {
    return setting(file_.document(), concat(architecture_.name, ".", key));
  }

  void add(std::string_view name, Tensor tensor) {
    const std::string_view module = name.substr(0, name.rfind('.')),
                           parameter = name.substr(module.size()),
                           kind = module.substr(module.rfind('.') + 1);
    const std::optional<int64_t> layer = number_between(module, "blk.", concat(".", kind));
    const auto known =
        std::ranges::find(kModulesOfLayer, kind, [](auto &row) { return row.first; });
    std::string new_name(name);
    if (name == "output_norm.weight") {
      new_name = concat(body_, "norm.weight");
    } else if (layer && known != std::end(kModulesOfLayer) &&
               (parameter == ".weight" || parameter == ".bias")) {
      new_name = concat(body_, "layers.", *layer, ".", known->second, parameter);
      if (architecture_.interleaves_heads && (kind == "attn_q" || kind == "attn_k"))
        tensor = deinterleaved(tensor, heads_of(tensor, kind == "attn_q" ? heads_ : key_heads_));
    }
    tensors_.emplace_back(std::move(new_name), std::move(tensor));
  }

  static int64_t heads_of(const Tensor &tensor, pickle::Value stated) {
    const View &layout = tensor.layout();
    const double heads = number_of(stated).value_or(0);
    const double rows = layout.ndim() > 0 && layout.count() > 0 ? double(layout.shape[0]) : 0;
    if (!(heads >= 1 && heads <= rows) || heads != std::floor(heads) ||
        std::fmod(rows, 2 * heads) != 0) {
      fail(TW_ERR_FORMAT, tensor.label(),
           ": the file's attention.head_count or head_count_kv is "
           "missing or doesn't fit this tensor, ",
           layout, ", so its rows can't be put back");
    }
    return static_cast<int64_t>(heads);
  }

  void add_embedding_and_head() {
    const std::optional<size_t> stored_embedding = index_of(kEmbedding),
                                stored_head = index_of(kHead);
    std::optional<size_t> embedding = stored_embedding;
    // Like llama.cpp, use the embedding if the file has no head.
    std::optional<size_t> head = stored_head || !head_ ? stored_head : stored_embedding;
    // Some files of tied models have both, in different types. The program reads only one tensor,
    // so it gets the more precise.
    if (embedding && head && embedding_ && head_ && embedding_->tied_to == head_->tied_to &&
        stored_bytes(*embedding) != stored_bytes(*head) &&
        are_roundings_of_one(file_.tensor(*embedding), file_.tensor(*head))) {
      embedding = head = stored_bytes(*head) > stored_bytes(*embedding) ? head : embedding;
    }
    if (embedding)
      tensors_.emplace_back(concat(body_, "embed_tokens.weight"), file_.tensor(*embedding));
    if (head) tensors_.emplace_back(head_ ? head_->name : kHead, file_.tensor(*head));
  }

  int64_t stored_bytes(size_t index) const {
    const Leaf &leaf = file_.leaf(index);
    return leaf.scheme ? leaf.stored_bytes : leaf.layout.byte_count();
  }

  // Returns nothing for a scaling, such as YaRN, that involves more than dividing the frequencies.
  std::optional<Tensor> rotary_frequencies(const std::optional<View> &declared) const {
    const pickle::Value scaling = own_setting("rope.scaling.type");
    const bool is_linear = scaling.is_text("linear");
    const std::optional<double> base = number_of(own_setting("rope.freq_base")),
                                factor =
                                    is_linear ? number_of(own_setting("rope.scaling.factor")) : 1;
    if (!declared || declared->ndim() != 1 || declared->count() > kMaxFrequencies || !base ||
        !factor || (scaling.present() && !is_linear && !scaling.is_text("none"))) {
      return std::nullopt;
    }
    const int64_t count = declared->count();
    const Tensor frequencies = Tensor::empty(TW_FLOAT32, {count});
    auto *const values = reinterpret_cast<float *>(frequencies.data());
    std::fill_n(values, count, 1.0f);
    // Llama 3's scaling is stored as a divisor for each frequency.
    if (const std::optional<size_t> divisors = index_of(kRopeDivisors)) {
      if (file_.leaf(*divisors).layout.shape != declared->shape) return std::nullopt;
      file_.tensor(*divisors).read_into(frequencies.view());
    }
    for (int64_t i = 0; i < count; ++i) {
      const float power = std::pow(static_cast<float>(*base), float(i) / float(count));
      values[i] = 1 / power / (values[i] * static_cast<float>(*factor));
    }
    return frequencies;
  }

  static constexpr int64_t kMaxFrequencies = 1 << 16;

  const Checkpoint &file_;
  const std::span<const Weight> weights_;
  const Architecture architecture_;
  const Weight *const embedding_ = weight_ending_in(".embed_tokens.weight");
  const Weight *const head_ = weight_ending_in(".lm_head.weight");
  const pickle::Value heads_ = own_setting("attention.head_count");
  const pickle::Value stated_key_heads_ = own_setting("attention.head_count_kv");
  const pickle::Value key_heads_ = stated_key_heads_.present() ? stated_key_heads_ : heads_;
  std::string_view body_ = "model.";  // the prefix of the decoder's names in the program
  NamedTensors tensors_;
};

}  // namespace

std::optional<NamedTensors> from_gguf(const Checkpoint &file, std::span<const Weight> weights) {
  const pickle::Value architecture = setting(file.document(), "general.architecture");
  if (!architecture.is_text()) return std::nullopt;
  std::set<std::string_view> wanted;
  for (const Weight &weight : weights) wanted.insert(weight.name);
  bool has_gguf_names = false;
  for (size_t i = 0; i < file.count(); ++i) {
    if (!file.name(i).starts_with("blk.") && file.name(i) != kEmbedding) continue;
    if (wanted.contains(file.name(i))) return std::nullopt;
    has_gguf_names = true;
  }
  if (!has_gguf_names) return std::nullopt;

  const auto known = std::ranges::find(kArchitectures, architecture.text(), &Architecture::name);
  if (known == std::end(kArchitectures)) {
    std::string names;
    for (const Architecture &each : kArchitectures)
      names += concat(names.empty() ? "" : ", ", each.name);
    fail(TW_ERR_UNSUPPORTED, file.name(), ": its architecture is ", quote(architecture.text()),
         ", and libtw can undo the changes of llama.cpp's converter only for ", names,
         "; use the model's original checkpoint");
  }
  return Translator(file, weights, *known).run();
}

}  // namespace tw::model
