#pragma once

#include <string_view>

namespace muster {

// The library's version, as "major.minor.patch".
std::string_view Version();

}  // namespace muster
