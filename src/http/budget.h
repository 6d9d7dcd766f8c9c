// Memory that a server's connections take turns at.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "io/loop.h"

namespace muster::http {

// A share may go past the limit, since a reply's size is not known before it is made. So what is
// held stays below the limit plus one share. It lives on the loop, and outlives its Pendings.
class Budget {
 public:
  Budget(core::Loop& loop, std::size_t limit) : loop_(loop), limit_(limit) {}

  bool spent() const { return held_ >= limit_; }
  // Whether a newcomer has to wait.
  bool busy() const { return spent() || !waiting_.empty(); }
  // Whether anybody has lacked room since then.
  bool WantedSince(core::TimePoint time) const { return !waiting_.empty() || wanted_ >= time; }
  void Want() { wanted_ = loop_.Now(); }

  // Until the Pending is cancelled.
  core::Pending Hold(std::size_t bytes) {
    held_ += bytes;
    return core::Pending([this, bytes] {
      held_ -= bytes;
      if (!waiting_.empty()) next_ = loop_.Soon([this] { Admit(); });
    });
  }

  // While it is busy: runs `proceed` once there is room, in the order of asking.
  core::Pending Wait(core::Task proceed) {
    Want();
    waiting_.emplace(++asked_, std::move(proceed));
    return core::Pending([this, place = asked_] { waiting_.erase(place); });
  }

 private:
  void Admit() {
    while (!spent() && !waiting_.empty()) std::move(waiting_.extract(waiting_.begin()).mapped())();
  }

  core::Loop& loop_;
  std::size_t limit_;
  std::size_t held_ = 0;
  std::uint64_t asked_ = 0;
  core::TimePoint wanted_{};
  std::map<std::uint64_t, core::Task> waiting_;
  core::Pending next_;
};

}  // namespace muster::http
