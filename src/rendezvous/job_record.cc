#include "rendezvous/job_record.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "rendezvous/decision.h"
#include "rendezvous/ending.h"
#include "rendezvous/floor.h"
#include "rendezvous/layout.h"
#include "rendezvous/names.h"
#include "rendezvous/steps.h"
#include "rendezvous/transitions.h"
#include "store/keys.h"

namespace muster::rendezvous {
namespace {

constexpr Duration kWatchDelay{100};

absl::Status NoSuchJob(const std::string& job) {
  return absl::NotFoundError("the store has no job " + core::Quote(job));
}

// All of it is from one revision.
struct Record {
  State state;
  Floor floor;
  Roster roster;
  std::vector<LogEntry> log;
  std::optional<Note> note;
  std::optional<WorkerFailure> first_failure;
  std::optional<WorkerFailure> last_failure;
  std::vector<KeyValue> round_keys;
};

template <class T, class Place>
absl::Status DecodeInto(const core::Client& client, const KeyValue& kv, Place& place) {
  absl::StatusOr<T> decoded = Decode<T>(client, kv);
  if (!decoded.ok()) return decoded.status();
  place = *std::move(decoded);
  return absl::OkStatus();
}

absl::Status CheckRoster(const core::Client& client, const Record& record) {
  const State& state = record.state;
  if (state.phase != Phase::kSealed || std::ssize(record.roster.peers) == state.seats.size()) {
    return absl::OkStatus();
  }
  return Damaged(client, RosterKey(state.last_sealed),
                 record.roster.peers.empty() ? "it is missing" : "it is another round's");
}

absl::Status Add(const core::Client& client, const KeyValue& kv, Record& record) {
  const std::int64_t run = record.state.run;
  if (kv.key == kStateKey || kv.key == RunEndKey(run)) {
    return DecodeInto<State>(client, kv, record.state);
  }
  if (kv.key.starts_with(kRoundPrefix)) record.round_keys.push_back(kv);
  if (kv.key == kNoteKey) return DecodeInto<Note>(client, kv, record.note);
  if (kv.key == FirstFailureKey(run)) {
    return DecodeInto<WorkerFailure>(client, kv, record.first_failure);
  }
  if (kv.key == LastFailureKey(run)) {
    return DecodeInto<WorkerFailure>(client, kv, record.last_failure);
  }
  if (kv.key.starts_with(kLogPrefix)) {
    return DecodeInto<LogEntry>(client, kv, record.log.emplace_back());
  }
  if (kv.key == RosterKey(record.state.last_sealed)) {
    return DecodeInto<Roster>(client, kv, record.roster);
  }
  if (record.state.phase == Phase::kSealed && kv.key.starts_with(kFinishedPrefix) &&
      !IsFinishedMark(kv, record.state.seats.size())) {
    return Damaged(client, kv.key, "it is the mark of no member");
  }
  record.floor.Put(client, kv, std::nullopt);
  return record.floor.damaged.empty() ? absl::OkStatus() : record.floor.damaged.begin()->second;
}

// The state names the roster, so the first try is at `state` = none, and a miss tells the state.
void ReadRecord(core::Pending& step, const core::Client& client, const Budget& budget,
                const State& state, Done<Record> done) {
  Txn txn{.when = {Condition::ModifiedAt(kStateKey, state.revision)},
          .then = {Op::Read(KeyRange::Key(kStateKey)),
                   Op::Read(KeyRange::Key(RosterKey(state.last_sealed))),
                   Op::Read(KeyRange::Prefix(kFloorPrefix)), Op::Read(KeyRange::Prefix(kLogPrefix)),
                   Op::Read(KeyRange::Key(FirstFailureKey(state.run))),
                   Op::Read(KeyRange::Key(LastFailureKey(state.run))),
                   Op::Read(KeyRange::Key(kNoteKey)), Op::Read(KeyRange::Prefix(kRoundPrefix))},
          .otherwise = {Op::Read(KeyRange::Key(kStateKey))}};
  step = client.Commit(
      std::move(txn), Delivery::kAtLeastOnce, budget.Rest(),
      [&step, client, budget,
       done = std::move(done)](const absl::StatusOr<TxnResult>& result) mutable {
        if (!result.ok()) return std::move(done)(result.status());
        Record record;
        for (const OpResult& read : result->results) {
          for (const KeyValue& kv : read.kvs) {
            if (absl::Status fault = Add(client, kv, record); !fault.ok()) {
              return std::move(done)(std::move(fault));
            }
          }
        }
        if (!result->succeeded) {
          return ReadRecord(step, client, budget, record.state, std::move(done));
        }
        if (absl::Status fault = CheckRoster(client, record); !fault.ok()) {
          return std::move(done)(std::move(fault));
        }
        std::move(done)(std::move(record));
      },
      "Read");
}

core::Pending ReadRecord(const core::Client& client, const CallOptions& call, Done<Record> done) {
  return InSteps([&](core::Pending& step) {
    ReadRecord(step, client, Budget(client, call), State(), std::move(done));
  });
}

// The node that was sealed into the last round under this name, if it still has its lease.
const Member* FindSeated(const Record& record, int rank) {
  const Member* member = record.floor.Find(record.roster.peers[rank].name);
  if (member == nullptr) return nullptr;
  const bool same = member->revision <= record.roster.read_at ||
                    member->record.member_of == record.state.last_sealed;
  return same ? member : nullptr;
}

JobState StateOf(const State& state, bool anyone_alive, std::int64_t finished,
                 const std::vector<KeyValue>& round_keys) {
  if (state.phase == Phase::kOpen) return JobState::kPending;
  if (state.phase == Phase::kFailed) return JobState::kFailed;
  // The last to finish may have died before it could write the end.
  if (state.phase == Phase::kCompleted || finished >= state.seats.size() ||
      WasCompletedByDeleting(state, round_keys)) {
    return JobState::kCompleted;
  }
  return anyone_alive ? JobState::kRunning : JobState::kPending;
}

JobStatus StatusOf(std::string job, Record record) {
  const State& state = record.state;
  JobStatus status{.job = std::move(job),
                   .generation = state.last_sealed != 0 ? state.last_sealed : state.generation - 1,
                   .restarts = state.restarts,
                   .max_restarts = state.max_restarts,
                   .min_peers = state.settings.min_peers,
                   .max_peers = state.settings.max_peers,
                   .first_failure = std::move(record.first_failure),
                   .last_failure = std::move(record.last_failure)};
  // The failures that spent the restarts may have gone with a store that was wiped.
  if (!status.first_failure && state.restarts > 0) status.first_failure = status.last_failure;
  bool anyone_alive = false;
  for (int rank = 0; rank < std::ssize(record.roster.peers); ++rank) {
    const bool alive = FindSeated(record, rank) != nullptr;
    anyone_alive |= alive;
    status.peers.push_back(
        {record.roster.peers[rank].name, rank, alive, record.floor.finished.contains(rank)});
  }
  for (const Member* applicant : Applicants(state, {}, record.floor)) {
    status.waiting.push_back(applicant->name);
    if (state.phase != Phase::kOpen) continue;
    status.min_peers = applicant->record.settings.min_peers;
    status.max_peers = applicant->record.settings.max_peers;
  }
  SortNaturally(status.waiting);
  std::sort(record.log.begin(), record.log.end(),
            [](const LogEntry& a, const LogEntry& b) { return a.sequence < b.sequence; });
  for (LogEntry& entry : record.log) status.events.push_back(std::move(entry.event));

  status.state = StateOf(state, anyone_alive, std::ssize(record.floor.finished), record.round_keys);
  if (state.ended()) {
    status.message = state.cause.detail;
  } else if (state.phase == Phase::kOpen) {
    if (state.last_sealed != 0) status.message = Describe(state);
  } else if (status.state == JobState::kRunning) {
    status.message = record.note.value_or(Note()).message;
  } else if (status.state == JobState::kPending) {
    status.message = "all of its nodes are gone";  // So none was left to write that.
  }
  return status;
}

// `kept` is what the store has under the prefix of `run`, and `now` the state of a later run.
absl::StatusOr<JobStatus> StatusOfPastRun(const core::Client& client, std::string job,
                                          std::int64_t run, const State& now,
                                          const std::vector<KeyValue>& kept) {
  Record record;
  record.state.run = run;
  // The next run knows this much, even if the keys have gone with an old retention.
  if (now.run == run + 1) {
    record.state.phase = now.last_run_completed ? Phase::kCompleted : Phase::kFailed;
  }
  for (const KeyValue& kv : kept) {
    if (absl::Status fault = Add(client, kv, record); !fault.ok()) return fault;
  }
  if (record.state.ended()) return StatusOf(std::move(job), std::move(record));
  return absl::NotFoundError(absl::StrCat("job ", core::Quote(job), " is in run ", now.run,
                                          ", and no longer knows how run ", run, " ended"));
}

class StatusWatch {
 public:
  using Handler = absl::AnyInvocable<void(absl::StatusOr<JobStatus>)>;

