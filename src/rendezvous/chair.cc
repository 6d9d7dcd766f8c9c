#include "rendezvous/chair.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "rendezvous/attendance.h"
#include "rendezvous/ending.h"
#include "rendezvous/errors.h"
#include "rendezvous/layout.h"
#include "rendezvous/limits.h"
#include "rendezvous/steps.h"
#include "rendezvous/transitions.h"
#include "store/connection.h"

namespace muster::rendezvous {
namespace {

constexpr Duration kRetryPause{100};
constexpr Duration kAttendanceDelay{100};
constexpr Duration kLongestRush{500};
constexpr Duration kHoldStep{1'000};
// A read that took longer may have waited out an outage.
constexpr Duration kPromptAnswer{2'000};
// An evaluation looks at every node, so while a large job waits, they are spaced out.
constexpr int kNodesPerMillisecond = 100;
// For keys, framing and the timeline's entry.
constexpr std::size_t kSealOverheadBytes = std::size_t{8} << 10;

}  // namespace

Chair::Chair(const core::Client& client, const MasterOptions& options, const Board& board,
             LeaseId lease, Revision joined, FailureHandler on_failure)
    : client_(client),
      options_(options),
      board_(board),
      lease_(lease),
      joined_(joined),
      on_failure_(std::move(on_failure)) {
  watch_ =
      client_.Watch(KeyRange::Prefix(kFloorPrefix), std::nullopt,
                    [this](absl::StatusOr<WatchUpdate> update) { OnFloor(std::move(update)); });
  OnBoard();
}

Chair::~Chair() {
  if (spare_lease_ == LeaseId::kNone || spare_sent_) return;
  client_.RevokeInBackground(spare_lease_, {.timeout = options_.heartbeat_ttl});
}

void Chair::OnBoard() {
  if (std::exchange(state_seen_, board_.state.revision) != board_.state.revision) {
    since_ = client_.loop().Now();
    held_ = {};
    holding_.Cancel();
    attendance_stale_ = true;
  }
  KeepRecordAlive();
  Schedule();
}

void Chair::OnFloor(absl::StatusOr<WatchUpdate> update) {
  if (!update.ok()) return Fail(update.status());
  // The floor stays as it was, since the node has yet to ask how many were on it.
  if (update->store_reset) return Fail(RecordLostError());
  if (update->snapshot) {
    floor_ = {};
    floor_read_ = client_.loop().Now();
    for (const KeyValue& kv : *update->snapshot) floor_.Put(client_, kv, std::nullopt);
  }
  for (const Event& event : update->events) {
    if (event.type == Event::Type::kPut) {
      floor_.Put(client_, event.kv, client_.loop().Now());
    } else {
      floor_.Delete(event.kv.key);
    }
  }
  floor_.revision = update->revision;
  attendance_stale_ = true;
  Schedule();
}

void Chair::Fail(const absl::Status& why) {
  watch_.Cancel();
  floor_.revision = 0;
  on_failure_(why);
}

void Chair::Schedule() {
  if (evaluation_) return;
  core::Loop& loop = client_.loop();
  evaluation_ = loop.At(std::max(loop.Now(), next_evaluation_), [this] { Evaluate(); });
}

void Chair::Evaluate() {
  evaluation_.Cancel();
  RevokeOldLease();
  if (floor_.revision == 0 || request_ || acted_at_ == board_.revision) return;
  if (last_round_generation_ != board_.state.last_sealed) return LoadLastRound();
  alarm_.Cancel();
  std::visit([this](const auto& next) { Do(next); }, DecideAt(board_.state));
}

Decision Chair::DecideAt(const State& state) const {
  return Decide({.options = options_,
                 .state = state,
                 .refusals = board_.refusals,
                 .floor = floor_,
                 .last_round = last_round_,
                 .last_round_error = last_round_error_,
                 .now = client_.loop().Now(),
                 .since = since_,
                 .held = held_,
                 .completed = completed_});
}

void Chair::LoadLastRound() {
  const std::int64_t generation = board_.state.last_sealed;
  Txn read{.then = {Op::Read(KeyRange::Key(RosterKey(generation))),
                    Op::Read(KeyRange::Key(kAttendanceKey)),
                    Op::Read(KeyRange::Prefix(kRoundPrefix))}};
  request_ = client_.Commit(
      std::move(read), Delivery::kAtLeastOnce, {},
      [this, generation](const absl::StatusOr<TxnResult>& result) {
        request_.Cancel();
        if (!result.ok()) return Fail(result.status());
        last_round_generation_ = generation;
        // That also unseats the chair, so a chair's first look is enough.
        completed_ = WasCompletedByDeleting(board_.state, result->results[2].kvs);
        last_round_.clear();
        last_round_error_ = absl::OkStatus();
        for (const KeyValue& kv : result->results[0].kvs) {
          const absl::StatusOr<Roster> roster = Decode<Roster>(client_, kv);
          last_round_error_ = roster.status();
          if (roster.ok()) last_round_ = RanksOf(*roster);
        }
        // A count from before this node came may be of an attempt that was given up long ago.
        for (const KeyValue& kv : result->results[1].kvs) {
          if (kv.mod_revision < joined_) continue;
          attendance_ = Decode<Attendance>(client_, kv).value_or(Attendance());
        }
        Schedule();
      },
      "Read");
}

void Chair::KeepRecordAlive() {
  const LeaseId lease = board_.state.ended() ? LeaseId::kNone : board_.state.lease;
  if (std::exchange(kept_lease_, lease) == lease) return;
  keep_alive_.Cancel();
  if (lease == LeaseId::kNone) return;
  // If the lease is gone then so is the state, and the board will say so.
  keep_alive_ = client_.Refresh(lease, {}, [this](const absl::StatusOr<core::GrantedLease>& fresh) {
    if (fresh.ok()) keep_alive_ = client_.KeepAlive(*fresh, [](Session::State) {});
  });
}

void Chair::Do(const decision::Wait& wait) {
  core::Loop& loop = client_.loop();
  next_evaluation_ = loop.Now() + Duration(floor_.members.size() / kNodesPerMillisecond);
  alarm_ = loop.At(wait.until, [this] { Schedule(); });
  if (!attendance_stale_ || report_ || board_.state.phase != Phase::kOpen) return;
  // Every waiting node may watch the count, so a large job's is written less often.
  report_ =
      loop.After(kAttendanceDelay + Duration(floor_.members.size()), [this] { WriteAttendance(); });
}

// A member that cannot reach the store has not heard that its round is over, and may still work. So
// the time passes in steps, each of which counts only if the store answers at its end.
void Chair::Do(const decision::Hold& hold) {
  Do(decision::Wait{});
  if (holding_) return;
  const Duration step = std::min(hold.limit - held_, kHoldStep);
  const core::TimePoint due = client_.loop().Now() + step;
  holding_ = client_.loop().At(due, [this, step, due] {
    holding_ = ReadKeys(client_, {CountKeys(kChairKey)}, {},
                        [this, step, due](const absl::StatusOr<TxnResult>& answer) {
                          holding_.Cancel();
                          if (!answer.ok()) return Fail(answer.status());
                          if (client_.loop().Now() <= due + kPromptAnswer) held_ += step;
                          Schedule();
                        });
  });
}

void Chair::Do(const decision::Open& open) {
  const State& from = board_.state;
  State to = from;
  if (from.revision == 0 || from.ended()) {
    to = {.lineage = from.revision == 0 ? client_.loop().Random() | 1 : from.lineage,
          .run = open.run,
          .last_run_completed = from.phase == Phase::kCompleted,
          .max_restarts = options_.max_restarts,
          .retention_seconds = options_.retention.count(),
          .lease = from.lease};
  }
  to.generation = open.generation;
  if (open.generation > from.next_generation()) to.cause = {.kind = Cause::Kind::kStoreReset};
  if (to.retention_seconds == from.retention_seconds) return Write(Open(from, std::move(to)));

  if (!HasSpareLease()) return;
  to.lease = spare_lease_;
  Txn opening = Open(from, to);
  if (from.revision != 0) return Write(std::move(opening));

  // If a new job is complete already, one write spares every node an event.
  to.revision = board_.revision;
  ++to.events;
  const Decision next = DecideAt(to);
  if (const auto* seal = std::get_if<decision::Seal>(&next)) {
    absl::StatusOr<Txn> sealing = SealOf(to, *seal);
    if (sealing.ok()) return Write(OpenAndSeal(std::move(opening), *std::move(sealing)));
  }
  // While nodes pour in at over one a millisecond, it may soon be.
  const Duration rush = std::min(Duration(floor_.members.size() - 1), kLongestRush);
  if (client_.loop().Now() < floor_read_ + rush) return Do(decision::Wait{floor_read_ + rush});
  Write(std::move(opening));
}

bool Chair::HasSpareLease() {
  if (spare_lease_ != LeaseId::kNone) return true;
  request_ = client_.Grant({.ttl = options_.retention}, {},
                           [this](const absl::StatusOr<core::GrantedLease>& granted) {
                             request_.Cancel();
                             if (!granted.ok()) return Fail(granted.status());
                             spare_lease_ = granted->lease.id;
                             Schedule();
                           });
  return false;
}

// The keys of another retention stay only while a live node may ask for its roster among them.
void Chair::RevokeOldLease() {
  if (old_lease_ == LeaseId::kNone || floor_.revision == 0) return;
  for (const auto& [name, member] : floor_.members) {
    if (member.record.generation < old_lease_until_) return;
  }
  // The marks that keep superseded nodes out may be on it. It then runs out by itself.
  revocation_ = client_.List(
      {.range = KeyRange::Prefix(TakenKey(""))}, {},
      [this,
       lease = std::exchange(old_lease_, LeaseId::kNone)](const absl::StatusOr<ListResult>& marks) {
        const auto is_on_it = [lease](const KeyValue& mark) { return mark.lease == lease; };
        if (!marks.ok() || std::any_of(marks->kvs.begin(), marks->kvs.end(), is_on_it)) return;
        revocation_ = client_.Revoke(lease, {}, [](const absl::StatusOr<core::Nothing>&) {});
      });
}

Refusals Chair::LiveRefusals() const {
  Refusals refusals = board_.refusals;
  if (refusals.empty()) return refusals;
  std::set<Revision> live;
  for (const auto& [name, member] : floor_.members) live.insert(member.revision);
  std::erase_if(refusals, [&](const Refusal& refusal) {
    for (int i = 0; i < refusal.records.size(); ++i) {
      if (live.contains(refusal.records.at(i))) return false;
    }
    return true;
  });
  return refusals;
}

void Chair::Do(const decision::Refuse& refuse) {
  std::vector<Revision> records;
  for (const Member* member : refuse.members) records.push_back(member->revision);
  records.resize(std::min<std::size_t>(records.size(), kMaxPeers));
  Refusals refusals = LiveRefusals();
  refusals.push_back({refuse.error, RevisionList(records)});
  Write({.when = {Condition::ModifiedAt(kStateKey, board_.state.revision)},
         .then = {Op::Put(kRefusalsKey, Encode(refusals), board_.state.lease)}});
}

void Chair::Do(const decision::Seal& seal) {
  if (seal.new_retention && !HasSpareLease()) return;
  absl::StatusOr<Txn> txn = SealOf(board_.state, seal);
  if (!txn.ok()) return Do(decision::Refuse{txn.status(), seal.ranked});
  Write(*std::move(txn));
}

absl::StatusOr<Txn> Chair::SealOf(const State& from, const decision::Seal& seal) const {
  const auto too_large = [&](std::size_t bytes, const char* limit) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the roster of ", seal.ranked.size(), " nodes has ", bytes, " bytes", limit));
  };
  constexpr std::size_t kFramingBytes = 16;  // For each node, at most.
  std::size_t inflated = kFramingBytes;
  for (const Member* member : seal.ranked) {
    inflated += member->name.size() + member->record.value.size() + kFramingBytes;
  }
  if (inflated > kMaxInflatedBytes) return too_large(inflated, ", and the limit is 64 MiB");

  Roster roster{.read_at = floor_.revision, .restarts = seal.restarts};
  std::vector<Revision> seats;
  for (const Member* member : seal.ranked) {
    roster.peers.push_back({member->name, static_cast<int>(seats.size()), member->record.value});
    seats.push_back(member->revision);
  }
  State to = from;
  to.phase = Phase::kSealed;
  to.last_sealed = to.generation;
  to.settings = seal.ranked.front()->record.settings;
  to.restarts = seal.restarts;
  if (to.restarts == 0) to.max_restarts = options_.max_restarts;
  to.cause.detail.clear();  // The timeline has it, and this goes to every node.
  to.cause.lost = {};
  to.seats = RevisionList(seats);
  if (seal.new_retention) {
    to.retention_seconds = options_.retention.count();
    to.lease = spare_lease_;
  }

  std::string record = Encode(roster);
  const std::size_t bytes = record.size() + Encode(to).size() + kSealOverheadBytes;
  if (bytes > std::min(kMaxCompressedBytes, client_.connection().backend().max_request_bytes())) {
    return too_large(bytes, " when compressed, and the limit is 1.5 MiB or the store's, if lower");
  }
  std::set<std::int64_t> held;
  for (const auto& [name, member] : floor_.members) held.insert(member.record.generation);
  Txn txn = Seal(from, std::move(to), std::move(record), held);
  txn.then.push_back(Op::Delete(KeyRange::Key(kAttendanceKey)));
  if (LiveRefusals().empty()) txn.then.push_back(Op::Delete(KeyRange::Key(kRefusalsKey)));
  return txn;
}

void Chair::Do(const decision::Reopen& reopen) { Write(Reopen(board_.state, reopen.cause)); }

void Chair::Do(const decision::End& end) {
  // Retention counts from the end. The write goes ahead whatever the answer.
  request_ =
      client_.Refresh(board_.state.lease, {},
                      [this, txn = End(board_.state, end.phase, end.cause), seen = board_.revision](
                          const absl::StatusOr<core::GrantedLease>& /*fresh*/) mutable {
                        request_.Cancel();
                        if (board_.revision != seen) return Schedule();
                        Write(std::move(txn));
                      });
}

void Chair::Write(Txn txn) {
  acted_at_ = board_.revision;
  const LeaseId old_lease = board_.state.lease;
  const bool moves = spare_lease_ != LeaseId::kNone && txn.then.front().lease == spare_lease_;
  txn.when.push_back(Condition::ModifiedAt(kChairKey, board_.chair_revision));
  const bool founds = board_.chair_revision == 0;
  spare_sent_ = moves;
  if (founds) txn.then.push_back(TakeChair(options_.name, lease_));
  txn.otherwise = {Op::Read(KeyRange::Key(kStateKey), {.keys_only = true})};
  request_ = client_.Commit(
      std::move(txn), Delivery::kAtLeastOnce, {},
      [this, old_lease, moves, founds,
       generation = board_.state.next_generation()](const absl::StatusOr<TxnResult>& result) {
        request_.Cancel();
        spare_sent_ = false;
        // The guard held, so nothing is on the spare lease. The one that is gone is this node's.
        if (founds && IsLeaseLost(result.status())) return Fail(result.status());
        const LeaseId new_lease = std::exchange(spare_lease_, LeaseId::kNone);
        if (IsLeaseLost(result.status())) {
          // The job's lease ran out, before or after it was first used.
          request_ = client_.loop().After(kRetryPause, [this] {
            request_.Cancel();
            acted_at_ = 0;
            Schedule();
          });
          return;
        }
        if (!result.ok()) return Fail(result.status());
        const std::vector<KeyValue>& state = result->results[0].kvs;
        const bool applied = result->succeeded || (!state.empty() && state[0].lease == new_lease);
        if (moves && applied && old_lease != LeaseId::kNone) {
          old_lease_ = old_lease;
          old_lease_until_ = generation;
          RevokeOldLease();
        }
        Schedule();
      },
      "Update of");
}

void Chair::WriteAttendance() {
  const State& state = board_.state;
  report_.Cancel();
  if (state.phase != Phase::kOpen || state.revision == 0 || floor_.revision == 0 ||
      last_round_generation_ != state.last_sealed) {
    return;
  }
  attendance_stale_ = false;
  if (attendance_.generation != state.generation) attendance_ = {.generation = state.generation};
  attendance_.progress = TakeAttendance(options_, Applicants(state, board_.refusals, floor_),
                                        last_round_, attendance_.progress);
  Txn txn{.when = {Condition::ModifiedAt(kStateKey, state.revision),
                   Condition::ModifiedAt(kChairKey, board_.chair_revision)},
          .then = {Op::Put(kAttendanceKey, Encode(attendance_), state.lease)}};
  // The round can do without it, so a failure is no failure of the chair.
  report_ = client_.Commit(std::move(txn), Delivery::kAtLeastOnce, {},
                           [this](const absl::StatusOr<TxnResult>& /*result*/) {
                             report_.Cancel();
                             if (attendance_stale_) Schedule();
                           });
}

}  // namespace muster::rendezvous
