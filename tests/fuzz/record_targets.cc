// What is found in a store.
#include <zstd.h>

#include <array>
#include <set>

#include "launch/roster.h"
#include "muster/election.h"
#include "muster/job.h"
#include "muster/lock.h"
#include "muster/memory_store.h"
#include "muster/parameter_servers.h"
#include "muster/registry.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/records.h"
#include "store/access.h"
#include "target.h"

namespace muster::fuzz {
namespace {

using namespace rendezvous;
using namespace std::string_literals;

constexpr std::size_t kHeaderBytes = 4;
constexpr std::size_t kChecksumBytes = 4;

// A fuzzer cannot guess a checksum or a compressed stream, so an input is a record's kind and its
// plain fields. In lower case the kind leaves the version and compression to the input, and '='
// leaves it everything.
std::string ToRecord(std::string_view input) {
  const auto kind = static_cast<char>(TakeByte(input));
  if (kind == '=') return std::string(input);
  if (kind == 'R' || kind == 'G') {
    std::string packed(ZSTD_compressBound(input.size()), '\0');
    packed.resize(ZSTD_compress(packed.data(), packed.size(), input.data(), input.size(), 1));
    return rendezvous::Writer().Number(input.size()).Text(packed).Frame(kind, kCompressedVersion);
  }
  const auto version = static_cast<char>(TakeByte(input));
  const std::string record = "mu"s + version + static_cast<char>(kind & ~0x20) + std::string(input);
  return record + Checksum(record);
}

template <class Record>
std::string ToInput(const Record& record) {
  const std::string bytes = Encode(record);
  return std::string{static_cast<char>(bytes[kHeaderBytes - 1] | 0x20), bytes[kHeaderBytes - 2]} +
         bytes.substr(kHeaderBytes, bytes.size() - kHeaderBytes - kChecksumBytes);
}

const Store& TheStore() {
  static const Store& store = *new Store(MakeMemoryStore({.history_bytes = 1 << 16}));
  return store;
}

bool RefusedByKey(const absl::Status& error, std::string_view key) {
  MUSTER_PROPERTY(Mentions(error, key));
  return Refused(error, Mentions(error, ": upgrade this node")
                            ? absl::StatusCode::kFailedPrecondition
                            : absl::StatusCode::kDataLoss);
}

void CheckBounds(const auto& /*record*/) {}

void CheckBounds(const State& state) {
  MUSTER_PROPERTY(state.settings.min_peers <= state.settings.max_peers);
  MUSTER_PROPERTY(state.next_generation() > 0 && state.next_run() > 0);
  MUSTER_PROPERTY(state.members.size() <= 32'768);
  for (int rank = 0; rank < state.members.size(); ++rank)
    MUSTER_PROPERTY(state.members.at(rank) >= 0);
}

void CheckBounds(const MemberRecord& record) {
  MUSTER_PROPERTY(record.rank.value_or(0) < record.settings.max_peers);
}

void CheckBounds(const Roster& roster) {
  std::set<std::string> names;
  for (const Peer& peer : roster.peers) {
    MUSTER_PROPERTY(peer.rank == std::ssize(names) && names.insert(peer.name).second);
  }
}

// The coordinator goes through all of them.
void CheckBounds(const Refusals& refusals) {
  std::size_t revisions = 0;
  for (const auto& refusal : refusals) revisions += refusal.records.size();
  MUSTER_PROPERTY(revisions <= 8 * Encode(refusals).size());
}

template <class Record>
bool ReadsAs(const std::string& bytes) {
  const auto record = Decode<Record>({}, {.key = "the/key", .value = bytes});
  if (!record.ok()) return RefusedByKey(record.status(), "\"the/key\"");
  CheckBounds(*record);
  const std::string written = Encode(*record);
  const auto again = Decode<Record>({}, {.value = written});
  MUSTER_PROPERTY(again.ok() && Encode(*again) == written);
  return true;
}

bool Records(std::string_view input) {
  const std::string bytes = ToRecord(input);
  const std::array read = {
      ReadsAs<State>(bytes),    ReadsAs<MemberRecord>(bytes),  ReadsAs<Roster>(bytes),
      ReadsAs<Refusals>(bytes), ReadsAs<LogEntry>(bytes),      ReadsAs<JoinProgress>(bytes),
      ReadsAs<Note>(bytes),     ReadsAs<WorkerFailure>(bytes), ReadsAs<Gathered>(bytes)};
  const auto kinds = std::count(read.begin(), read.end(), true);
  MUSTER_PROPERTY(kinds <= 1);
  return kinds == 1;
}

// Pairs of pieces: a key inside a job, and its record.
bool Job(std::string_view input) {
  const Store job = TheStore().WithPrefix("/muster/v1/jobs/j/");
  static const LeaseId lease = job.GrantLease(std::chrono::days(365)).value().id;
  MUSTER_PROPERTY(job.DeletePrefix("").ok());
  while (!input.empty()) {
    const std::string_view key = TakePiece(input);
    MUSTER_PROPERTY(job.Put(key, ToRecord(TakePiece(input)), {.lease = lease}).ok());
  }
  const absl::StatusOr<JobStatus> status = GetJobStatus(TheStore(), "j");
  const absl::Status stopped = StopJob(TheStore(), "j");
  if (absl::IsNotFound(status.status())) return false;
  if (!status.ok()) return RefusedByKey(status.status(), "\"/muster/v1/jobs/j/");
  std::set<std::string> names;
  for (const PeerStatus& peer : status->peers) {
    MUSTER_PROPERTY(peer.rank == std::ssize(names) && names.insert(peer.name).second);
  }
  MUSTER_PROPERTY(status->state != JobState::kRunning || !names.empty());
  // An operator can stop any job that can be read, and it can still be read afterwards.
  if (absl::IsNotFound(stopped)) return true;
  const absl::StatusOr<JobStatus> after = GetJobStatus(TheStore(), "j");
  MUSTER_PROPERTY(stopped.ok() && after.ok());
  MUSTER_PROPERTY((after->state == JobState::kCompleted) ==
                  (status->state == JobState::kCompleted));
  MUSTER_PROPERTY(after->state == JobState::kCompleted || after->state == JobState::kFailed);
  return true;
}

// Keys and values in turn, none of which has a lease.
bool Recipes(std::string_view input) {
  const Store store = TheStore().WithPrefix("recipes");
  MUSTER_PROPERTY(store.DeletePrefix("").ok());
  while (!input.empty()) {
    const std::string_view key = TakePiece(input);
    MUSTER_PROPERTY(store.Put(key, TakePiece(input)).ok());
  }
  const auto instances = Registry::Create(store, "a")->List();
  MUSTER_PROPERTY(instances.ok());
  for (const ServiceInstance& instance : *instances) MUSTER_PROPERTY(IsPrintable(instance.address));

  const auto leader = Election::Create(store, "b")->GetLeader();
  const auto hold = Lock::Create(store, "b")->TryAcquire();
  MUSTER_PROPERTY(leader.ok() == hold.ok());
  if (!hold.ok()) return RefusedByKey(hold.status(), "\"recipesb/");
  MUSTER_PROPERTY(!leader->has_value() && hold->has_value());

  const auto servers = ParameterServers(store).WaitForAll({.timeout = Duration(1)});
  if (absl::IsDeadlineExceeded(servers.status())) return true;
  if (!servers.ok()) {
    MUSTER_PROPERTY(Mentions(servers.status(), "\"/ps"));
    return Refused(servers.status());
  }
  for (const ParameterServer& server : *servers) MUSTER_PROPERTY(IsPrintable(server.address));
  return true;
}

// Each piece is a launcher's value in a roster.
bool LauncherRoster(std::string_view input) {
  Round round{.generation = 1};
  do {
    round.peers.push_back({"n", round.size++, std::string(TakePiece(input))});
  } while (!input.empty() && round.size < 8);
  round.rank = round.size - 1;
  const auto roster = launch::ReadRoster(round);
  if (!roster.ok()) return Refused(roster.status());
  const int workers = roster->nodes.back().workers();
  MUSTER_PROPERTY(roster->first_rank + workers == roster->world_size);
  const auto all = launch::WorkerEnvironments({.workers = workers}, *roster, "");
  if (!all.ok()) return Refused(all.status(), absl::StatusCode::kFailedPrecondition);
  for (const auto& [name, value] : all->back()) MUSTER_PROPERTY(IsPrintable(value));
  const std::string& list = all->back().at("PADDLE_TRAINER_ENDPOINTS");
  MUSTER_PROPERTY(std::count(list.begin(), list.end(), ',') + 1 == roster->world_size);
  return true;
}

std::string Pieces(const std::vector<std::string>& all) {
  std::string input;
  for (const std::string& bytes : all) input += Piece(bytes);
  return input;
}

}  // namespace

std::vector<Target> RecordTargets() {
  const std::string state = ToInput(State{.lineage = 9,
                                          .phase = Phase::kSealed,
                                          .last_sealed = 1,
                                          .settings = {2, 4},
                                          .cause = {.peer = "b"},
                                          .members = RevisionList({12, 10})});
  const std::string member = ToInput(MemberRecord{
      .run = 1, .generation = 1, .member_of = 1, .settings = {2, 4}, .rank = 1, .value = "v"});
  const std::string roster = "R\7\0\2\1a\1b\2\0\1v"s;
  const std::string event = ToInput(LogEntry{1, {.kind = "round", .message = "2 nodes"}});
  const std::string failure = ToInput(WorkerFailure{.node = "a", .stderr_tail = "tail"});
  const std::string card = launch::Encode({"a", "192.0.2.1", true, "net", "t", {1, 2, 3}}, "value");
  return {
      {"records",
       Records,
       {state, member, roster, event, failure, "G\0\2\1x\0"s, "=" + Encode(Note{"note"}),
        ToInput(Roster{.peers = {{"a", 0, "v"}}}),
        ToInput(Refusals{{absl::InvalidArgumentError("no"), RevisionList({5, 9})}}),
        ToInput(JoinProgress{3, {.present = 1, .names = {"a"}, .missing = {"b"}, .gone = {"c"}}})}},
      {"job",
       Job,
       {Pieces({"state", state, RosterKey(1), roster, "m/a", member, FinishedKey(1), "=", LogKey(1),
                event, FirstFailureKey(1), failure, "note", ToInput(Note{"note"})}),
        Pieces({"state", ToInput(State()), "m/a%2F", member})}},
      {"recipes",
       Recipes,
       {Pieces({"a/[::1]:1", "id", "a/x", "", "b/c/1f", "", "/ps_desired", "1", "/ps/0", "a:1"})}},
      {"launcher_roster", LauncherRoster, {Pieces({card, card})}},
  };
}

}  // namespace muster::fuzz
