#include "rendezvous/job_status.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "muster/errors.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/names.h"
#include "rendezvous/protocol/job_view.h"
#include "rendezvous/protocol/time_account.h"
#include "rendezvous/requests.h"
#include "rendezvous/steps.h"

namespace muster::rendezvous {
namespace {

constexpr Duration kWatchDelay{100};

// All of it is from one revision.
struct Record {
  State state{};
  MemberTable table{};
  Roster roster{};
  std::vector<LogEntry> log{};
  std::optional<Note> note{};
  std::optional<WorkerFailure> first_failure{};
  std::optional<WorkerFailure> last_failure{};
  JobView view{};
  Pauses pauses{};
};

absl::Status Add(const core::View& keys, const KeyValue& kv, Record& record) {
  const auto into = [&]<class T>(std::type_identity<T> /*type*/, auto& place) {
    absl::StatusOr<T> decoded = Decode<T>(keys, kv);
    if (!decoded.ok()) return decoded.status();
    place = *std::move(decoded);
    return absl::OkStatus();
  };
  const State& state = record.state;
  constexpr std::type_identity<WorkerFailure> kFailure;
  if (kv.key == RunEndKey(state.run)) return into(std::type_identity<State>(), record.state);
  if (kv.key.starts_with(kAsidePrefix) || kv.key.starts_with(kActivityPrefix)) {
    return record.view.Apply(keys, kv, false);
  }
  if (kv.key == kPausesKey) return into(std::type_identity<Pauses>(), record.pauses);
  if (kv.key == kNoteKey) return into(std::type_identity<Note>(), record.note);
  if (kv.key == FirstFailureKey(state.run)) return into(kFailure, record.first_failure);
  if (kv.key == LastFailureKey(state.run)) return into(kFailure, record.last_failure);
  if (kv.key == RosterKey(state.last_sealed))
    return into(std::type_identity<Roster>(), record.roster);
  if (kv.key.starts_with(kLogPrefix))
    return into(std::type_identity<LogEntry>(), record.log.emplace_back());
  if (state.phase == Phase::kSealed && kv.key.starts_with(kFinishedPrefix) &&
      (RankIn(kv.key, kFinishedPrefix).value_or(state.members.size()) >= state.members.size() ||
       !kv.value.empty())) {
    return Damaged(keys, kv.key, "it is the mark of no member");
  }
  record.table.Put(keys, kv, std::nullopt);
  return record.table.damaged.empty() ? absl::OkStatus() : record.table.damaged.begin()->second;
}

absl::StatusOr<Record> RecordIn(const core::View& keys, const State& state,
                                const TxnResult& found) {
  Record record{state};
  for (const OpResult& read : found.results) {
    for (const KeyValue& kv : read.kvs) {
      if (absl::Status fault = Add(keys, kv, record); !fault.ok()) return fault;
    }
  }
  if (state.phase != Phase::kSealed || std::ssize(record.roster.peers) == state.members.size()) {
    return record;
  }
  return Damaged(keys, RosterKey(state.last_sealed),
                 record.roster.peers.empty() ? "it is missing" : "it is another round's");
}

// The state names the roster, so the first try is at `expected` = none, and a miss tells the state.
void ReadRecord(core::Pending& step, const core::Client& client, const Budget& budget,
                const State& expected, Done<Record> done) {
  Txn txn{.when = {Condition::ModifiedAt(kStateKey, expected.revision)},
          .then = {ReadState(), ReadKey(RosterKey(expected.last_sealed)),
                   ReadPrefix(kMemberTablePrefix), ReadPrefix(kLogPrefix),
                   ReadKey(FirstFailureKey(expected.run)), ReadKey(LastFailureKey(expected.run)),
                   ReadKey(kNoteKey), ReadKey(kPausesKey)},
          .otherwise = {ReadState()}};
  step = Send(
      client, std::move(txn), budget.Rest(),
      [&step, client, budget, done = std::move(done)](absl::StatusOr<TxnResult> found) mutable {
        const absl::StatusOr<State> state =
            found.ok() ? StateIn(client.view(), found->results[0]) : found.status();
        if (!state.ok()) return std::move(done)(state.status());
        if (!found->succeeded) return ReadRecord(step, client, budget, *state, std::move(done));
        step = OffLoop<Record>(
            client.loop(),
            [keys = client.view(), state = *state, found = *std::move(found)] {
              return RecordIn(keys, state, found);
            },
            std::move(done));
      });
}

// Whether the node that was sealed into the last round at this rank still has its lease.
bool IsStillThere(const Record& record, int rank) {
  const Member* member = record.table.Find(record.roster.peers[rank].name);
  return member != nullptr &&
         (member->revision <= record.roster.read_at || IsIncumbent(record.state, *member));
}

void AddHealth(Record& record, WallTime now, JobStatus& status) {
  const State& state = record.view.state = record.state;
  status.cause = state.history.cause;
  status.activity = record.view.ActivityOfRound();
  for (const auto& [name, member] : record.table.members) {
    if (!member.record.unfit.empty()) record.view.aside[name] = false;
  }
  for (const auto& [name, drained] : record.view.aside) {
    (drained ? status.drained : status.quarantined).push_back(name);
  }
  std::erase_if(status.waiting, [&](const auto& name) { return record.view.aside.contains(name); });
  SortNaturally(status.drained);
  SortNaturally(status.quarantined);

  const bool goes_on = status.state == JobState::kRunning || status.state == JobState::kPending;
  status.time = (goes_on ? Accrue(state, now) : state.history).time;
  status.time.paused = std::min(record.pauses.total, status.time.running);
  status.time.running -= status.time.paused;
  status.pauses = record.pauses.latest;
  if (state.history.started_at != WallTime()) status.round_started = state.history.started_at;
}

JobStatus StatusOf(std::string job, Record record, WallTime now) {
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
    const bool alive = IsStillThere(record, rank);
    anyone_alive |= alive;
    status.peers.push_back(
        {record.roster.peers[rank].name, rank, alive, record.table.finished.contains(rank)});
  }
  for (const Member* applicant : record.table.Applicants(state, {})) {
    status.waiting.push_back(applicant->name);
    if (state.phase != Phase::kOpen) continue;
    status.min_peers = applicant->record.settings.min_peers;
    status.max_peers = applicant->record.settings.max_peers;
  }
  SortNaturally(status.waiting);
  std::sort(record.log.begin(), record.log.end(),
            [](const LogEntry& a, const LogEntry& b) { return a.sequence < b.sequence; });
  for (LogEntry& entry : record.log) status.events.push_back(std::move(entry.event));

