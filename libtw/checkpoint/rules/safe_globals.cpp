#include "checkpoint/rules/safe_globals.h"

#include <algorithm>

#include "checkpoint/tensors/dtype_codes.h"
#include "checkpoint/tensors/quantized.h"
#include "core/dtype.h"

namespace tw {
namespace {

constexpr std::string_view kSafe[] = {
    "_codecs.encode",
    "builtins.bytearray",
    "builtins.complex",
    "builtins.set",
    "collections.Counter",
    "collections.OrderedDict",
    "torch.Size",
    "torch.Tensor",
    "torch.device",
    "torch._tensor._rebuild_from_type_v2",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._utils._rebuild_device_tensor_from_numpy",
    "torch._utils._rebuild_meta_tensor_no_storage",
    "torch._utils._rebuild_nested_tensor",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_qtensor",
    "torch._utils._rebuild_sparse_tensor",
    "torch._utils._rebuild_tensor",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    "torch._utils._rebuild_wrapper_subclass",
    "torch.nn.parameter.Parameter",
    "torch.per_channel_affine",
    "torch.per_channel_affine_float_qparams",
    "torch.per_channel_symmetric",
    "torch.per_tensor_affine",
    "torch.per_tensor_symmetric",
    "torch.serialization._get_layout",
    "torch.storage.TypedStorage",
    "torch.storage.UntypedStorage",
};

bool strip_prefix(std::string_view &text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

tw_dtype dtype_before(std::string_view name, std::string_view suffix) {
  return name.ends_with(suffix) ? dtype_of_torch_code(name.substr(0, name.size() - suffix.size()))
                                : TW_DTYPE_UNKNOWN;
}

// Whether `name` is one of int1 to int7 or uint1 to uint7, which torch defines but no tensor can
// have.
bool is_shell_dtype(std::string_view name) {
  strip_prefix(name, "u");
  return strip_prefix(name, "int") && name.size() == 1 && name[0] >= '1' && name[0] <= '7';
}

}  // namespace

bool is_safe_global(std::string_view name) {
  if (std::ranges::count(kSafe, name) > 0) return true;
  if (!strip_prefix(name, "torch.")) return false;
  if (dtype_named(name) != TW_DTYPE_UNKNOWN || quantized_type(name) || is_shell_dtype(name))
    return true;
  strip_prefix(name, "cuda.");
  const bool sparse = strip_prefix(name, "sparse.");
  const tw_dtype of_tensor = dtype_before(name, "Tensor");
  if (of_tensor == TW_DTYPE_UNKNOWN)
    return !sparse && dtype_before(name, "Storage") != TW_DTYPE_UNKNOWN;
  return info(of_tensor).kind != DTypeKind::Complex && !(sparse && of_tensor == TW_BOOL);
}

}  // namespace tw
