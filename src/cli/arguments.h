#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/call.h"

namespace muster::cli {

// What was typed, under the names in the Command: "KEY" or "last-call". An option that was not
// given has no value; a bad one is an InvalidArgument that names it.
struct Arguments {
  std::optional<std::string> Find(std::string_view name) const;
  std::string Text(std::string_view name) const { return Find(name).value_or(""); }
  bool Flag(std::string_view name) const { return Find(name) == "true"; }
  absl::StatusOr<std::optional<Duration>> FindDuration(std::string_view name) const;
  absl::StatusOr<std::optional<std::int64_t>> FindInteger(std::string_view name, std::int64_t min,
                                                          std::int64_t max) const;

  std::map<std::string, std::string, std::less<>> values{};  // A flag is "true" or "false".
  std::vector<std::string> program{};                        // The words after "--".
};

}  // namespace muster::cli
