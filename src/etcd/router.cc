#include "etcd/router.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "muster_wire.pb.h"

namespace muster::etcd {
namespace {

using core::Elapsed;
using core::Failure;
using core::Pending;
using core::TimePoint;
using Phase = ConnectionState::Phase;

// A reply this late sets off a probe. A lone address may well be a lone member, so there it
// is less urgent.
constexpr Duration kLate{250};
constexpr Duration kLateWhenAlone{1'000};
// Just over a default session's time between refreshes, so that those make probes needless.
constexpr Duration kQuiet{3'500};
// Refreshes get through a member whose watches have stalled, so they put off probes only so long.
constexpr Duration kUnproved{30'000};
// A member that has not connected, or answered its probe, by now is compared with the others.
constexpr Duration kLookAround{200};
// It is left when it has taken this much longer, and three times as long as a rival.
constexpr Duration kGrace{300};
constexpr Duration kWaitForMajority{1'000};
// A spare connection that has reached no good member by now is dialled again.
constexpr Duration kFirstRedial{400};
constexpr int kRedialDoublings = 3;
constexpr Duration kProbeGap{150};
constexpr Duration kDiagnosisGap{1'000};
constexpr Duration kTick{50};
// With no rival, silence is borne for the longest attempt timeout in use, within these bounds.
constexpr Duration kMinSilence{5'000};
constexpr Duration kMaxSilence{30'000};

bool MayBeUsable(const Member& member) { return member.primary() && member.problem.ok(); }
bool IsLeaderless(const Member& member) { return member.leaderless; }

Failure Dropped(const Member& member, const absl::Status& why) {
  return {.status = absl::UnavailableError(why.message()),
          .retry = Failure::Retry::kNow,
          .maybe_applied = true,
          .dropped = true,
          .endpoint = member.name};
}

}  // namespace

Router::Router(core::Loop& loop, Queue& queue, const Dialling& dialling,
               absl::AnyInvocable<void()> on_change)
    : loop_(loop),
      queue_(queue),
      on_change_(std::move(on_change)),
      arguments_(dialling.arguments),
      members_(loop, /*spares=*/on_change_ != nullptr),
      lookups_(loop, dialling.endpoints, dialling.tls,
               {.on_endpoints =
                    [this] {
                      members_.SetEndpoints(lookups_.endpoints(), current_);
                      ReviewAt(loop_.Now());
                    },
                .on_addresses =
                    [this](const Endpoint& endpoint, const Addresses& addresses) {
                      members_.SetAddresses(endpoint, addresses, current_);
                      ReviewAt(loop_.Now());
                    },
                .on_tls = [this] { ReviewAt(loop_.Now()); }}),
      silence_limit_(kMinSilence) {
  members_.SetEndpoints(dialling.endpoints, nullptr);
}

ConnectionState Router::state() const {
  ConnectionState state;
  if (last_heard_) state.silence = Elapsed(*last_heard_, loop_.Now());
  if (current_ != nullptr) {
    state.phase = Phase::kConnected;
    state.endpoint = current_->name;
  } else if (searching_since_) {
    const auto any = [&](auto test) { return std::any_of(members_.begin(), members_.end(), test); };
    state.phase = two_clusters_.ok() && any(MayBeUsable) ? Phase::kConnecting
                  : any(IsLeaderless)                    ? Phase::kDegraded
                                                         : Phase::kDisconnected;
    state.detail = core::MessageOf(Unusable().status);
  }
  return state;
}

Member* Router::Current() const {
  return current_ != nullptr && current_->ready() ? current_ : nullptr;
}

Member* Router::Leaderless() {
  if (Current() != nullptr || !two_clusters_.ok()) return nullptr;
  for (Member& member : members_) {
    if (member.ready() && member.leaderless && !members_.IsForeign(member)) return &member;
  }
  return nullptr;
}

Pending Router::WhenReady(Duration timeout, core::Reply<Member*> reply) {
  const auto once = [reply = std::make_shared<core::Reply<Member*>>(std::move(reply))](
                        const core::Outcome<Member*>& outcome) {
    if (auto first = std::exchange(*reply, nullptr)) std::move(first)(outcome);
  };
  Pending waiter = waiters_.Add(once);
  Pending limit = loop_.After(timeout, [this, once] { once(Unusable()); });
  ReviewAt(loop_.Now());
  return Pending([waiter = std::move(waiter), limit = std::move(limit)] {});
}

Pending Router::Track(Duration timeout, bool patient, DropHandler on_drop, Member* member) {
  if (member == nullptr) member = current_;
  const std::uint64_t id = requests_tracked_++;
  requests_.emplace(id, Tracked{member, loop_.Now(), term_, patient, std::move(on_drop)});
  silence_limit_ = std::clamp(timeout, silence_limit_, kMaxSilence);
  if (current_ != nullptr) ReviewAt(SuspicionDue(*current_));
  Pending limit = loop_.After(timeout, [this, id, timeout] {
    auto request = requests_.extract(id);
    if (request.empty()) return;
    Failure failure = Dropped(*request.mapped().member, Silent(timeout));
    failure.retry = Failure::Retry::kAfterPause;
    failure.dropped = false;
    std::move(request.mapped().on_drop)(std::move(failure));
  });
  return Pending([this, id, limit = std::move(limit)] { const auto gone = requests_.extract(id); });
}

Pending Router::TrackStream(bool may_be_quiet, DropHandler on_drop) {
  quiet_streams_ += may_be_quiet ? 1 : 0;
  if (current_ != nullptr) ReviewAt(SuspicionDue(*current_));
  Pending listener = streams_.Add(
      [on_drop = std::move(on_drop)](const Failure& why) mutable { std::move(on_drop)(why); });
  return Pending([this, may_be_quiet, listener = std::move(listener)] {
    quiet_streams_ -= may_be_quiet ? 1 : 0;
  });
}

void Router::Heard(Member& member) { last_heard_ = member.heard = loop_.Now(); }

void Router::Heard(Member& member, const wire::ResponseHeader& header) {
  Heard(member);
  if (&member != current_) return;
  if (const core::Epoch id = header.cluster_id(); id != 0 && id != member.cluster) {
    if (members_.cluster() == 0 || (member.cluster == 0 && members_.alone()))
      members_.UseCluster(id);
    members_.Identify(member, id);
    replaced_ |= members_.IsForeign(member);
    if (replaced_) ReviewAt(loop_.Now());
  }
  revision_ = std::max(revision_, header.revision());
  const std::uint64_t term = header.raft_term();
  if (term == 0 || std::exchange(term_, term) != 0) return;
  for (auto& [id, request] : requests_) request.term = term;
}

void Router::Served(Member& member, const wire::ResponseHeader& header, Revision floor) {
  Heard(member, header);
  if (&member != current_) return;
  served_ = member.heard;
  if (header.revision() == 0 || header.revision() >= floor) return;
  replaced_ = true;
  ReviewAt(loop_.Now());
}

void Router::FoundLeaderless(Member& member, const absl::Status& why) {
  member.leaderless = true;
  member.problem = absl::UnavailableError(why.message());
  ReviewAt(loop_.Now());
}

void Router::Disconnect() {
  disconnected_ = true;
  current_ = nullptr;
  review_.Cancel();
  streams_.NotifyOnce({.status = core::ClosedError()});
  for (Member& member : members_) member.HangUp();
}

void Router::ReviewAt(TimePoint when) {
  if (when >= review_at_ || disconnected_) return;
  review_at_ = when;
  review_ = loop_.At(when, [this] {
    review_at_ = TimePoint::max();
    Review();
  });
}

void Router::Review() {
  if (current_ != nullptr) Supervise(*current_);
  if (current_ == nullptr) Search();
  if (on_change_) on_change_();
  if (current_ != nullptr) return waiters_.NotifyOnce(current_);
  if (!two_clusters_.ok() || std::none_of(members_.begin(), members_.end(), MayBeUsable)) {
    waiters_.NotifyOnce(Unusable());
  }
}

void Router::Search() {
  const TimePoint now = loop_.Now();
  if (!searching_since_) {
    searching_since_ = now;
    lookups_.RereadTls();
  }
  ReviewAt(now + kProbeGap);
  if (lookups_.awaits_tls()) return lookups_.Repeat();
  for (Member& member : members_) {
    if (!member.listed || (member.channel && member.tls != lookups_.tls())) member.HangUp();
    if (member.ready()) continue;
    member.asked = member.identified = false;
    if (std::exchange(member.leaderless, false)) member.problem = absl::OkStatus();
  }
  if (Member* member = Choose()) return Use(*member);

  lookups_.Repeat();
  const Duration waited = Elapsed(searching_since_.value_or(now), now);
  const bool spares =
      waited >= kLateWhenAlone || std::any_of(members_.begin(), members_.end(), IsLeaderless);
  for (Member& member : members_) {
    if (!member.listed || !member.address || (member.spare && !spares)) continue;
    if (member.spare && !member.usable()) RedialIfStuck(member);
    LookAt(member);
    if (!member.identified && !member.Is(Channel::State::kFailed) && member.problem.ok() &&
        waited >= silence_limit_) {
      member.problem = Silent(silence_limit_);
    }
  }
}

Member* Router::Choose() {
  if (members_.alone()) {
    // With nothing to compare it with, its first answer can tell the rest.
    for (Member& member : members_) {
      if (member.spare || !member.ready() || member.asked || member.leaderless) continue;
      member.cluster = 0;
      return &member;
    }
  } else if (!ever_connected_) {
    two_clusters_ = members_.CheckOneCluster();
    if (!two_clusters_.ok() || !HeardEnough()) return nullptr;
  }
  for (Member& member : members_) {
    if (!member.usable()) continue;
    if (!members_.IsForeign(member) || members_.ReplacedBy(member.cluster)) return &member;
    member.problem = absl::UnavailableError("it belongs to another cluster than the one in use");
  }
  return nullptr;
}

// Whether all have given their cluster's id or failed, or the rest have had their time.
bool Router::HeardEnough() {
  int all = 0, identified = 0, awaited = 0;
  for (const Member& member : members_) {
    if (member.identified && !first_answer_) first_answer_ = loop_.Now();
    if (!member.primary()) continue;
    ++all;
    identified += member.identified ? 1 : 0;
    awaited +=
        member.identified || !member.problem.ok() || member.Is(Channel::State::kFailed) ? 0 : 1;
  }
  // Two clients cannot find different majorities, so with one the rest matter less.
  const Duration wait = 2 * identified > all ? kLookAround : kWaitForMajority;
  return first_answer_ && (awaited == 0 || Elapsed(*first_answer_, loop_.Now()) >= wait);
}

void Router::LookAt(Member& member) {
  Dial(member);
  const Duration rest = Elapsed(member.probe_ended, loop_.Now());
  if (member.ready()) {
    if (!member.asked || rest >= (member.usable() ? kDiagnosisGap : kProbeGap)) Probe(member);
  } else if (member.Is(Channel::State::kFailed) && !member.spare) {
    if (member.problem.ok() || rest >= kDiagnosisGap) Probe(member);
  }
}

void Router::Supervise(Member& current) {
  if (!current.ready()) {
    current.asked = current.identified = false;
    return Leave(absl::UnavailableError("the connection was lost"));
  }
  if (current.leaderless) return Leave(current.problem);
  if (replaced_) {
    current.asked = current.identified = false;
    return Leave(absl::UnavailableError("the store was restored or replaced"));
  }
  const TimePoint now = loop_.Now();
  if (!current.probe) {
    const TimePoint due = SuspicionDue(current);
    if (due > now) {
      for (Member& other : members_) {
        other.redials = 0;
        if (&other != &current) other.HangUp();
      }
      return ReviewAt(due);
    }
    Probe(current);
  }
  const Duration silence = Elapsed(std::max(current.probe_sent, current.heard), now);
  const Duration stuck = current.reading_since ? Elapsed(*current.reading_since, now) : silence;
  const Member* rival = stuck >= kLookAround ? Rival(current) : nullptr;
  const bool outrun =
      rival != nullptr &&
      stuck >= kLookAround + std::max(kGrace, 3 * rival->probe_took.value_or(kGrace));
  if (!outrun && silence < silence_limit_) return ReviewAt(now + kTick);
  current.HangUp();
  for (Member& member : members_) {
    if (&member == &current || (rival == nullptr && member.address == current.address &&
                                member.endpoint == current.endpoint)) {
      member.problem = Silent(stuck);
    }
  }
  Leave(current.problem);
}

// Probes the others, and returns the fastest that has proved well since `current` fell silent.
Member* Router::Rival(const Member& current) {
  lookups_.Repeat();
  Member* rival = nullptr;
  for (Member& other : members_) {
    if (&other == &current || !other.listed || !other.address) continue;
    if (other.spare && other.address != current.address) continue;
    // The second connection to the address, whichever of the two is in use.
    if ((other.spare || (current.spare && other.address == current.address)) && !other.probe_took) {
      RedialIfStuck(other);
    }
    Dial(other);
    if (!other.ready()) continue;
    // Again even if it has answered: a probe that spanned an election says little about its speed.
    if (Elapsed(other.probe_ended, loop_.Now()) >= kProbeGap) Probe(other);
    if (!other.probe && other.probe_took && !members_.IsForeign(other) &&
        other.probe_sent >= current.probe_sent &&
        (rival == nullptr || other.probe_took < rival->probe_took)) {
      rival = &other;
    }
  }
  return rival;
}

TimePoint Router::SuspicionDue(const Member& current) const {
  TimePoint due = quiet_streams_ > 0 ? current.heard + kQuiet : TimePoint::max();
  if (quiet_streams_ > 0) {
    due = std::min(due, std::max(served_ + kUnproved, current.probe_ended + kProbeGap));
  }
  const auto oldest = std::find_if(requests_.begin(), requests_.end(), [&](const auto& request) {
    return request.second.member == &current;
  });
  if (oldest == requests_.end()) return due;
  const Duration late = members_.alone() ? kLateWhenAlone : kLate;
  const Duration gap = members_.alone() ? kLateWhenAlone : kProbeGap;
  return std::min(due, std::max(oldest->second.sent + late, current.probe_ended + gap));
}

void Router::Use(Member& member) {
  if (on_change_ && ever_connected_) {
    log_.Log(loop_.Now(), LogLevel::kInfo, "now using etcd at " + member.name);
  }
  current_ = &member;
  ever_connected_ = true;
  searching_since_.reset();
  member.problem = absl::OkStatus();
  members_.UseCluster(member.cluster);
  two_clusters_ = absl::OkStatus();
  replaced_ = false;
  revision_ = 0;
  Heard(member);
  served_ = member.heard;
  ReviewAt(loop_.Now() + kLate);
}

void Router::Leave(const absl::Status& why) {
  const Member& member = *std::exchange(current_, nullptr);
  const Failure failure = Dropped(member, why);
  DropRequests(why, [](const Tracked& /*any*/) { return true; });
  streams_.NotifyOnce(failure);
  if (on_change_) on_change_();
}

void Router::DropRequests(const absl::Status& why, absl::FunctionRef<bool(const Tracked&)> which) {
  const std::uint64_t end = requests_tracked_;
  for (auto next = requests_.begin(); next != requests_.end() && next->first < end;) {
    const std::uint64_t id = next->first;
    if (!next->second.patient && which(next->second)) {
      Tracked request = std::move(requests_.extract(next).mapped());
      std::move(request.on_drop)(Dropped(*request.member, why));
    }
    next = requests_.upper_bound(id);
  }
}

void Router::Dial(Member& member) {
  if (member.channel && member.tls == lookups_.tls()) return;
  if (member.channel) member.HangUp();
  member.tls = lookups_.tls();
  member.dialled = loop_.Now();
  member.channel =
      std::make_unique<Channel>(queue_, member.endpoint, member.address.value_or(""), *member.tls,
                                arguments_, [this] { ReviewAt(loop_.Now()); });
}

// A channel that has failed dials again by itself.
void Router::RedialIfStuck(Member& spare) {
  if (!spare.channel || spare.Is(Channel::State::kFailed)) return;
  if (Elapsed(spare.dialled, loop_.Now()) < kFirstRedial * (1 << spare.redials)) return;
  spare.redials = std::min(spare.redials + 1, kRedialDoublings);
  spare.HangUp();
}

void Router::DropWhatTheOldLeaderTook(const Member& member) {
  if (&member != current_) return;
  DropRequests(absl::UnavailableError("the leader changed"), [&](const Tracked& request) {
    return request.term != term_ && request.sent + kLate <= member.probe_sent;
  });
}

Failure Router::Unusable() const {
  if (!two_clusters_.ok()) return {.status = two_clusters_};
  return members_.WhyUnusable(ever_connected_);
}

}  // namespace muster::etcd
