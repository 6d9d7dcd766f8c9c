// Arithmetic on key ranges, and their names in messages.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "muster/kv.h"

namespace muster::core {

// The lowest key above `key`.
std::string KeyAfter(std::string_view key);

KeyRange MakeRange(std::string_view first, const std::optional<std::string>& limit);
bool IsSingleKey(const KeyRange& range);
bool IsEmpty(const KeyRange& range);
bool Overlap(const KeyRange& a, const KeyRange& b);

// What is left of `range` without `hole`: up to two pieces, in order.
std::vector<KeyRange> Subtract(const KeyRange& range, const KeyRange& hole);

// `"key"`, `prefix "p"` or `keys from "a" to "b"`.
std::string Describe(const KeyRange& range);
std::string Describe(LeaseId id);  // `lease 1f`, in hex as etcdctl has it.

}  // namespace muster::core
