#pragma once

#include <algorithm>

#include "muster/call.h"

namespace muster::rendezvous {

// How long the next round waits, after this many quick failures in a row.
inline Duration BackoffAfter(int failures) {
  constexpr Duration kFirst{1'000}, kLongest{30'000};
  return failures < 2 ? Duration() : std::min(kFirst * (1 << std::min(failures - 2, 8)), kLongest);
}

}  // namespace muster::rendezvous
