// Who still needs the master.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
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

  // Unavailable for a node that may belong on the next master at this address. If it were let in,
  // it would wait here for the host, which waits for it, or form a job without the host.
  absl::Status Admit(std::uint64_t client, const http::Request& request);
  // No new node joins this run of the job.
  void EndJob(const std::string& tag);
  void EndHostsJob();

  void Saw(std::uint64_t client, const http::Request& request = {});
  void Holds(std::uint64_t client, LeaseId lease) { users_[client].leases.insert(lease); }
  void Left(std::uint64_t client);

  bool IsPresent(std::uint64_t client);
  bool HasNodes() const;
  // Also forgets those who are done.
  std::size_t CountPresent();

 private:
  struct User {
    core::TimePoint seen{};
    std::set<std::weak_ptr<const void>, std::owner_less<>> connections{};
    std::set<LeaseId> leases{};
    std::string job{};  // Its tag, if it is a node.
    bool left = false;  // Final: a request that it gave up on may still arrive.
  };

  struct Job {
    bool open = false;   // To new nodes.
    bool hosts = false;  // It is the run that started this master.
    core::TimePoint closed_until{};
    std::size_t nodes = 0;  // Those present.
    // The nodes that wait to be let in, and since when the first has.
    std::map<std::uint64_t, std::weak_ptr<const void>> waiting{};
    core::TimePoint waiting_since{};
  };

  bool IsActive(User& user) const;
  bool MayShare(Job& job, std::string_view size) const;
  void Sweep();

  core::Loop& loop_;
  const memory::Engine& engine_;
  const std::string hosts_job_;      // Empty if the master outlives its jobs.
  std::map<std::string, Job> jobs_;  // By tag.
  std::unordered_map<std::uint64_t, User> users_;
  core::Pending sweep_;
};

}  // namespace muster::embedded