  status.state = StateOf(state, anyone_alive, !record.table.members.empty(),
                         std::ssize(record.table.finished));
  if (state.ended()) {
    status.message = state.cause.detail;
  } else if (state.phase == Phase::kOpen) {
    if (state.last_sealed != 0) status.message = Describe(state);
  } else if (status.state == JobState::kRunning) {
    status.message = record.note.value_or(Note()).message;
  } else if (status.state != JobState::kCompleted) {
    status.message = "all of its nodes are gone";  // So none was left to write that.
  }
  AddHealth(record, now, status);
  return status;
}

// `kept` is what the store has under the prefix of `run`, and `now` the state of a later run.
absl::StatusOr<JobStatus> StatusOfPastRun(const core::View& keys, std::string job, std::int64_t run,
                                          const State& now, const std::vector<KeyValue>& kept) {
  Record record;
  record.state.run = run;
  // The next run knows this much, even if the keys have gone with an old retention.
  if (now.run == run + 1) {
    record.state.phase = now.last_run_completed ? Phase::kCompleted : Phase::kFailed;
  }
  for (const KeyValue& kv : kept) {
    if (absl::Status fault = Add(keys, kv, record); !fault.ok()) return fault;
  }
  if (record.state.ended()) return StatusOf(std::move(job), std::move(record), {});
  return absl::NotFoundError(absl::StrCat("job ", core::Quote(job), " is in run ", now.run,
                                          ", and no longer knows how run ", run, " ended"));
}

class StatusWatch {
 public:
  using Handler = absl::AnyInvocable<void(absl::StatusOr<JobStatus>)>;

