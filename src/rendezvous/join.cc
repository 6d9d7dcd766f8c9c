#include "rendezvous/join.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "rendezvous/ending.h"
#include "rendezvous/errors.h"
#include "rendezvous/layout.h"
#include "rendezvous/shortfall.h"
#include "rendezvous/steps.h"
#include "rendezvous/transitions.h"
#include "store/await.h"

namespace muster::rendezvous {
namespace {

constexpr Duration kStartOverPause{20};
// For a store that has just failed to answer.
constexpr Duration kLastTry{200};

// No reason to refuse a node, but the result would depend on which node's worker fails.
void WarnOfOtherBudget(const MasterOptions& options, const State& sealed) {
  if (options.max_restarts == sealed.max_restarts) return;
  core::Log(LogLevel::kWarning,
            absl::StrCat("job ", core::Quote(options.job), ": the nodes disagree about the most ",
                         "restarts: ", options.max_restarts, " here and ", sealed.max_restarts,
                         " on another; the limit of the node that reports a failure applies"));
}

}  // namespace

Join::Join(Node& node, SyncOptions options, Done<PackedRound> done)
    : node_(node),
      options_(std::move(options)),
      in_crowd_(node.client_.Persistent(options_.call, node.options_.min_peers)),
      done_(std::move(done)) {
  node_.join_ = this;
  const core::Client& client = node_.client_;
  interrupt_ = core::OnInterrupt(client.connection(), options_.call,
                                 [this](const absl::Status& why) { OnInterrupt(why); });
  if (!node_.run_ended_.ok()) {
    Fail(node_.run_ended_);
    return;
  }
  // A store that cannot be reached at all is given up on as for any request. With a timeout, the
  // interrupt above comes first.
  const bool known = node_.run_ != 0;
  CallOptions grant{.retry = options_.call.retry.value_or(client.policy())};
  if (options_.call.timeout) grant.timeout = kForever;
  node_.Attend(in_crowd_, known ? CallOptions() : grant, !options_.rank_only);
  if (options_.on_progress) {
    progress_.emplace(node_.persistent_, node_.options_, options_.on_progress,
                      [this] { ReportProgress(); });
  }
  OnNews();
}

Join::~Join() {
  if (node_.join_ == this) node_.join_ = nullptr;
}

void Join::OnNews() {
  if (closing_ || node_.presence_ == nullptr) return;
  if (presence().awaits_board() && !request_ && !applied_) return ApplyUnseen();
  if (presence().board().revision == 0) return;
  const State& state = presence().board().state;
  if (states_.empty() || states_.back().revision != state.revision) states_.push_back(state);
  Advance();
  ReportProgress();
}

void Join::StartOver() {
  if (closing_) return;
  applied_ = ask_again_ = false;
  stale_state_ = 0;
  mark_lease_ = LeaseId::kNone;
  seat_ = nullptr;
  states_.clear();
  request_ = node_.client_.loop().After(kStartOverPause, [this] {
    request_.Cancel();
    node_.Attend(in_crowd_, {}, !options_.rank_only);
  });
}

void Join::Advance() {
  if (request_ || seat_ != nullptr || !presence().ready()) return;
  if (ask_again_) return ApplyUnseen();
  if (node_.run_ == 0) ChooseRun();
  if (node_.run_ == 0) return;
  const Board& board = presence().board();
  const Presence::Entry& entry = presence().entry();
  const bool outdated = board.state.next_generation() > entry.generation;
  if (applied_ && outdated && !passed_over_) {
    const auto sealed = std::find_if(states_.begin(), states_.end(), [&](const State& state) {
      return state.phase == Phase::kSealed && state.generation == entry.generation;
    });
    // The seal may have fallen into a gap in the watch. Its roster is kept for this node.
    if (sealed == states_.end()) return FetchRoster(entry.generation);
    const std::optional<int> rank = sealed->seats.Find(entry.revision);
    if (rank && CanName(sealed->revision, entry.revision)) {
      WarnOfOtherBudget(node_.options_, *sealed);
      Sit(*sealed, *rank, sealed->seats.size());
      const bool watched = board.roster && board.roster->mod_revision == sealed->revision;
      return watched || options_.rank_only ? Succeed(board.roster) : FetchRoster(entry.generation);
    }
  }
  if (!node_.run_ended_.ok()) return Fail(node_.run_ended_);
  for (const Refusal& refusal : board.refusals) {
    if (applied_ && refusal.records.Find(entry.revision)) return Fail(refusal.error);
  }
  if (!applied_ || outdated) Apply(entry.revision, LeaseId::kNone);
}

void Join::ChooseRun() {
  const State& state = presence().board().state;
  if (state.phase == Phase::kOpen) return TakeRun(state.run);
  if (state.ended() && state.cause.detail == kEndRecordedLate) return TakeRun(state.next_run());
  // It asked unseen before this state was written.
  if (applied_ && state.revision > presence().entry().revision) return TakeRun(state.run);
  if (state.revision == stale_state_) return;
  if (state.ended()) {
    request_ = EndedAfter(node_.persistent_, state, node_.start_,
                          [this, run = state.run](const absl::StatusOr<bool>& own) {
                            request_.Cancel();
                            if (!own.ok()) return presence().Break(own.status());
                            TakeRun(*own ? run : run + 1);
                            node_.OnNews();
                          });
    return;
  }
  request_ = ReadCompletion(node_.persistent_,
                            [this, seen = state.revision](const absl::StatusOr<Completion>& found) {
                              request_.Cancel();
                              if (!found.ok()) return presence().Break(found.status());
                              if (found->state.revision != seen) {
                                stale_state_ = seen;
                              } else if (found->unrecorded) {
                                return RecordEndOf(found->state);
                              } else {
                                TakeRun(found->state.run);
                              }
                              node_.OnNews();
                            });
}

// If the last node to finish is alive and the store has room, that node does this in a moment.
void Join::RecordEndOf(const State& sealed) {
  request_ = node_.client_.loop().After(kCleanupTimeout, [this, sealed] {
    const Cause cause{.kind = Cause::Kind::kEnded, .detail = std::string(kEndRecordedLate)};
    request_ = node_.persistent_.Commit(
        End(sealed, Phase::kCompleted, cause), Delivery::kAtLeastOnce, {},
        [this, seen = sealed.revision](const absl::StatusOr<TxnResult>& result) {
          request_.Cancel();
          if (!result.ok()) return presence().Break(result.status());
          stale_state_ = seen;
          node_.OnNews();
        },
        "Update of");
  });
}

void Join::TakeRun(std::int64_t run) {
  node_.run_ = run;
  node_.FollowRun(presence().board().state);
}

MemberRecord Join::RecordFor(std::int64_t run, std::int64_t generation) const {
  const MasterOptions& master = node_.options_;
  return {.incarnation = node_.incarnation_,
          .replaces = node_.replaces_,
          .run = run,
          .generation = generation,
          .member_of = node_.member_of_,
          .settings = {master.min_peers, master.max_peers, master.order},
          .rank = options_.rank,
          .hosts_store = master.hosts_store,
          .address = master.address,
          .value = options_.value,
          .has_working_key = true,
          .lost = node_.lost_};
}

// The guard on the record's own revision lets it apply once at most, however late a copy arrives.
Txn Join::PutRecord(const std::string& value, Revision expected) const {
  const std::string key = MemberKey(node_.options_.name);
  Txn txn{.when = {Condition::ModifiedAt(key, expected)},
          .then = {Op::Put(key, value, presence().lease()),
                   Op::Put(WorkingKey(node_.options_.name), "", presence().lease())},
          .otherwise = {Op::Read(KeyRange::Key(key))}};
  // One ticket lasts for the lease, which keeps a whole job's rejoining cheap.
  if (presence().entry().ticket == 0) {
    const Op read_ticket = Op::Read(KeyRange::Key(kTicketKey), {.keys_only = true});
    txn.then.push_back(Op::Put(kTicketKey, "", presence().lease()));
    txn.then.push_back(read_ticket);
    txn.otherwise.push_back(read_ticket);
  }
  return txn;
}

bool Join::IsOwn(const KeyValue& kv, const std::string& value) const {
  return kv.value == value && kv.lease == presence().lease();
}

// Most nodes come to a new job's first round, so one request asks for that and reads the board. If
// the guess is wrong after all, the record is merely outdated.
void Join::ApplyUnseen() {
  const State none;
  const MemberRecord record = RecordFor(none.run, none.generation);
  const std::string value = Encode(record);
  Txn txn = PutRecord(value, 0);
  txn.when.push_back({.range = KeyRange::Key(kStateKey),
                      .field = Condition::Field::kVersion,
                      .relation = Condition::Relation::kLess,
                      .number = 2});
  txn.then.push_back(Op::Read(KeyRange::Prefix(kBoardPrefix)));
  txn.otherwise.push_back(txn.then.back());
  request_ = in_crowd_.Commit(
      std::move(txn), Delivery::kAtLeastOnce, {},
      [this, record, value, followed = presence().ready()](absl::StatusOr<TxnResult> result) {
        request_.Cancel();
        if (!result.ok()) return presence().Break(result.status());
        // A watch that broke before it had a board cannot tell whether this is still the same
        // store.
        ask_again_ = !followed && !presence().awaits_board();
        if (ask_again_) return OnNews();
        ListResult board{.kvs = std::move(result->results.back().kvs),
                         .revision = result->revision};
        result->results.pop_back();
        const std::vector<KeyValue>& held = result->results[0].kvs;
        if (result->succeeded || (!held.empty() && IsOwn(held[0], value))) {
          Enter(record, result->succeeded ? result->revision : held[0].mod_revision, *result);
        }
        presence().TakeBoard(std::move(board));
      },
      "Join as");
}

void Join::Apply(Revision expected, LeaseId evicted) {
  const MemberRecord record = RecordFor(
      node_.run_, std::max(presence().board().state.next_generation(), node_.last_generation_ + 1));
  std::erase_if(states_, [&](const State& state) { return state.generation < record.generation; });
  passed_over_ = false;

  const std::string taken = TakenKey(node_.options_.name);
  const std::string value = Encode(record);
  Txn txn = PutRecord(value, expected);
  txn.otherwise.insert(txn.otherwise.begin() + 1, Op::Read(KeyRange::Key(taken)));
  // A node that takes a name leaves a mark, so that the older stays out when the newer has gone.
  // It needs a lease of its own if the job has none yet, or may be about to get another.
  const State& state = presence().board().state;
  const bool lasting = state.retention_seconds == node_.options_.retention.count();
  const LeaseId mark_lease = lasting && state.lease != LeaseId::kNone ? state.lease : mark_lease_;
  if (node_.held_name_at_ != 0) {
    txn.when.push_back({.range = KeyRange::Key(taken),
                        .field = Condition::Field::kModRevision,
                        .relation = Condition::Relation::kLess,
                        .number = node_.held_name_at_ + 1});
  } else if (evicted != LeaseId::kNone && mark_lease != LeaseId::kNone) {
    txn.then.insert(txn.then.begin(), Op::Put(taken, "", mark_lease));
  } else if (evicted != LeaseId::kNone) {
    request_ = node_.persistent_.Grant(
        {.ttl = node_.options_.retention}, {},
        [this, expected, evicted](const absl::StatusOr<core::GrantedLease>& granted) {
          request_.Cancel();
          if (!granted.ok()) return presence().Break(granted.status());
          mark_lease_ = granted->lease.id;
          Apply(expected, evicted);
        });
    return;
  }
  request_ = in_crowd_.Commit(
      std::move(txn), Delivery::kAtLeastOnce, {},
      [this, record, value, evicted](const absl::StatusOr<TxnResult>& result) {
        request_.Cancel();
        if (!result.ok()) return presence().Break(result.status());
        OnApplied(record, value, evicted, *result);
      },
      "Join as");
}

void Join::OnApplied(const MemberRecord& record, const std::string& value, LeaseId evicted,
                     const TxnResult& result) {
  Revision revision = result.revision;
  if (!result.succeeded) {
    const std::vector<KeyValue>& taken = result.results[1].kvs;
    if (node_.held_name_at_ != 0 && !taken.empty() && taken[0].mod_revision > node_.held_name_at_) {
      return presence().Break(SupersededError(node_.options_.name));
    }
    if (result.results[0].kvs.empty()) return Apply(0, LeaseId::kNone);
    const KeyValue& kv = result.results[0].kvs[0];
    revision = kv.mod_revision;
    if (!IsOwn(kv, value)) {
      const absl::StatusOr<MemberRecord> holder = Decode<MemberRecord>(node_.client_, kv);
      if (!holder.ok()) return Fail(holder.status());
      if (holder->incarnation == node_.incarnation_) return Apply(revision, LeaseId::kNone);
      // Whoever holds a name that this node has held before came later.
      if (holder->replaces == node_.incarnation_ ||
          (node_.has_held_name_ && holder->incarnation != node_.replaces_)) {
        return presence().Break(SupersededError(node_.options_.name));
      }
      node_.replaces_ = holder->incarnation;
      return Apply(revision, kv.lease);
    }
  }
  // The older node may be the chair, and if it lives, this is how it finds out.
  if (evicted != LeaseId::kNone) {
    node_.eviction_ =
        node_.persistent_.Revoke(evicted, {}, [](const absl::StatusOr<core::Nothing>&) {});
  }
  Enter(record, revision, result);
  node_.OnNews();
}

void Join::Enter(const MemberRecord& record, Revision revision, const TxnResult& result) {
  std::int64_t ticket = presence().entry().ticket;
  if (ticket == 0) {
    const std::vector<KeyValue>& drawn = result.results.back().kvs;
    ticket = drawn.empty() ? 1 : drawn[0].version;
  }
  presence().set_entry({revision, record.run, record.generation, ticket});
  applied_ = node_.has_held_name_ = true;
  node_.held_name_at_ = revision;
}

void Join::Sit(const State& sealed, int rank, int size) {
  seat_ = std::make_shared<Seat>(node_.client_);
  seat_->name = node_.options_.name;
  seat_->incarnation = node_.incarnation_;
  seat_->joined = presence().entry().revision;
  seat_->rank = rank;
  seat_->size = size;
  seat_->sealed = sealed;
  node_.TakeSeat(seat_);
  // Faster peers may have ended the round already. It is this node's round all the same.
  const auto next = std::find_if(states_.begin(), states_.end(), [&](const State& state) {
    return state.next_generation() > sealed.generation && state.revision > sealed.revision;
  });
  if (next != states_.end()) {
    node_.EndRound(ChangeFor(sealed, *next, seat_->name, seat_->incarnation, seat_->joined));
  }
}

void Join::FetchRoster(std::int64_t generation) {
  request_ =
      node_.persistent_.Get(RosterKey(generation), {}, [this](absl::StatusOr<GetResult> result) {
        request_.Cancel();
        if (!result.ok()) return presence().Break(result.status());
        OnRoster(result->kv ? std::make_shared<const KeyValue>(*std::move(result->kv)) : nullptr);
      });
}

void Join::OnRoster(const std::shared_ptr<const KeyValue>& kv) {
  // It is dropped only once this node's record has gone.
  if (seat_ != nullptr && kv && kv->mod_revision == seat_->sealed.revision) return Succeed(kv);
  const absl::StatusOr<Roster> roster = kv ? Decode<Roster>(node_.client_, *kv) : Roster();
  if (!roster.ok()) return Fail(roster.status());
  if (seat_ != nullptr) {
    node_.EndRound({.reason = Change::Reason::kLeaseLost, .message = "the roster is gone"});
    seat_ = nullptr;
  } else if (const Revision joined = presence().entry().revision;
             kv && joined < kv->mod_revision && joined <= roster->read_at) {
    // The record under this name at read_at was this node's, unless a newer node had replaced it.
    for (const Peer& peer : roster->peers) {
      if (peer.name == node_.options_.name) return Confirm(kv, *roster, peer.rank);
    }
  }
  passed_over_ = true;
  OnNews();
  node_.SeeToCandidacy();
}

void Join::Confirm(const std::shared_ptr<const KeyValue>& kv, const Roster& roster, int rank) {
  request_ =
      node_.persistent_.Get(MemberKey(node_.options_.name), {},
                            [this, kv, rank, size = static_cast<int>(roster.peers.size()),
                             restarts = roster.restarts](const absl::StatusOr<GetResult>& own) {
                              request_.Cancel();
                              if (!own.ok()) return presence().Break(own.status());
                              const Presence::Entry& entry = presence().entry();
                              if (!own->kv || own->kv->mod_revision != entry.revision) {
                                passed_over_ = true;
                                return OnNews();
                              }
                              // A node that asked unseen may have first seen the job when this run
                              // was over.
                              TakeRun(entry.run);
                              Sit({.lineage = node_.lineage_,
                                   .run = entry.run,
                                   .generation = entry.generation,
                                   .phase = Phase::kSealed,
                                   .restarts = restarts,
                                   .revision = kv->mod_revision},
                                  rank, size);
                              Succeed(kv);
                            });
}

void Join::Succeed(std::shared_ptr<const KeyValue> roster) {
  Finish(PackedRound{.round = {.generation = seat_->generation(),
                               .rank = seat_->rank,
                               .size = seat_->size,
                               .restarts = seat_->sealed.restarts},
                     .roster = options_.rank_only ? nullptr : std::move(roster)});
}

void Join::ReportProgress() {
  if (progress_ && waiting() && !request_)
    progress_->Report(presence().board(), presence().entry());
}

void Join::OnInterrupt(const absl::Status& why) {
  if (!absl::IsDeadlineExceeded(why)) return Fail(why);
  const bool reached = node_.presence_ != nullptr && presence().lease() != LeaseId::kNone;
  const Revision joined = applied_ ? presence().entry().revision : 0;
  Close();
  const auto unreachable = [this, why] {
    const std::string detail = node_.client_.connection().state().detail;
    Withdraw(
        core::MarkUnreachable(absl::DeadlineExceededError(absl::StrCat(
            why.message(), ": the store does not answer", detail.empty() ? "" : ": ", detail))),
        kLastTry);
  };
  if (!reached) return unreachable();
  request_ =
      ExplainShortfall(node_.persistent_, node_.options_, options_.rank, joined,
                       [this, why, unreachable](const absl::StatusOr<std::string>& story) {
                         if (IsUnreachable(story.status())) return unreachable();
                         Withdraw(absl::DeadlineExceededError(absl::StrCat(
                                      why.message(), " waiting for peers: ",
                                      story.ok() ? *story : core::MessageOf(story.status()))),
                                  kCleanupTimeout);
                       });
}

void Join::Fail(const absl::Status& why) {
  if (closing_) return;
  Close();
  // Later, because the caller may be the Presence that this destroys.
  request_ = node_.client_.loop().Soon(
      [this, why] { Withdraw(why, IsUnreachable(why) ? kLastTry : kCleanupTimeout); });
}

void Join::Abandon(const absl::Status& why) { Finish(why); }

void Join::Withdraw(const absl::Status& why, Duration limit) {
  node_.EndRound({.reason = Change::Reason::kPeerLeft, .message = "this node withdrew"});
  const LeaseId lease = node_.Depart();
  if (lease == LeaseId::kNone) return Finish(why);
  request_ = node_.persistent_.Revoke(
      lease, {.timeout = limit},
      [this, why](const absl::StatusOr<core::Nothing>& /*else it expires*/) { Finish(why); });
}

void Join::Close() {
  closing_ = true;
  interrupt_.Cancel();
  request_.Cancel();
  progress_.reset();
}

void Join::Finish(absl::StatusOr<PackedRound> result) {
  Close();
  node_.join_ = nullptr;
  if (!result.ok()) {
    result = core::WithContext(result.status(), "job " + core::Quote(node_.options_.job));
  }
  request_ = Answer(node_.client_.loop(), std::move(done_), std::move(result));
}

}  // namespace muster::rendezvous