  StatusWatch(const core::Client& client, std::string job, Handler handler)
      : client_(client.Persistent()), job_(std::move(job)), handler_(std::move(handler)) {
    const std::array ranges = {KeyRange::Key(kStateKey), KeyRange::Prefix(kFloorPrefix),
                               KeyRange::Key(kNoteKey), KeyRange::Key(kRoundUnfinishedKey)};
    for (const KeyRange& range : ranges) {
      watches_.push_back(
          client_.Watch(range, std::nullopt, [this](const absl::StatusOr<WatchUpdate>& update) {
            if (!update.ok()) return Stop(update.status());
            stale_ = true;
            Schedule();
          }));
    }
  }

 private:
  void Schedule() {
    if (!stale_ || read_) return;
    read_ = client_.loop().After(kWatchDelay, [this] {
      stale_ = false;
      read_ = ReadStatus(client_, job_, {}, [this](absl::StatusOr<JobStatus> status) {
        if (!status.ok() && !absl::IsNotFound(status.status())) return Stop(status.status());
        read_.Cancel();
        Schedule();
        handler_(std::move(status));
      });
    });
  }

  void Stop(const absl::Status& why) {
    watches_.clear();
    read_.Cancel();
    handler_(why);
  }

  core::Client client_;
  std::string job_;
  Handler handler_;
  bool stale_ = false;
  std::vector<core::Pending> watches_;
  core::Pending read_;
};

class Operator {
 public:
  Operator(const core::Client& client, std::string job, Intervention intervention,
           std::string reason, const CallOptions& call, Done<core::Nothing> done)
      : client_(client),
        budget_(client, call),
        job_(std::move(job)),
        intervention_(intervention),
        reason_(std::move(reason)),
        done_(std::move(done)) {
    Look();
  }

