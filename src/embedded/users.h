// Who still needs the master.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>

#include "absl/status/status.h"
#include "http/router.h"
#include "io/loop.h"
#include "memory/engine.h"

namespace muster::embedded {

// It lives on the loop.
class Users {
 public:
  // Paddle's clients have no identity and poll, so they count as one that is there while it asks.
  static constexpr std::uint64_t kPaddle = 0;

  Users(core::Loop& loop, const memory::Engine& engine, std::string job);
  Users(const Users&) = delete;
  Users& operator=(const Users&) = delete;

  // Unavailable for a node that belongs on the next master at this address. If it were let in, it
  // would wait here for the host, which waits for it, or form a job without the host.
  absl::Status Admit(std::uint64_t client, std::string_view job_tag) const;
  void EndJob() { job_ended_ = true; }

  void Saw(std::uint64_t client, const http::Request& request = {});
  void Holds(std::uint64_t client, LeaseId lease) { users_[client].leases.insert(lease); }
  void Left(std::uint64_t client);

  // Also forgets those who are done.
  std::size_t CountPresent();

 private:
  struct User {
    core::TimePoint seen{};
    std::set<std::weak_ptr<const void>, std::owner_less<>> connections{};
    std::set<LeaseId> leases{};
    bool node = false;  // It has named a job.
    bool left = false;  // Final: a request that it gave up on may still arrive.
  };

  void Sweep();

  core::Loop& loop_;
  const memory::Engine& engine_;
  const std::string job_;  // Empty if the master outlives its jobs.
  bool job_ended_ = false;
  core::TimePoint closed_until_{};
  std::unordered_map<std::uint64_t, User> users_;
  core::Pending sweep_;
};

}  // namespace muster::embedded
