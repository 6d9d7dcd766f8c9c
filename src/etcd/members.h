// The places that a client can dial, and which cluster each belongs to.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "etcd/channel.h"
#include "etcd/endpoints.h"
#include "etcd/lookups.h"
#include "etcd/tls.h"
#include "io/loop.h"
#include "store/backend.h"

namespace muster::etcd {

// The problem of a member that has not answered for so long.
absl::Status Silent(Duration silence);

// One address of an endpoint, and a connection to it.
struct Member {
  Endpoint endpoint{};
  std::string name{};
  std::optional<std::string> address{};  // Unset until the endpoint's name has resolved.
  bool listed = true;                    // The name still has this address.
  // A second connection to the address. If that is a balancer's, it may reach another member.
  bool spare = false;
  int redials = 0;  // Of a spare, in a row.

  std::unique_ptr<Channel> channel{};        // Null unless it is in use or being looked at.
  std::shared_ptr<const TlsMaterial> tls{};  // What the channel was made with.
  core::TimePoint dialled{};
  absl::Status problem{};  // Why it cannot be used, as far as is known.
  bool leaderless = false;
  core::TimePoint heard{};  // When anything last came from it.

  bool asked = false;       // For its status, on this connection.
  bool identified = false;  // It has answered, so `cluster` is up to date.
  core::Epoch cluster = 0;  // The id that it gave last.
  bool ours = false;        // It has given the id of the cluster in use, now or earlier.

  core::Pending probe{};  // Set while a probe or a diagnosis is under way.
  core::Pending probe_limit{};
  core::TimePoint probe_sent{};
  std::optional<core::TimePoint> reading_since{};  // The probe is at its second step.
  core::TimePoint probe_ended{};
  std::optional<Duration> probe_took{};  // Set if the last probe found it well.

  bool primary() const { return listed && !spare; }
  bool Is(Channel::State state) const { return channel && channel->state() == state; }
  bool ready() const { return Is(Channel::State::kReady); }
  bool usable() const { return ready() && identified && !leaderless; }
  void ForgetProbe();
  void HangUp();
};

// In the random order in which this client prefers them. A member's place in memory never changes.
class Members {
 public:
  // With `spares`, each address of a lone endpoint gets a spare.
  Members(core::Loop& loop, bool spares) : loop_(loop), may_have_spares_(spares) {}

  auto begin() { return members_.begin(); }
  auto end() { return members_.end(); }
  auto begin() const { return members_.begin(); }
  auto end() const { return members_.end(); }

  // These leave the connection of `in_use` alone, even if its address is gone.
  void SetEndpoints(const std::vector<Endpoint>& endpoints, const Member* in_use);
  void SetAddresses(const Endpoint& endpoint, const Addresses& addresses, const Member* in_use);
  // There is one address in all.
  bool alone() const;

  // The id of the cluster in use, or 0 before the first.
  core::Epoch cluster() const { return cluster_; }
  void UseCluster(core::Epoch id);
  void Identify(Member& member, core::Epoch id) const;
  bool IsForeign(const Member& member) const;
  // An error if two have given different ids.
  absl::Status CheckOneCluster() const;
  // Whether the cluster in use has given way to the one with this id, as after a restore.
  bool ReplacedBy(core::Epoch id) const;
  // Names each one's problem, and says whether waiting may help.
  core::Failure WhyUnusable(bool ever_connected) const;

 private:
  Member& Vacant(const Member* in_use);

  core::Loop& loop_;
  const bool may_have_spares_;
  bool spares_ = false;
  std::list<Member> members_;
  core::Epoch cluster_ = 0;
};

}  // namespace muster::etcd
