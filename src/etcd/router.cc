#include "etcd/router.h"

#include <algorithm>
#include <random>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/status.h"
#include "core/text.h"
#include "etcd/classify.h"
#include "etcd/diagnose.h"
#include "muster_wire.pb.h"

namespace muster::etcd {
namespace {

using core::Elapsed;
using core::Failure;
using core::Pending;
using core::TimePoint;
using Phase = ConnectionState::Phase;

// A reply this late sets off a probe. A lone endpoint cannot be left, so there it is less urgent.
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
constexpr Duration kProbeGap{150};
constexpr Duration kDiagnosisGap{1'000};
constexpr Duration kTick{50};
// With no rival, silence is borne for the longest attempt timeout in use, within these bounds.
constexpr Duration kMinSilence{5'000};
constexpr Duration kMaxSilence{30'000};

bool IsReady(const Member& member) {
  return member.channel && member.channel->state() == Channel::State::kReady;
}

absl::Status Silent(Duration silence) {
  return absl::UnavailableError("no answer for " + core::FormatDuration(silence));
}

Failure Dropped(const Member& member, const absl::Status& why) {
  return {.status = absl::UnavailableError(why.message()),
          .retry = Failure::Retry::kNow,
          .maybe_applied = true,
          .dropped = true,
          .endpoint = member.name};
}

}  // namespace

wire::RangeRequest ProbingRead() {
  wire::RangeRequest request;
  request.set_key("/muster/probe");
  request.set_count_only(true);
  return request;
}

Router::Router(core::Loop& loop, Queue& queue, const std::vector<Endpoint>& endpoints,
               TlsMaterial tls, absl::AnyInvocable<void()> on_change)
    : loop_(loop),
      queue_(queue),
      tls_(std::move(tls)),
      on_change_(std::move(on_change)),
      silence_limit_(kMinSilence) {
  for (const Endpoint& endpoint : endpoints) {
    members_.push_back({.endpoint = endpoint, .name = endpoint.Name()});
  }
  std::shuffle(members_.begin(), members_.end(), std::mt19937_64(loop.Random()));
}

ConnectionState Router::state() const {
  ConnectionState state;
  if (last_heard_) state.silence = Elapsed(*last_heard_, loop_.Now());
  if (current_ != nullptr) {
    state.phase = Phase::kConnected;
    state.endpoint = current_->name;
  } else if (searching_since_) {
    const auto any = [&](auto test) { return std::any_of(members_.begin(), members_.end(), test); };
    state.phase = any([](const Member& member) { return member.problem.ok(); }) ? Phase::kConnecting
                  : any([](const Member& member) { return member.leaderless; })
                      ? Phase::kDegraded
                      : Phase::kDisconnected;
    state.detail = core::MessageOf(Unusable().status);
  }
  return state;
}

Member* Router::Current() const {
  return current_ != nullptr && IsReady(*current_) ? current_ : nullptr;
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

Pending Router::Track(Duration timeout, bool patient, DropHandler on_drop) {
  const std::uint64_t id = requests_tracked_++;
  requests_.emplace(id, Tracked{current_, loop_.Now(), term_, patient, std::move(on_drop)});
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

void Router::Heard(Member& member, std::uint64_t term) {
  last_heard_ = member.heard = loop_.Now();
  if (term == 0 || &member != current_) return;
  if (std::exchange(term_, term) != 0) return;
  for (auto& [id, request] : requests_) request.term = term;
}

void Router::Served(Member& member, std::uint64_t term) {
  Heard(member, term);
  if (&member == current_) served_ = member.heard;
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
  for (Member& member : members_) HangUp(member);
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
  if (std::none_of(members_.begin(), members_.end(),
                   [](const Member& member) { return member.problem.ok(); })) {
    waiters_.NotifyOnce(Unusable());
  }
}

void Router::Search() {
  const TimePoint now = loop_.Now();
  if (!searching_since_) searching_since_ = now;
  for (Member& member : members_) {
    if (IsReady(member) && !member.leaderless) return Use(member);
  }
  // At first only the preferred member is dialled, so that clients really do spread.
  const bool widely = ever_connected_ || !members_.front().problem.ok() ||
                      Elapsed(*searching_since_, now) >= kLookAround;
  for (Member& member : members_) {
    Dial(member);
    const Channel::State link = member.channel->state();
    if (link != Channel::State::kReady && std::exchange(member.leaderless, false)) {
      member.problem = absl::OkStatus();
    }
    const Duration rest = Elapsed(member.probe_ended, now);
    if (link == Channel::State::kReady
            ? rest >= kProbeGap
            : link == Channel::State::kFailed && (member.problem.ok() || rest >= kDiagnosisGap)) {
      Probe(member);
    }
    if (link == Channel::State::kConnecting && member.problem.ok() &&
        Elapsed(*searching_since_, now) >= silence_limit_) {
      member.problem = Silent(silence_limit_);
    }
    if (!widely) break;
  }
  ReviewAt(now + kProbeGap);
}

void Router::Supervise(Member& current) {
  if (!IsReady(current)) return Leave(absl::UnavailableError("the connection was lost"));
  if (current.leaderless) return Leave(current.problem);
  const TimePoint now = loop_.Now();
  if (!current.probe) {
    const TimePoint due = SuspicionDue(current);
    if (due > now) {
      for (Member& other : members_) {
        if (&other != &current) HangUp(other);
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
  HangUp(current);
  current.problem = Silent(stuck);
  Leave(current.problem);
}

// Probes the others, and returns the fastest that has proved well since `current` fell silent.
Member* Router::Rival(const Member& current) {
  Member* rival = nullptr;
  for (Member& other : members_) {
    if (&other == &current) continue;
    Dial(other);
    if (!IsReady(other)) continue;
    // Again even if it has answered: a probe that spanned an election says little about its speed.
    if (Elapsed(other.probe_ended, loop_.Now()) >= kProbeGap) Probe(other);
    if (!other.probe && other.probe_took && other.probe_sent >= current.probe_sent &&
        (rival == nullptr || other.probe_took < rival->probe_took)) {
      rival = &other;
    }
  }
  return rival;
}

TimePoint Router::SuspicionDue(const Member& current) const {
  TimePoint due = quiet_streams_ > 0 ? current.heard + kQuiet : TimePoint::max();
  if (quiet_streams_ > 0 && members_.size() > 1) {
    due = std::min(due, std::max(served_ + kUnproved, current.probe_ended + kProbeGap));
  }
  const auto oldest = std::find_if(requests_.begin(), requests_.end(), [&](const auto& request) {
    return request.second.member == &current;
  });
  if (oldest == requests_.end()) return due;
  const Duration late = members_.size() > 1 ? kLate : kLateWhenAlone;
  const Duration gap = members_.size() > 1 ? kProbeGap : kLateWhenAlone;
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
  Served(member, 0);
  ReviewAt(loop_.Now() + kLate);
}

void Router::Leave(const absl::Status& why) {
  const Member& member = *std::exchange(current_, nullptr);
  const Failure failure = Dropped(member, why);
  DropRequests(why, [](const Tracked& /*any*/) { return true; });
  streams_.NotifyOnce(failure);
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
  if (member.channel) return;
  member.channel =
      std::make_unique<Channel>(queue_, member.endpoint, tls_, [this] { ReviewAt(loop_.Now()); });
}

void Router::HangUp(Member& member) {
  member.probe.Cancel();
  member.probe_limit.Cancel();
  member.reading_since.reset();
  member.probe_took.reset();
  member.channel.reset();
  member.leaderless = false;
  member.problem = absl::OkStatus();
}

void Router::Probe(Member& member) {
  if (member.probe) return;
  member.probe_sent = loop_.Now();
  member.probe = member.channel->Call(
      Method::kStatus, wire::StatusRequest(), {},
      [this, &member](const absl::StatusOr<Message*>& reply) { Probed(member, reply); });
  member.probe_limit = loop_.After(silence_limit_, [this, &member] {
    if (&member == current_) return;  // Supervise judges that one.
    HangUp(member);
    EndProbe(member, Silent(silence_limit_));
  });
}

void Router::Probed(Member& member, const absl::StatusOr<Message*>& reply) {
  if (!reply.ok() && Classify(reply.status()) == Fault::kUnknown) {
    if (IsReady(member)) return EndProbe(member, member.problem);
    member.probe =
        Diagnose(loop_, member.endpoint, tls_, reply.status(),
                 [this, &member](absl::Status cause) { EndProbe(member, std::move(cause)); });
    return;
  }
  // Any other refusal, such as for want of a login, is still an answer from a member with a leader.
  const auto* status = reply.ok() ? static_cast<const wire::StatusResponse*>(*reply) : nullptr;
  Heard(member, status != nullptr ? status->header().raft_term() : 0);
  member.leaderless = status != nullptr ? status->leader() == 0 || status->islearner()
                                        : Classify(reply.status()) == Fault::kNoLeader;
  if (member.leaderless) return EndProbe(member, absl::UnavailableError("etcdserver: no leader"));
  if (current_ != nullptr && members_.size() > 1) {
    ProbeRead(member);
  } else {
    EndProbe(member, absl::OkStatus());
  }
  DropWhatTheOldLeaderTook(member);
}

void Router::ProbeRead(Member& member) {
  member.reading_since = loop_.Now();
  member.probe = member.channel->Call(
      Method::kRange, ProbingRead(), {}, [this, &member](const absl::StatusOr<Message*>& reply) {
        const Fault fault = reply.ok() ? Fault::kRejected : Classify(reply.status());
        EndProbe(member, absl::OkStatus());
        if (fault == Fault::kNoLeader) return FoundLeaderless(member, reply.status());
        if (fault == Fault::kUnknown) {
          if (absl::StrContains(reply.status().message(), "leader changed")) Probe(member);
          return;
        }
        const auto* read = reply.ok() ? static_cast<const wire::RangeResponse*>(*reply) : nullptr;
        Served(member, read != nullptr ? read->header().raft_term() : 0);
        member.probe_took = Elapsed(member.probe_sent, loop_.Now());
        DropWhatTheOldLeaderTook(member);
      });
}

void Router::DropWhatTheOldLeaderTook(const Member& member) {
  if (&member != current_) return;
  DropRequests(absl::UnavailableError("the leader changed"), [&](const Tracked& request) {
    return request.term != term_ && request.sent + kLate <= member.probe_sent;
  });
}

void Router::EndProbe(Member& member, absl::Status problem) {
  member.problem = std::move(problem);
  member.probe.Cancel();
  member.probe_limit.Cancel();
  member.reading_since.reset();
  member.probe_took.reset();
  member.probe_ended = loop_.Now();
  ReviewAt(loop_.Now());
}

Failure Router::Unusable() const {
  std::map<std::string, std::vector<std::string>> names_by_cause;
  std::vector<std::string> names;
  std::size_t misconfigured = 0;
  absl::StatusCode code = absl::StatusCode::kUnavailable;
  for (const Member& member : members_) {
    if (!member.channel && member.problem.ok()) continue;
    const std::string cause = core::MessageOf(member.problem);
    names_by_cause[cause.empty() ? "no answer yet" : cause].push_back(member.name);
    names.push_back(member.name);
    if (member.problem.ok() || absl::IsUnavailable(member.problem)) continue;
    ++misconfigured;
    code = member.problem.code();
  }
  // Settings that once worked are not to blame, so then even a bad certificate is waited out.
  const bool hopeless = !ever_connected_ && 2 * misconfigured > members_.size();
  std::vector<std::string> causes;
  causes.reserve(names_by_cause.size());
  for (const auto& [cause, affected] : names_by_cause) {
    causes.push_back(absl::StrCat(absl::StrJoin(affected, ", "), ": ", cause));
  }
  return {.status = {hopeless ? code : absl::StatusCode::kUnavailable,
                     absl::StrCat("cannot use etcd at ", absl::StrJoin(causes, "; "))},
          .retry = hopeless ? Failure::Retry::kNever : Failure::Retry::kAfterPause,
          .endpoint = absl::StrJoin(names, ", ")};
}

}  // namespace muster::etcd
