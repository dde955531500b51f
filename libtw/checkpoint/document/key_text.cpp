#include "checkpoint/document/key_text.h"

#include <charconv>
#include <cmath>

#include "checkpoint/input/cursor.h"
#include "checkpoint/pickle/literals.h"
#include "core/text.h"

namespace tw {
namespace {

// The shortest digits that read back exactly, with an exponent only where Python uses one.
std::string float_repr(double value) {
  if (std::isnan(value)) return "nan";
  const double magnitude = std::fabs(value);
  const bool fixed = magnitude == 0 || (magnitude >= 1e-4 && magnitude < 1e16);
  char buffer[32];
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(buffer, std::to_chars(buffer, std::end(buffer), value, format).ptr);
  return fixed && text.find('.') == text.npos ? text + ".0" : text;
}

void append_quoted(std::string &out, std::string_view text, bool is_bytes) {
  const bool has_single = text.find('\'') != text.npos, has_double = text.find('"') != text.npos;
  const char mark = has_single && !has_double ? '"' : '\'';
  if (is_bytes) out += 'b';
  out += mark;
  for (size_t i = 0; is_bytes ? i < text.size() : !text.empty(); ++i) {
    const char32_t code = is_bytes ? static_cast<unsigned char>(text[i]) : take_char(text);
    if (code == '\\' || code == static_cast<char32_t>(mark)) out += '\\';
    if (is_printable(code) && !(is_bytes && code >= 0x80)) {
      append_utf8(out, code);
    } else {
      append_escape(out, code);
    }
  }
  out += mark;
}

class KeyPrinter {
 public:
  KeyPrinter(std::string &out, const Limits &limits) : out_(out), limits_(limits) {}

  void str(Value value) {
    if (value.is_text() || value.is_bytes()) {
      check_name_size(out_.size() + value.text_size(), limits_);
      out_ += text_of(value);
    } else if (is_call_of(value, "pathlib", "Path")) {
      const Values parts = value.object().args.node().items.values();
      for (size_t i = 0; i < parts.size() && parts[i].is_text(); ++i) {
        if (i > 0 && !out_.ends_with('/')) out_ += '/';
        str(parts[i]);
      }
    } else {
      repr(value, 0);
    }
  }

 private:
  static bool is_call_of(Value value, std::string_view package, std::string_view name_end) {
    if (!value.is(Kind::Object) || !value.object().callable.is(Kind::Global)) return false;
    const pickle::Global &type = value.object().callable.global();
    return type.module.starts_with(package) && type.name.ends_with(name_end);
  }

  void repr(Value value, int depth) {
    if (depth > kMaxKeyDepth) fail(TW_ERR_LIMIT, "the nesting of a dict's key is too deep");
    check_name_size(out_.size(), limits_);
    switch (value = meaning(value); value.kind()) {
      case Kind::None: out_ += "None"; break;
      case Kind::Bool: out_ += value.integer() ? "True" : "False"; break;
      case Kind::Int: out_ += std::to_string(value.integer()); break;
      case Kind::BigInt: out_ += value.text(); break;
      case Kind::Float: out_ += float_repr(value.real()); break;
      case Kind::String:
      case Kind::String2:
        check_name_size(value.text_size(), limits_);
        return append_quoted(out_, text_of(value), false);
      case Kind::Bytes:
        check_name_size(value.text_size(), limits_);
        return append_quoted(out_, value.text(), true);
      case Kind::Tuple: return items("(", value, value.node().items.size == 1 ? ",)" : ")", depth);
      case Kind::List: return items("[", value, "]", depth);
      case Kind::FrozenSet:
        if (value.node().items.size > 0) return items("frozenset({", value, "})", depth);
        out_ += "frozenset()";
        break;
      case Kind::Global: return global(value.global());
      case Kind::Object: return object(value, depth);
      case Kind::Foreign: out_ += "<tensor>"; break;
      default: out_ += "<object>";
    }
  }

  void items(std::string_view open, Value container, std::string_view close, int depth) {
    out_ += open;
    for (bool first = true; const Value item : container.node().items.values()) {
      if (!std::exchange(first, false)) out_ += ", ";
      repr(item, depth + 1);
    }
    out_ += close;
  }

  void global(const pickle::Global &global) {
    const bool builtin = global.module == "builtins" || global.module == "__builtin__";
    const std::string name =
        utf8_or_latin1(concat(builtin ? "" : global.module, builtin ? "" : ".", global.name));
    const bool is_dtype = global.module == "torch" && dtype_named(global.name) != TW_DTYPE_UNKNOWN;
    out_ += is_dtype ? name : concat("<class '", name, "'>");
  }

  void object(Value value, int depth) {
    const pickle::Object &object = value.object();
    if (is_call_of(value, "torch", "Size")) return items("torch.Size([", value, "])", depth);
    const Value type = meaning(object.callable);
    out_ += type.is(Kind::Global) ? utf8_or_latin1(type.global().name) : "object";
    if (object.args.is(Kind::Tuple)) items("(", object.args, ")", depth);
  }

  std::string &out_;
  const Limits &limits_;
};

}  // namespace

std::string text_of(Value value) {
  if (value.is(Kind::String)) {
    if (!is_utf8(value.text(), true)) fail_damaged("a string in its pickle is not UTF-8");
    return std::string(value.text());
  }
  if (!value.is(Kind::Latin1)) return utf8_or_latin1(value.text());
  const std::optional<Bytes> bytes = pickle::decode_latin1(value.text());
  if (!bytes) fail_damaged("some bytes in its pickle are wrongly encoded");
  return utf8_or_latin1(bytes->chars());
}

std::string_view current_module_name(std::string_view module) {
  constexpr std::pair<std::string_view, std::string_view> kRenamed[] = {
      {"__builtin__", "builtins"},
      {"copy_reg", "copyreg"},
      {"dill.dill", "dill._dill"},
      {"sklearn.externals.joblib.numpy_pickle", "joblib.numpy_pickle"},
      {"numpy.core._multiarray_umath", "numpy._core.multiarray"},
      {"numpy._core._multiarray_umath", "numpy._core.multiarray"},
      {"numpy.core.multiarray", "numpy._core.multiarray"},
      {"numpy.core.numeric", "numpy._core.numeric"}};
  for (const auto &[old_name, new_name] : kRenamed) {
    if (module == old_name) return new_name;
  }
  return module;
}

std::string qualified_name(const pickle::Global &global) {
  // torch.load knows NumPy's modules by their old names, so those names are kept.
  const bool is_numpy = global.module.starts_with("numpy");
  return utf8_or_latin1(
      concat(is_numpy ? global.module : current_module_name(global.module), ".", global.name));
}

void check_name_size(size_t size, const Limits &limits) {
  if (size > static_cast<size_t>(limits.max_name_bytes)) {
    fail_limit("a name is too long", "max_name_bytes", limits.max_name_bytes);
  }
}

void append_key(std::string &name, Value key, const Limits &limits) {
  KeyPrinter(name, limits).str(meaning(key));
  check_name_size(name.size(), limits);
}

}  // namespace tw
