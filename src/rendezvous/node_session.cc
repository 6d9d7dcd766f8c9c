#include "rendezvous/node_session.h"

#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/names.h"
#include "rendezvous/options.h"
#include "rendezvous/round_calls.h"
#include "rendezvous/shortfall.h"
#include "rendezvous/steps.h"
#include "store/await.h"
#include "store/keys.h"

namespace muster::rendezvous {
namespace {

constexpr std::size_t kRoundsKept = 8;
constexpr Duration kDiagnosisLimit{1'000};
constexpr Duration kLastTry{200};  // For a store that has just failed to answer.

Now StartOf(const MasterOptions& options, const core::Loop& loop) {
  const auto real_now = std::chrono::steady_clock::now();
  const Duration age = core::Elapsed(options.started.value_or(real_now), real_now);
  return {loop.Now() - age, loop.WallNow() - age};
}

}  // namespace

NodeSession::NodeSession(const core::Client& client, const MasterOptions& options)
    : client_(client.WithPrefix(JobPrefix(options.job))),
      persistent_(client_.Persistent()),
      machine_(options, client_.view(), client.loop().Random() | 1,
               StartOf(options, client.loop())) {}

NodeSession::~NodeSession() {
  if (!rounds_.empty() && !latest().change) {
    Do(action::RoundEnded{{.reason = Change::Reason::kPeerLeft,
                           .peer = latest().name,
                           .message = "this node's Master was destroyed"}});
  }
  SetLeaseState(Session::State::kLost);
}

core::Pending NodeSession::Sync(const SyncOptions& options, Done<PackedRound> done) {
  absl::Status check = CheckSync(machine_.options(), options);
  check.Update(machine_.superseded());
  if (sync_) {
    check.Update(absl::FailedPreconditionError("another SyncPeers is under way on this Master"));
  }
  if (!check.ok()) return Answer(client_.loop(), std::move(done), check);
  sync_ = {client_.Persistent(options.call, machine_.options().min_peers), options,
           std::move(done)};
  sync_->step = core::OnInterrupt(client_.connection(), options.call,
                                  [this](const absl::Status& why) { OnSyncInterrupted(why); });
  if (options.on_progress) {
    sync_->progress = std::make_unique<ProgressFeed>(persistent_, machine_, options.on_progress);
  }
  Step(event::Sync{options.value, options.rank, options.rank_only, options.await_namesake,
                   options.unfit});
  return {};
}

absl::StatusOr<Round> NodeSession::Unpack(const PackedRound& packed) const {
  Round round = packed.round;
  if (!packed.roster) return round;
  absl::StatusOr<Roster> roster = Decode<Roster>(client_.view(), *packed.roster);
  if (!roster.ok()) return roster.status();
  round.peers = std::move(roster->peers);
  if (std::ssize(round.peers) != round.size ||
      round.peers[round.rank].name != machine_.options().name) {
    return Damaged(client_.view(), packed.roster->key, "it is another round's");
  }
  return round;
}

core::Pending NodeSession::Finish(const RoundPtr& round, const CallOptions& call,
                                  Done<Change> done) {
  // This is a wait, so only a policy that counts attempts limits it where there is no timeout.
  const RetryPolicy policy = call.retry.value_or(client_.policy());
  finish_call_ = {call.timeout.value_or(kForever), call.stop,
                  policy.max_attempts != 0 ? policy : client_.Persistent(call).policy()};
  if (!round->change) Step(event::Finish{});
  return WaitAfterFinish(round, call, std::move(done));
}

core::Pending NodeSession::ReportFailure(const RoundPtr& round, WorkerFailure failure,
                                         const CallOptions& call, Done<core::Nothing> done) {
  if (failure.node.empty()) failure.node = round->name;
  failure.generation = round->generation();
  if (round.get() == &latest()) Step(event::FailureSeen{failure});
  return rendezvous::ReportFailure(round, failure, machine_.options().max_restarts, call,
                                   std::move(done));
}

core::Pending NodeSession::GiveNotice(const RoundPtr& round, int signal, const CallOptions& call,
                                      Done<core::Nothing> done) const {
  return rendezvous::GiveNotice(round, signal, machine_.session().lease, call, std::move(done));
}

void NodeSession::SetActivity(std::int64_t generation, std::vector<WorkerActivity> activity) {
  Step(event::ActivityChanged{generation, std::move(activity)});
}

core::Pending NodeSession::Leave(const CallOptions& call, Done<core::Nothing> done) {
  Step(event::Leave{});
  const LeaseId lease = left_.lease;
  if (lease == LeaseId::kNone) return Answer(client_.loop(), std::move(done), core::Nothing{});
  if (!left_.announcement) return client_.Revoke(lease, call, std::move(done));
  return InSteps([&](core::Pending& step) {
    step = Send(client_, *left_.announcement, call,
                [&step, client = client_, budget = Budget(client_, call), lease,
                 done = std::move(done)](const absl::StatusOr<TxnResult>& result) mutable {
                  if (IsUnreachable(result.status())) return std::move(done)(result.status());
                  step = client.Revoke(lease, budget.Rest(), std::move(done));
                });
  });
}

absl::StatusOr<RoundPtr> NodeSession::ContextOf(const Round& round) const {
  const std::string& name = machine_.options().name;
  const auto found = rounds_.find(round.generation);
  if (found != rounds_.end() && found->second->rank == round.rank) return found->second;
  if (round.generation <= 0 || round.generation > forgotten_) {
    return absl::InvalidArgumentError(absl::StrCat(Show(name), " never had rank ", round.rank,
                                                   " in generation ", round.generation));
  }
  auto past = std::make_shared<RoundContext>(
      Membership{name, 0, 0, round.rank, round.size, {.generation = round.generation}}, client_);
  past->change = {.reason = Change::Reason::kRestartRequested,
                  .message = "this node has synced again since"};
  return past;
}

void NodeSession::Step(NodeMachine::Event event) {
  for (NodeAction& action : machine_.Step(std::move(event), NowOn(client_.loop()))) {
    std::visit([this](auto& asked) { Do(std::move(asked)); }, action);
  }
  if (coordinator_) coordinator_->Follow(machine_.session().view);
  if (sync_ && sync_->progress) sync_->progress->Report();
  std::vector<Revision> activity;
  for (const auto& [key, kv] : machine_.session().view.activity)
    activity.push_back(kv.mod_revision);
  if (std::exchange(activity_told_, activity) != activity) {
    on_activity.Notify(machine_.session().view.ActivityOfRound());
  }
}

void NodeSession::Do(action::Ask ask) {
  CallOptions call;
  if (ask.purpose == Purpose::kDiagnose) call.timeout = kDiagnosisLimit;
  if (ask.purpose == Purpose::kMarkFinished) call = std::exchange(finish_call_, {});
  const bool in_crowd = ask.purpose == Purpose::kPutRecord;
  requests_.Start(in_crowd ? sync_->in_crowd : persistent_, std::move(ask), call);
}

void NodeSession::Do(action::OpenSession open) {
  // A store that was never reached is given up on as for any request. A timeout comes first.
  const CallOptions& call = sync_->options.call;
  CallOptions grant;
  if (open.first) grant.retry = call.retry.value_or(client_.policy());
  if (call.timeout) grant.timeout = kForever;
  heartbeat_ = sync_->in_crowd.Grant(
      {.ttl = machine_.options().heartbeat_ttl}, grant, [this](const auto& granted) {
        granted.ok() ? OnGranted(*granted) : Step(event::Broken{granted.status()});
      });
  // A node that wants the roster widens its watch, so that it comes with the seal.
  const KeyRange view = KeyRange::Prefix(kViewPrefix);
  watch_.emplace(persistent_,
                 sync_->options.rank_only ? view : core::MakeRange(kRostersPrefix, view.limit()),
                 std::nullopt, [this](absl::StatusOr<WatchUpdate> update) {
                   if (!update.ok()) return Step(event::Broken{update.status()});
                   Step(event::ViewChanged{*std::move(update)});
                 });
  watch_->NarrowSnapshots(view);
}

void NodeSession::OnGranted(const core::GrantedLease& granted) {
  const auto renewed = [this, lease = granted.lease.id](core::TimePoint deadline) {
    on_lease_deadline.Notify(deadline);
    Step(event::LeaseRenewed{lease, deadline});
  };
  heartbeat_ = persistent_.KeepAlive(
      granted,
      [this](Session::State state) {
        if (state != Session::State::kLost) return SetLeaseState(state);
        Step(event::Broken{core::LeaseLostError("this node's lease ran out")});
      },
      renewed);
  SetLeaseState(Session::State::kAlive);
  renewed(granted.deadline());
}

void NodeSession::Do(action::CloseSession /*close*/) {
  coordinator_.reset();
  watch_.reset();
  heartbeat_.Cancel();
  SetLeaseState(Session::State::kLost);
}

void NodeSession::Do(action::Coordinate coordinate) {
  coordinator_.reset();
  if (coordinate.claimed == 0) return;
  coordinator_.emplace(persistent_, machine_, coordinate.claimed,
                       [this](NodeMachine::Event event) { Step(std::move(event)); });
}

void NodeSession::Do(action::Joined joined) {
  const Membership& own = joined.membership;
  rounds_[own.generation()] = std::make_shared<RoundContext>(own, client_);
  if (rounds_.size() > kRoundsKept) forgotten_ = rounds_.extract(rounds_.begin()).key();
  AnswerSync(PackedRound{
      {own.generation(), own.rank, own.size, own.sealed.restarts, {}, own.sealed.history.cause},
      std::move(joined.roster)});
}

void NodeSession::Do(action::JoinFailed failed) {
  const absl::Status why =
      core::WithContext(failed.why, "job " + core::Quote(machine_.options().job));
  if (failed.lease == LeaseId::kNone) return AnswerSync(why);
  sync_->step =
      persistent_.Revoke(failed.lease, {.timeout = IsUnreachable(why) ? kLastTry : kCleanupTimeout},
                         [this, why](const auto& /*else it expires*/) { AnswerSync(why); });
}

void NodeSession::Do(action::RoundEnded ended) {
  latest().change = std::move(ended.change);
  latest().arrivals.clear();
  latest().ended.NotifyOnce();
}

void NodeSession::Do(const action::Warn& warning) const {
  core::Log(LogLevel::kWarning,
            absl::StrCat("job ", core::Quote(machine_.options().job), ": ", warning.message));
}

void NodeSession::SetLeaseState(Session::State state) {
  if (std::exchange(lease_state_, state) != state) on_lease_state.Notify(state);
}

void NodeSession::OnSyncInterrupted(const absl::Status& why) {
  if (!absl::IsDeadlineExceeded(why)) return Step(event::GiveUp{why});
  const auto give_up = [this, why](const absl::StatusOr<std::string>& story) {
    if (!IsUnreachable(story.status())) {
      return Step(event::GiveUp{absl::DeadlineExceededError(absl::StrCat(
          why.message(),
          " waiting for peers: ", story.ok() ? *story : core::MessageOf(story.status())))});
    }
    const std::string detail = client_.connection().state().detail;
    Step(event::GiveUp{core::MarkUnreachable(absl::DeadlineExceededError(absl::StrCat(
        why.message(), ": the store does not answer", detail.empty() ? "" : ": ", detail)))});
  };
  const NodeMachine::Session& session = machine_.session();
  if (session.lease == LeaseId::kNone) return give_up(core::MarkUnreachable(why));
  sync_->step = ExplainShortfall(persistent_, machine_.options(), sync_->options.rank,
                                 machine_.waiting() ? session.record : 0, give_up);
}

void NodeSession::AnswerSync(absl::StatusOr<PackedRound> result) {
  sync_->progress.reset();
  sync_->step = client_.loop().Soon([this, result = std::move(result)]() mutable {
    Done<PackedRound> done = std::move(sync_->done);
    absl::StatusOr<PackedRound> answer = std::move(result);
    sync_.reset();
    std::move(done)(std::move(answer));
  });
}

}  // namespace muster::rendezvous
