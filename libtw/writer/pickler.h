// Writes pickle opcodes: only those of protocol 2 that torch.load(weights_only=True) accepts.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/dims.h"

namespace tw {

class Pickler {
 public:
  // Opcodes that take no operand.
  enum Op : char {
    kMark = '(',
    kStop = '.',
    kNone = 'N',
    kPersistentId = 'Q',
    kReduce = 'R',
    kBuild = 'b',
    kAppends = 'e',
    kTuple = 't',
    kSetItems = 'u',
    kEmptyTuple = ')',
    kEmptyList = ']',
    kEmptyDict = '}',
    kTuple1 = '\x85',
    kTuple2 = '\x86'
  };

  const std::string &bytes() const { return out_; }

  void op(Op op) { out_ += op; }
  void boolean(bool value) { out_ += value ? '\x88' : '\x89'; }
  void integer(int64_t value);
  void integer(std::string_view decimal);
  void real(double value);
  void string(std::string_view utf8);
  void byte_string(std::string_view bytes);
  void sizes(const Dims &dims);
  // `name` is "module.name".
  void global(std::string_view name);

  // Puts the value on top of the stack in the memo, and returns its index there.
  uint32_t remember();
  void recall(uint32_t index);

 private:
  std::string out_ = "\x80\x02";
  uint32_t remembered_ = 0;
  std::map<std::string, uint32_t, std::less<>> globals_;
};

}  // namespace tw
