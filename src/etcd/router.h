// Chooses the member to talk to, and notices when to leave it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "base/listeners.h"
#include "base/log.h"
#include "etcd/channel.h"
#include "etcd/endpoints.h"
#include "etcd/lookups.h"
#include "etcd/members.h"
#include "etcd/tls.h"
#include "io/loop.h"
#include "store/backend.h"

namespace muster::wire {
class RangeRequest;
class ResponseHeader;
}  // namespace muster::wire

namespace muster::etcd {

// A read that any working member answers or refuses, but only once it has caught up with the
// leader.
wire::RangeRequest ProbingRead();

// Where to dial, and how.
struct Dialling {
  std::vector<Endpoint> endpoints{};
  TlsMaterial tls{};
  ChannelArguments arguments{};
};

// All traffic goes to one member, chosen at random so that clients spread. A slow reply alone
// proves nothing, so it only sets off a probe: a status request, which a member answers by itself,
// and then a linearizable read, which one with a stalled disk does not.
//
//   the probe finds no leader             move to a member that has one
//   the probe finds a new leader          drop the late requests, which the old one took with it
//   it is silent while others answer      move to one of those
//   all are slow                          wait
//
// A member is asked for its cluster's id before it is used, and at first all are, so that traffic
// never goes to two clusters.
class Router {
 public:
  using DropHandler = absl::AnyInvocable<void(core::Failure) &&>;

  // `on_change` is told when state() may have changed. Without it, the router serves a Link:
  // it logs nothing, and also uses a member that has no leader.
  Router(core::Loop& loop, Queue& queue, const Dialling& dialling,
         absl::AnyInvocable<void()> on_change);
  Router(const Router&) = delete;
  Router& operator=(const Router&) = delete;
  ~Router() = default;

  core::Loop& loop() const { return loop_; }
  ConnectionState state() const;
  Queue& queue() const { return queue_; }
  // With the endpoints and the TLS files as they are now.
  Dialling dialling() const { return {lookups_.endpoints(), *lookups_.tls(), arguments_}; }
  // Besides the endpoints that were given, and in place of the last call's.
  void SetAdvertised(std::vector<Endpoint> endpoints) {
    lookups_.SetAdvertised(std::move(endpoints));
  }
  // The highest that the current member has reported.
  Revision revision() const { return revision_; }

  // The member in use, if it is connected right now.
  Member* Current() const;
  // While there is none: a connected member that has no leader, if any.
  Member* Leaderless();
  // Waits for a member. It fails, with nothing sent, once all are known to be unusable.
  core::Pending WhenReady(Duration timeout, core::Reply<Member*> reply);

  // Follows a request sent to `member`, or else the current one, until the Pending goes. `on_drop`
  // is called if it times out or, unless it is `patient`, if it should be given up before that.
  core::Pending Track(Duration timeout, bool patient, DropHandler on_drop,
                      Member* member = nullptr);
  // Follows a stream to the current member. With `may_be_quiet`, silence alone sets off probes.
  core::Pending TrackStream(bool may_be_quiet, DropHandler on_drop);

  void Heard(Member& member);
  void Heard(Member& member, const wire::ResponseHeader& header);
  // It has answered a request that needs its log to move. Unless the store was restored, the
  // answer's revision is at least `floor`.
  void Served(Member& member, const wire::ResponseHeader& header, Revision floor);
  void FoundLeaderless(Member& member, const absl::Status& why);

  // Lets go of all connections, for good.
  void Disconnect();

 private:
  struct Tracked {
    Member* member = nullptr;
    core::TimePoint sent{};
    std::uint64_t term = 0;
    bool patient = false;
    DropHandler on_drop{};
  };

  void Review();
  void ReviewAt(core::TimePoint when);
  void Search();
  Member* Choose();
  bool HeardEnough();
  void LookAt(Member& member);
  void Supervise(Member& current);
  Member* Rival(const Member& current);
  core::TimePoint SuspicionDue(const Member& current) const;
  void Use(Member& member);
  void Leave(const absl::Status& why);
  void Dial(Member& member);
  void RedialIfStuck(Member& spare);
  void Probe(Member& member);
  void Probed(Member& member, const absl::StatusOr<Message*>& reply);
  void AskForClusterId(Member& member);
  void ProbeRead(Member& member);
  void DropWhatTheOldLeaderTook(const Member& member);
  void EndProbe(Member& member, absl::Status problem);
  void DropRequests(const absl::Status& why, absl::FunctionRef<bool(const Tracked&)> which);
  core::Failure Unusable() const;

  core::Loop& loop_;
  Queue& queue_;
  absl::AnyInvocable<void()> on_change_;
  const ChannelArguments arguments_;
  Members members_;
  Lookups lookups_;
  Member* current_ = nullptr;
  std::optional<core::TimePoint> searching_since_;
  std::optional<core::TimePoint> first_answer_;
  absl::Status two_clusters_;  // Why no member is used.
  bool ever_connected_ = false;
  bool disconnected_ = false;
  std::optional<core::TimePoint> last_heard_;
  core::TimePoint served_{};  // When the current member last showed that it keeps up.
  std::uint64_t term_ = 0;
  Revision revision_ = 0;
  // The store behind the connection in use is another. Only a proxy keeps a connection through
  // that.
  bool replaced_ = false;
  Duration silence_limit_;
  core::LogThrottle log_;

  std::map<std::uint64_t, Tracked> requests_;  // Oldest first.
  std::uint64_t requests_tracked_ = 0;
  int quiet_streams_ = 0;
  core::Listeners<const core::Failure&> streams_;
  core::Listeners<const core::Outcome<Member*>&> waiters_;

  core::TimePoint review_at_ = core::TimePoint::max();
  core::Pending review_;
};

}  // namespace muster::etcd
