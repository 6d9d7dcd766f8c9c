// Percent-encoding, for names that go into keys, URIs and file names.
#pragma once

#include <string>
#include <string_view>

namespace muster::core {

// Writes %XX for all but letters, digits, "._-" and the characters in `kept`. Stored keys are made
// with it, so it cannot change.
std::string PercentEncode(std::string_view text, std::string_view kept = "");

}  // namespace muster::core
