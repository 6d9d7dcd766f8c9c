// Checks the names and addresses that go into keys.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/store.h"

namespace muster::recipes {

// Whether "<name>/" is a folder of its own in `store`, with nothing stray in it. `kind` is "lock",
// say.
absl::Status CheckName(const Store& store, std::string_view kind, std::string_view name);

// "host:port" or "[v6]:port", with a port from 1 to 65535.
bool IsAddress(std::string_view text);
// The address without the white space around it, or an error that quotes `text`.
absl::StatusOr<std::string> ParseAddress(std::string_view text);

}  // namespace muster::recipes
