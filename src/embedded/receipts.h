// The answers to recent writes, so that one that is sent again is not applied again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <unordered_map>
#include <utility>

#include "http/message.h"

namespace muster::embedded {

class Receipts {
 public:
  explicit Receipts(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  std::uint64_t issued() const { return issued_; }
  // Whether one of those after the first `count` was dropped for lack of room.
  bool DroppedSince(std::uint64_t count) const { return dropped_through_ > count; }

  const http::Response* Find(std::uint64_t write) const {
    const auto found = by_write_.find(write);
    return found == by_write_.end() ? nullptr : &found->second.answer;
  }

  // For a write that has none. The newest is kept, however large.
  void Issue(std::uint64_t write, http::Response answer) {
    bytes_ += Footprint(answer);
    by_age_.emplace(++issued_, write);
    by_write_.emplace(write, Receipt{issued_, std::move(answer)});
    while (bytes_ > max_bytes_ && by_age_.size() > 1) {
      dropped_through_ = by_age_.begin()->first;
      Release(by_age_.begin()->second);
    }
  }

  void Release(std::uint64_t write) {
    const auto released = by_write_.extract(write);
    if (released.empty()) return;
    bytes_ -= Footprint(released.mapped().answer);
    by_age_.erase(released.mapped().number);
  }

 private:
  struct Receipt {
    std::uint64_t number;
    http::Response answer;
  };

  static std::size_t Footprint(const http::Response& answer) { return 200 + answer.body.size(); }

  std::size_t max_bytes_;
  std::size_t bytes_ = 0;
  std::uint64_t issued_ = 0;
  std::uint64_t dropped_through_ = 0;
  std::unordered_map<std::uint64_t, Receipt> by_write_;
  std::map<std::uint64_t, std::uint64_t> by_age_;
};

}  // namespace muster::embedded
