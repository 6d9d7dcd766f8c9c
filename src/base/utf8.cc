#include "base/utf8.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace muster::core {

bool IsUtf8(std::string_view bytes) {
  const auto ascii = [](unsigned char byte) { return byte < 0x80; };
  if (std::all_of(bytes.begin(), bytes.end(), ascii)) return true;
  try {
    return !nlohmann::json(bytes).dump().empty();
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

}  // namespace muster::core
