// Gets a node into each round: with an address and ports for its workers, and a roster to use.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "launch/roster.h"
#include "muster/launcher.h"

namespace muster::launch {

// For a call that must not keep workers or an exit waiting.
inline constexpr Duration kBriefCall{2'000};

void SleepFor(Duration pause, const std::stop_token& stop);

// Whether a round has ended, and a live member other than `own` has yet to stop its workers.
bool IsAwaitingMembers(const JobStatus& job, const std::string& own);

class Joiner {
 public:
  // `options` must outlive it.
  Joiner(Store store, const LaunchOptions& options) : store_(std::move(store)), options_(options) {}

  // Settles the node's address, which may take a name server's time.
  absl::StatusOr<Master> CreateMaster(const std::stop_token& stop);
  // The guards hold the socket. See BindLauncherId.
  const std::string& id() const { return card_.id; }
  int id_socket() const { return id_socket_.get(); }

  // Fails as SyncPeers does, after join_timeout and `extra` in which the node was no spare. A spare
  // waits out a store that is away for up to outage_limit. A roster with an address that is of no
  // use is InvalidArgument, and fails the job.
  absl::StatusOr<Roster> Join(Master& master, const std::string& unfit, Duration extra,
                              const std::stop_token& stop, const std::function<void()>& on_spare);

  // After Join has timed out: whether all whom it waited for had finished their part of the last
  // round. If so, they left because they were done, and no lost node is to blame.
  bool MissesOnlyFinishedNodes(const JobStatus& status) const;

 private:
  absl::StatusOr<std::string> Resolve(const std::string& host, const std::string& whose) const;
  void SayIfSetAside(const Master& master) const;
  absl::StatusOr<Round> Sync(Master& master, const std::string& unfit, Duration extra,
                             bool await_namesake, const std::function<void()>& on_spare);

  const Store store_;
  const LaunchOptions& options_;
  std::stop_token stop_;  // Of the call under way.
  core::Fd id_socket_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  bool has_joined_ = false;
  NodeCard card_;
  Progress progress_;  // The last that the last Join was told.
};

}  // namespace muster::launch