  StatusWatch(const core::Client& client, std::string job, Handler handler)
      : client_(client.Persistent()), job_(std::move(job)), handler_(std::move(handler)) {
    for (const std::string_view prefix : {kViewPrefix, kMemberTablePrefix, kNoteKey, kPausesKey}) {
      watches_.push_back(client_.Watch(KeyRange::Prefix(prefix), std::nullopt,
                                       [this](const absl::StatusOr<WatchUpdate>& update) {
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
      read_ = ReadStatus(client_, job_, {}, {}, [this](absl::StatusOr<JobStatus> status) {
        read_.Cancel();
        stale_ |= IsStoreReset(status.status());
        Schedule();
        if (IsStoreReset(status.status())) return;  // The next read is of the new store.
        if (!status.ok() && !absl::IsNotFound(status.status())) return Stop(status.status());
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

}  // namespace

absl::Status NoSuchJob(std::string_view job) {
  return absl::NotFoundError("the store has no job " + core::Quote(job));
}

JobState StateOf(const State& state, bool member_alive, bool node_alive, std::int64_t finished) {
  if (state.phase == Phase::kFailed) return JobState::kFailed;
  const bool sealed = state.phase == Phase::kSealed;
  // The last to finish may have died before it could write the end.
  if (state.ended() || (sealed && finished >= state.members.size())) return JobState::kCompleted;
  if (sealed && member_alive) return JobState::kRunning;
  return node_alive ? JobState::kPending : JobState::kAbandoned;
}

core::Pending ReadStatus(const core::Client& client, std::string job, RunId run,
                         const CallOptions& call, Done<JobStatus> done) {
  const Budget budget(client, call);
  return InSteps([&](core::Pending& step) {
    ReadRecord(step, client, budget, State(),
               [&step, client, budget, run, job = std::move(job),
                done = std::move(done)](absl::StatusOr<Record> record) mutable {
                 if (!record.ok()) return std::move(done)(record.status());
                 const State& state = record->state;
                 // A record that was made anew says nothing of a run in the lost one.
                 const bool lost = run.lineage != 0 && state.lineage != run.lineage;
                 if (lost || (state.revision == 0 && record->table.members.empty())) {
                   return std::move(done)(NoSuchJob(job));
                 }
                 if (run.run == 0 || run.lineage == 0 || state.run <= run.run) {
                   return std::move(done)(
                       StatusOf(std::move(job), *std::move(record), client.loop().WallNow()));
                 }
                 step = Send(client, Txn{.then = {ReadPrefix(RunPrefix(run.run))}}, budget.Rest(),
                             Mapping<TxnResult>(std::move(done), [=](const TxnResult& found) {
                               return StatusOfPastRun(client.view(), job, run.run, state,
                                                      found.results[0].kvs);
                             }));
               });
  });
}

core::Pending ReadAlivePeers(const core::Client& client, const CallOptions& call,
                             Done<std::vector<Peer>> done) {
  const auto alive = [](Record record) {
    std::vector<Peer> peers;
    for (int rank = 0; rank < std::ssize(record.roster.peers); ++rank) {
      if (!IsStillThere(record, rank)) continue;
      peers.push_back(record.roster.peers[rank]);
      record.table.members.erase(peers.back().name);
    }
    const auto ranked = std::ssize(peers);
    for (const auto& [name, member] : record.table.members) {
      peers.push_back({name, -1, member.record.value});
    }
    std::sort(peers.begin() + ranked, peers.end(),
              [](const Peer& a, const Peer& b) { return NaturalLess(a.name, b.name); });
    return peers;
  };
  return InSteps([&](core::Pending& step) {
    ReadRecord(step, client, Budget(client, call), State(),
               Mapping<Record>(std::move(done), alive));
  });
}

core::Pending WatchStatus(const core::Client& client, std::string job,
                          absl::AnyInvocable<void(absl::StatusOr<JobStatus>)> handler) {
  return Owning(std::make_unique<StatusWatch>(client, std::move(job), std::move(handler)));
}

}  // namespace muster::rendezvous
