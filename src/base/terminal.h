// Keeps other people's text from steering a terminal.
#pragma once

#include <string>
#include <string_view>

namespace muster::core {

// `text` with \xNN for each byte that is not UTF-8, or is part of a control character or of a mark
// that reorders a line. Tabs and newlines stay. For a name in a message, use Quote.
std::string Harmless(std::string_view text);

}  // namespace muster::core
