// A client's HTTP requests to one server, over a few kept connections.
#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "http/address.h"
#include "http/message.h"
#include "http/reactor.h"
#include "io/loop.h"

namespace muster::http {

// A request waits only behind those in its own lane.
enum class Lane { kRequests, kHeartbeats, kPolls };

// It lives on the reactor's loop, and outlives its Pendings.
class Channel {
 public:
  struct Exchange {
    Lane lane = Lane::kRequests;
    std::string request{};
    bool sent = false;  // Some of it may have left this process.
    // If OK, the reply follows. InvalidArgument: no master sent it. OutOfRange: it is too large.
    absl::Status error{};
    Head head{};
    std::string body{};
  };
  using Finished = absl::AnyInvocable<void(Exchange&) &&>;

  Channel(Reactor& reactor, HostPort server);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  // Fills in `exchange` as it goes, and then calls `finished`. Cancelling closes its connection.
  core::Pending Send(std::shared_ptr<Exchange> exchange, Duration timeout, Finished finished);
  void CloseIdle();

 private:
  class Line;
  struct Job;
  struct Queue {
    std::list<Job*> waiting;
    std::size_t busy = 0;
  };

  void Begin(Job& job);
  void End(Job& job, bool reusable);
  void BeginWaiting();

  Reactor& reactor_;
  HostPort server_;
  std::list<std::unique_ptr<Line>> idle_;
  std::map<Lane, Queue> queues_;
  core::Pending next_;
};

}  // namespace muster::http