 private:
  static constexpr Duration kLookGap{100};
  static constexpr int kMostLooks = 20;

  // It decodes the state alone, so that no other record can keep an operator from acting.
  void Look() {
    step_ = ReadKeys(
        client_,
        {Op::Read(KeyRange::Key(kStateKey)), CountKeys(kMembersPrefix),
         Op::Read(KeyRange::Prefix(kFinishedPrefix)), Op::Read(KeyRange::Prefix(kRoundPrefix))},
        budget_.Rest(), [this](const absl::StatusOr<TxnResult>& found) {
          if (!found.ok()) return Finish(found.status());
          const std::vector<OpResult>& reads = found->results;
          if (reads[0].kvs.empty()) {
            // Nodes have come, so one of them is about to open it.
            if (reads[1].count == 0 || ++looks_ > kMostLooks) return Finish(NoSuchJob(job_));
            step_ = client_.loop().After(kLookGap, [this] { Look(); });
            return;
          }
          const absl::StatusOr<State> state = Decode<State>(client_, reads[0].kvs[0]);
          if (!state.ok()) return Finish(state.status());
          const auto finished = std::count_if(
              reads[2].kvs.begin(), reads[2].kvs.end(),
              [&](const KeyValue& kv) { return IsFinishedMark(kv, state->seats.size()); });
          const JobState shown = StateOf(*state, reads[1].count > 0, finished, reads[3].kvs);
          intervention_ == Intervention::kStop ? Stop(*state, shown) : Restart(*state, shown);
        });
  }

  void Restart(const State& state, JobState shown) {
    if (shown == JobState::kRunning) {
      return Write(Reopen(state, {.kind = Cause::Kind::kRestart, .detail = reason_}));
    }
    Finish(absl::FailedPreconditionError(absl::StrCat("job ", core::Quote(job_), " is ",
                                                      core::ToAbsl(ToString(shown)),
                                                      ", so it has no round to restart")));
  }

