#pragma once

#include <string_view>

namespace muster::core {

bool IsUtf8(std::string_view bytes);

}  // namespace muster::core
