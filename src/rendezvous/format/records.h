// What a job keeps in the store. Enumerators are stored by number, so they are only appended.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/master.h"
#include "rendezvous/format/wire.h"
#include "store/view.h"

namespace muster::rendezvous {

using WallTime = std::chrono::system_clock::time_point;

// Tells one Master from another of the same name. Never 0.
using Incarnation = std::uint64_t;

// What the nodes of a round must agree on.
struct Settings {
  int min_peers = 0;
  int max_peers = 0;
  RankOrder order = RankOrder::kStable;

  friend bool operator==(const Settings&, const Settings&) = default;
};

// Why the last round, or the job, ended.
struct Cause {
  enum class Kind {
    kOpened,
    kPeerLost,
    kPeerLeft,
    kPeerReplaced,
    kPeerWaiting,
    kRestart,
    kWorkerFailed,
    kStoreReset,
    kEnded,
    kDrain,
  };

  Kind kind = Kind::kOpened;
  std::string peer{};
  std::string detail{};
  // Whoever asked for it, so that they know their own write; for kPeerReplaced, the older node.
  Incarnation token = 0;
  RevisionList lost{};  // For kPeerLost: the revisions of the records that are gone.
  int signal = 0;       // Of a notice or a drain.
  int rank = -1;        // The peer's, if it is lost, leaves or is drained. Only History keeps it.
};

// What a run remembers of its rounds. proto/muster_job.proto explains the fields.
struct History {
  WallTime changed_at{};
  WallTime started_at{};
  int nodes = 0;
  std::optional<RestartCause> cause{};
  std::int64_t settled = 0;
  bool charged = false;
  Duration healthy{};
  int quick_failures = 0;
  std::string suspect{};
  int suspect_restarts = 0;
  std::string moved_from{};
  int moved_rank = 0;
  int moved_code = 0;
  TimeAccount time{};
};

enum class Phase { kOpen, kSealed, kCompleted, kFailed };

// The default is a job that has no record yet. A sealed state is never rewritten, so its revision
// fences the round's writes.
struct State {
  bool ended() const { return phase == Phase::kCompleted || phase == Phase::kFailed; }
  // What a node that comes now would join.
  std::int64_t next_run() const { return ended() ? run + 1 : run; }
  std::int64_t next_generation() const {
    return phase == Phase::kOpen ? generation : generation + 1;
  }

  std::uint64_t lineage = 0;  // Random. Another one means that the record was lost and made anew.
  std::int64_t run = 1;
  std::int64_t generation = 1;
  Phase phase = Phase::kOpen;
  std::int64_t last_sealed = 0;  // The run's latest round, if any.
  bool last_run_completed = false;
  Settings settings{};  // Of `last_sealed`.
  int restarts = 0;
  int max_restarts = 0;
  std::int64_t retention_seconds = 0;
  std::int64_t events = 0;  // Written to the timeline so far.
  Cause cause{};
  RevisionList members{};           // While sealed: the revisions of the members' records, by rank.
  bool has_unfinished_key = false;  // kUnfinishedKey was put with this seal.
  History history{};

  // From the keys, not from the value.
  bool completed_by_delete = false;  // The store was full, so what it holds is still the seal.
  Revision revision = 0;
  LeaseId lease = LeaseId::kNone;  // The job's lease, which ends its retention.
};

// Whether a key written at `written` can mean this store's record at `record`. One that lists a
// later revision was copied from another store.
inline bool CanName(Revision written, Revision record) { return record < written; }

struct RunId {
  std::uint64_t lineage = 0;
  std::int64_t run = 0;  // 0: none.
};

// What a node knows of its job after the store has lost the job's record.
struct LostJob {
  // Why the job may have ended without this node's hearing of it.
  enum class Doubt {
    kNone,
    kCutOff,  // It was out of touch with the store, or the job had no more need of it.
    kFrozen,  // It did not run for as long as its lease.
  };

  Doubt doubt = Doubt::kNone;
  // The round that it was a member of, if any.
  std::int64_t generation = 0;
  int size = 0;
  int spares = 0;  // Beside that round. Only its coordinator knows.
  int restarts = 0;
};

// A node's request for a place in one generation.
struct MemberRecord {
  Incarnation incarnation = 0;
  Incarnation replaces = 0;
  std::int64_t run = 0;
  std::int64_t generation = 0;
  std::int64_t member_of = 0;  // The last round that it was in, with the lease it still holds.
  Settings settings{};
  std::optional<int> rank{};
  bool hosts_store = false;
  std::string address{};  // 16 bytes that sort by IP address, or none.
  std::string value{};
  bool has_working_key = false;  // It was put with this record.
  LostJob lost{};
  bool saw_a_seal = false;  // It took part in this run before, as a member or a spare.
  std::string topology{};
  std::string unfit{};
  std::optional<WorkerFailure> failure{};  // What it saw in its last round.
};

struct Roster {
  Revision read_at = 0;  // A record that is listed here by name was the one at this revision.
  int restarts = 0;
  std::vector<Peer> peers{};            // By rank.
  std::vector<std::string> topology{};  // By rank, or none.
};

// The error for the nodes whose records have these revisions.
struct Refusal {
  absl::Status error{};
  RevisionList records{};
};
using Refusals = std::vector<Refusal>;

struct JoinProgress {
  std::int64_t generation = 0;
  Progress progress{};
  bool by_stand_in = false;  // A waiting node counted, because the coordinator did not.
};

struct LogEntry {
  std::int64_t sequence = 0;
  JobEvent event{};
};

struct Note {
  std::string message{};
};

// The outcome of an all-gather.
struct Gathered {
  std::string error{};
  std::vector<std::string> values{};
};

// Of one node's workers.
struct Stacks {
  std::vector<StackGroup> groups{};
};

struct Pauses {
  Duration total{};
  std::vector<TimeSpan> latest{};
};

std::string Encode(const State& state);
std::string Encode(const MemberRecord& record);
std::string Encode(const Roster& roster);
std::string Encode(const Refusals& refusals);
std::string Encode(const JoinProgress& record);
std::string Encode(const LogEntry& entry);
std::string Encode(const Note& note);
std::string Encode(const WorkerFailure& failure);
std::string Encode(const Gathered& gathered);
std::string Encode(const PastRound& round);
std::string Encode(const WorkerActivity& activity);
std::string Encode(const Stacks& stacks);
std::string Encode(const Pauses& pauses);

// For any of the types above. `kv` was read through `keys`; an error names its whole key.
template <class Record>
absl::StatusOr<Record> Decode(const core::View& keys, const KeyValue& kv);

// The first key that `read` found, or a default Record if there was none.
template <class Record>
absl::StatusOr<Record> DecodeOrDefault(const core::View& keys, const OpResult& read) {
  return read.kvs.empty() ? Record() : Decode<Record>(keys, read.kvs[0]);
}

// The error for a record that cannot be right, such as one that does not fit the others.
absl::Status Damaged(const core::View& keys, std::string_view key, const char* fault);

}  // namespace muster::rendezvous