  void Stop(const State& state, JobState shown) {
    // A run that began after this call did is not the one that was meant.
    if (run_ == 0) run_ = state.run;
    if (state.ended() || state.run != run_) return Finish(absl::OkStatus());
    const std::string why = "stopped by an operator" + (reason_.empty() ? "" : ": " + reason_);
    Txn txn = shown == JobState::kCompleted
                  ? End(state, Phase::kCompleted, {.kind = Cause::Kind::kEnded})
                  : End(state, Phase::kFailed, {.kind = Cause::Kind::kEnded, .detail = why});
    // Retention counts from the end.
    step_ = client_.Refresh(
        state.lease, budget_.Rest(),
        [this, txn = std::move(txn)](const absl::StatusOr<core::GrantedLease>& fresh) mutable {
          if (IsUnreachable(fresh.status())) return Finish(fresh.status());
          Write(std::move(txn));
        });
  }

  void Write(Txn txn) {
    step_ = client_.Commit(
        std::move(txn), Delivery::kAtLeastOnce, budget_.Rest(),
        [this](const absl::StatusOr<TxnResult>& result) {
          // Whatever changed a sealed state has ended its round, as a restart was meant to.
          const bool again =
              result.ok() && !result->succeeded && intervention_ == Intervention::kStop;
          if (again) return Look();
          Finish(result.status());
        },
        "Update of");
  }

  void Finish(const absl::Status& status) {
    Done<core::Nothing> done = std::move(done_);
    if (!status.ok()) return std::move(done)(status);
    std::move(done)(core::Nothing{});
  }

  core::Client client_;
  Budget budget_;
  int looks_ = 0;
  std::string job_;
  Intervention intervention_;
  std::string reason_;
  Done<core::Nothing> done_;
  std::int64_t run_ = 0;
  core::Pending step_;
};

}  // namespace

core::Pending ReadStatus(const core::Client& client, std::string job, const CallOptions& call,
                         Done<JobStatus> done) {
  return ReadStatusOfRun(client, std::move(job), {}, call, std::move(done));
}

core::Pending ReadStatusOfRun(const core::Client& client, std::string job, RunId run,
                              const CallOptions& call, Done<JobStatus> done) {
  const Budget budget(client, call);
  return InSteps([&](core::Pending& step) {
    ReadRecord(step, client, budget, State(),
               [&step, client, budget, run, job = std::move(job),
                done = std::move(done)](absl::StatusOr<Record> record) mutable {
                 if (!record.ok()) return std::move(done)(record.status());
                 const State& state = record->state;
                 if (state.revision == 0 && record->floor.members.empty()) {
                   return std::move(done)(NoSuchJob(job));
                 }
                 if (run.run == 0 || state.lineage != run.lineage || state.run <= run.run) {
                   return std::move(done)(StatusOf(std::move(job), *std::move(record)));
                 }
                 step = ReadKeys(
                     client, {Op::Read(KeyRange::Prefix(RunPrefix(run.run)))}, budget.Rest(),
                     [client, run, now = state, job = std::move(job),
                      done = std::move(done)](const absl::StatusOr<TxnResult>& found) mutable {
                       if (!found.ok()) return std::move(done)(found.status());
                       std::move(done)(StatusOfPastRun(client, std::move(job), run.run, now,
                                                       found->results[0].kvs));
                     });
               });
  });
}

core::Pending ReadAlivePeers(const core::Client& client, const CallOptions& call,
                             Done<std::vector<Peer>> done) {
  return ReadRecord(client, call, [done = std::move(done)](absl::StatusOr<Record> record) mutable {
    if (!record.ok()) return std::move(done)(record.status());
    std::vector<Peer> peers;
    for (int rank = 0; rank < std::ssize(record->roster.peers); ++rank) {
      if (FindSeated(*record, rank) == nullptr) continue;
      peers.push_back(record->roster.peers[rank]);
      record->floor.members.erase(peers.back().name);
    }
    const auto seated = std::ssize(peers);
    for (const auto& [name, member] : record->floor.members) {
      peers.push_back({name, -1, member.record.value});
    }
    std::sort(peers.begin() + seated, peers.end(),
              [](const Peer& a, const Peer& b) { return NaturalLess(a.name, b.name); });
    std::move(done)(std::move(peers));
  });
}

core::Pending WatchStatus(const core::Client& client, std::string job,
                          absl::AnyInvocable<void(absl::StatusOr<JobStatus>)> handler) {
  return Owning(std::make_unique<StatusWatch>(client, std::move(job), std::move(handler)));
}

core::Pending Intervene(const core::Client& client, std::string job, Intervention intervention,
                        std::string reason, const CallOptions& call, Done<core::Nothing> done) {
  return Owning(std::make_unique<Operator>(client, std::move(job), intervention, std::move(reason),
                                           call, std::move(done)));
}

}  // namespace muster::rendezvous
