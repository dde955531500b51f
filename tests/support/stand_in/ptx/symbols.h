// The names of registers and variables, in nested scopes.
#pragma once

#include <string>
#include <unordered_map>

#include "ptx/program.h"

namespace standin::ptx {

struct Symbol {
  Register index;
  int bits;
  // A variable's register holds its address in this space.
  std::optional<Space> space = {};
};

class Symbols {
 public:
  explicit Symbols(Program &program);

  void open_scope() { scopes_.emplace_back(); }
  void close_scope() { scopes_.pop_back(); }
  void declare(std::string name, Symbol symbol) { scopes_.back()[std::move(name)] = symbol; }
  // It gets its index when it is first used, since nvcc declares many more than it needs.
  void declare_register(std::string name, int bits) { declare(std::move(name), {kUnused, bits}); }
  Symbol find(std::string_view name);
  Register constant(uint64_t value);

 private:
  static constexpr Register kUnused = ~Register{0};

  Program &program_;
  std::vector<std::unordered_map<std::string, Symbol>> scopes_;
  std::unordered_map<uint64_t, Register> constants_;
};

}  // namespace standin::ptx
