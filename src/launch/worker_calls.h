// Serves the calls that a node's workers make on their sockets, in one generation.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "launch/roster.h"
#include "launch/watch/hang_detector.h"
#include "launch/watch/worker_socket.h"
#include "launch/worker_lines.h"
#include "rendezvous/async_round.h"

namespace muster::launch {

// It has no thread, and never waits for the store. All of it runs on the launcher's loop.
class WorkerCalls {
 public:
  using SocketOf = std::function<WorkerSocket*(int local_rank)>;
  using Post = std::function<void(core::Task)>;  // To the loop, from any thread.

  explicit WorkerCalls(SocketOf socket_of) : socket_of_(std::move(socket_of)) {}

  // Calls are refused until then. `master` must outlive this.
  void Begin(const Master& master, const std::string& job, const Roster& roster, Post post);

  // False if the line is not about a call.
  bool OnLine(int local_rank, std::int64_t connection, const std::string& line);

  // A worker waits while one of its calls does, and each wait that succeeds is a step.
  void AddEvidence(int local_rank, Observation& seen) const;

 private:
  struct Caller {
    int local_rank = 0;
    std::int64_t connection = 0;
  };
  // Something asked of the store. Once it is destroyed, its answer goes nowhere.
  struct Request {
    std::stop_source stop{};
    Subscription answer{};
  };
  struct Call {
    std::string verb{}, key{};
    std::shared_ptr<Request> request = std::make_shared<Request>();
  };
  struct Worker {
    std::map<std::int64_t, Call> calls{};  // By connection.
    std::int64_t waits_passed = 0;
  };

  struct Waiter {
    std::int64_t connection = 0;
    absl::Status given_up{};  // Why, while the node's call is being ended.
  };
  // One name's barriers and all-gathers. The maps are by local rank.
  struct Gather {
    std::map<int, std::string> values{};  // Of those who have come.
    std::map<int, Waiter> waiters{};
    // The last result, for those who were not waiting when it came.
    std::map<int, std::shared_ptr<const std::string>> owed{};
    std::shared_ptr<Request> request{};  // The node's call, made once all its workers have come.
    bool brief = false;                  // That call is only to learn which nodes are missing.
  };

  absl::Status Start(Caller caller, const Fields& fields);
  // Hands the answer to `handler` on the loop, if `request` is still there.
  template <class T, class Handler>
  AsyncRound::Callback<T> OnLoop(const std::shared_ptr<Request>& request, Handler handler) const;
  void Answer(Caller caller, const std::string& reply);

  void Arrive(Caller caller, const std::string& name, const std::string& value);
  void GiveUp(int local_rank, const std::string& name, const absl::Status& why);
  void CallNodes(const std::string& name, bool brief);
  void OnNodes(const std::string& name, const absl::StatusOr<AsyncRound::Passed>& passed);
  absl::StatusOr<Fields> Unpack(const std::string& name, const AsyncRound::Passed& passed) const;
  std::string MissingHere(const Gather& gather) const;

  const SocketOf socket_of_;
  Post post_;
  std::optional<AsyncRound> round_;
  std::string job_;
  std::int64_t generation_ = 0;
  int node_rank_ = 0, first_rank_ = 0, world_size_ = 0;
  std::vector<std::pair<std::string, int>> nodes_;  // Each one's name and number of workers.
  std::vector<Worker> workers_;                     // By local rank.
  std::map<std::string, Gather> gathers_;           // By name.
};

}  // namespace muster::launch
