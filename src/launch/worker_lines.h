// The lines of the calls on a worker's socket, as both ends need them. docs/workers.md lists them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::launch {

using Fields = std::vector<std::string>;

// Percent-encoded, with one space between them, so a field may be empty.
std::string JoinFields(const Fields& fields);
absl::StatusOr<Fields> SplitFields(std::string_view line);

// "ok FIELD..." or "error CODE MARKS MESSAGE".
std::string EncodeReply(const absl::StatusOr<Fields>& reply);
absl::StatusOr<Fields> DecodeReply(std::string_view line);

// Checks the sizes of a call's key or name, and of its value.
absl::Status CheckSizes(std::string_view key, std::string_view value);

}  // namespace muster::launch
