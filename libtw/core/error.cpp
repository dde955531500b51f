#include "core/error.h"

namespace tw {

void append_part(std::string &out, std::string_view text) { out += text; }
void append_decimal(std::string &out, int64_t number) { out += std::to_string(number); }
void append_decimal(std::string &out, uint64_t number) { out += std::to_string(number); }

}  // namespace tw
