#include "rendezvous/format/records.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/limits.h"
#include "rendezvous/format/messages.h"
#include "rendezvous/format/names.h"

namespace muster::rendezvous {
namespace {

template <class Record>
constexpr char kKind = 0;
template <>
constexpr char kKind<State> = 'S';
template <>
constexpr char kKind<MemberRecord> = 'M';
template <>
constexpr char kKind<Roster> = 'R';
template <>
constexpr char kKind<Refusals> = 'X';
template <>
constexpr char kKind<JoinProgress> = 'A';
template <>
constexpr char kKind<LogEntry> = 'L';
template <>
constexpr char kKind<Note> = 'N';
template <>
constexpr char kKind<WorkerFailure> = 'F';
template <>
constexpr char kKind<Gathered> = 'G';
template <>
constexpr char kKind<PastRound> = 'P';
template <>
constexpr char kKind<WorkerActivity> = 'W';
template <>
constexpr char kKind<Stacks> = 'K';
template <>
constexpr char kKind<Pauses> = 'U';

constexpr std::size_t kAddressBytes = 16;
constexpr std::size_t kMaxSentenceBytes = 8 * kMaxMessageBytes;

template <class Record>
void ReadMessage(Reader& in, Record& record) {
  in.Require(FromMessage(in.Text(kMaxCompressedBytes), record), "its message does not parse");
}

// These records are one Protobuf message and no more.
template <class Record>
void Read(Reader& in, Record& record) {
  ReadMessage(in, record);
}
template <class Record>
std::string Framed(const Record& record) {
  return Writer().Text(ToMessage(record)).Frame(kKind<Record>);
}

void Write(Writer& out, const Settings& settings) {
  out.Number(settings.min_peers).Number(settings.max_peers);
  out.Number(static_cast<int>(settings.order));
}

void Read(Reader& in, Settings& settings) {
  settings.min_peers = in.Int(kMaxPeers);
  settings.max_peers = in.Int(kMaxPeers);
  settings.order = in.Choice(RankOrder::kAddress);
  in.Require(settings.min_peers <= settings.max_peers, "its minimum is above its maximum");
}

void Read(Reader& in, State& state) {
  state.lineage = in.Bits();
  state.run = in.Number();
  state.generation = in.Number();
  state.phase = in.Choice(Phase::kFailed);
  state.last_sealed = in.Number();
  state.last_run_completed = in.Flag();
  Read(in, state.settings);
  state.restarts = in.Int();
  state.max_restarts = in.Int();
  state.retention_seconds = in.Number();
  state.events = in.Number();
  // A cause that a later version adds is read as a restart.
  const int cause = in.Int();
  state.cause.kind =
      cause > static_cast<int>(Cause::Kind::kDrain) ? Cause::Kind::kRestart : Cause::Kind(cause);
  state.cause.peer = in.Text(kMaxNameBytes);
  state.cause.detail = in.Text(kMaxMessageBytes);
  state.cause.token = in.Bits();
  state.members = in.Revisions();
  state.cause.lost = in.Revisions();
  if (!in.AtEnd()) {
    state.has_unfinished_key = in.Flag();
    state.cause.signal = in.Int(kMaxSignal);
    ReadMessage(in, state.history);
  }
  in.Require(state.run > 0 && state.generation > 0, "it counts from 0");
  in.Require(state.last_sealed <= state.generation, "its last round is yet to come");
  in.Require(state.phase != Phase::kSealed ||
                 (state.members.size() > 0 && state.last_sealed == state.generation),
             "it is sealed without members");
}

void Read(Reader& in, MemberRecord& record) {
  record.incarnation = in.Bits();
  record.replaces = in.Bits();
  record.run = in.Number();
  record.generation = in.Number();
  record.member_of = in.Number();
  Read(in, record.settings);
  if (const int rank = in.Int(record.settings.max_peers); rank > 0) record.rank = rank - 1;
  record.hosts_store = in.Flag();
  record.address = in.Text(kAddressBytes);
  record.value = in.Text(kMaxValueBytes);
  in.Require(record.settings.min_peers > 0, "it asks for a job of no nodes");
  record.saw_a_seal = true;  // A record that does not say must not wipe the job's budget.
  if (in.AtEnd()) return;
  record.has_working_key = in.Flag();
  record.lost.doubt = in.Choice(LostJob::Doubt::kFrozen);
  record.lost.generation = in.Number();
  record.lost.size = in.Int(kMaxPeers);
  record.lost.spares = in.Int();
  record.lost.restarts = in.Int();
  record.saw_a_seal = in.Flag();
  record.topology = in.Text(kMaxNameBytes);
  record.unfit = in.Text(kMaxMessageBytes);
  if (in.Flag()) ReadMessage(in, record.failure.emplace());
}

void Read(Reader& in, Roster& roster) {
  roster.read_at = in.Number();
  roster.restarts = in.Int();
  const int size = in.Int(kMaxPeers);
  absl::flat_hash_set<std::string_view> names(size);
  roster.peers.reserve(size);
  for (int rank = 0; rank < size && in.status().ok(); ++rank) {
    const std::string_view name = in.Text(kMaxNameBytes);
    in.Require(!name.empty(), "it lacks a name");
    in.Require(names.insert(name).second, "it lists a name twice");
    roster.peers.push_back({std::string(name), rank});
  }
  in.Require(in.Int(kMaxPeers) == size, "its names and values do not pair up");
  for (Peer& peer : roster.peers) peer.value = in.Text(kMaxValueBytes);
  in.Require(size > 0, "it lacks a name");
  if (!in.AtEnd()) roster.topology = in.Texts(size, kMaxNameBytes);
}

void Read(Reader& in, Refusals& refusals) {
  refusals.resize(in.Int(kMaxPeers));
  for (Refusal& refusal : refusals) {
    const auto code = in.Choice(absl::StatusCode::kUnauthenticated);
    refusal.error = absl::Status(code, core::ToAbsl(in.Text(kMaxSentenceBytes)));
    refusal.records = in.Revisions();
    in.Require(!refusal.error.ok(), "a refusal has no error");
  }
}

void Read(Reader& in, JoinProgress& record) {
  record.generation = in.Number();
  Progress& progress = record.progress;
  progress.present = in.Int();
  progress.min_peers = in.Int(kMaxPeers);
  progress.max_peers = in.Int(kMaxPeers);
  progress.names = in.Texts(kMaxListedNames, kMaxNameBytes);
  progress.missing = in.Texts(kMaxListedNames, kMaxNameBytes);
  progress.missing_count = in.Int();
  progress.gone = in.Texts(kMaxListedNames, kMaxNameBytes);
  record.by_stand_in = !in.AtEnd() && in.Flag();
}

void Read(Reader& in, LogEntry& entry) {
  entry.sequence = in.Number();
  entry.event.time = std::chrono::system_clock::time_point(Duration(in.Number(kMaxTimeMillis)));
  entry.event.generation = in.Number();
  entry.event.kind = in.Text(kMaxNameBytes);
  entry.event.peer = in.Text(kMaxNameBytes);
  entry.event.message = in.Text(kMaxSentenceBytes);
}

void Read(Reader& in, Note& note) { note.message = in.Text(kMaxMessageBytes); }

void Read(Reader& in, WorkerFailure& failure) {
  failure.node = in.Text(kMaxNameBytes);
  failure.rank = in.Signed();
  failure.exit_code = in.Signed();
  failure.signal = in.Signed();
  failure.stderr_tail = in.Text(kMaxStderrBytes);
  failure.generation = in.Number();
  if (in.AtEnd()) return;
  std::string tail = std::move(failure.stderr_tail);
  ReadMessage(in, failure);
  failure.stderr_tail = std::move(tail);
}

void Read(Reader& in, Gathered& gathered) {
  gathered.error = in.Text(kMaxMessageBytes);
  gathered.values = in.Texts(kMaxPeers, kMaxValueBytes);
}

absl::Status AtKey(const core::View& keys, std::string_view key, const absl::Status& fault) {
  // Not Quote, which would cut a long job's key before the part that tells it from the others.
  constexpr std::size_t kLongestKey = 4'096;
  const std::string whole = keys.ToStore(key).substr(0, kLongestKey);
  return core::WithMessage(
      fault, absl::StrCat("the record \"", absl::CHexEscape(whole), "\" ", fault.message()));
}

}  // namespace

std::string Encode(const State& state) {
  Writer out;
  out.Number(state.lineage).Number(state.run).Number(state.generation);
  out.Number(static_cast<int>(state.phase)).Number(state.last_sealed);
  out.Number(state.last_run_completed ? 1 : 0);
  Write(out, state.settings);
  out.Number(state.restarts).Number(state.max_restarts);
  out.Number(state.retention_seconds).Number(state.events);
  out.Number(static_cast<int>(state.cause.kind)).Text(state.cause.peer);
  out.Text(Head(state.cause.detail, kMaxMessageBytes)).Number(state.cause.token);
  out.Revisions(state.members).Revisions(state.cause.lost);
  out.Number(state.has_unfinished_key ? 1 : 0).Number(state.cause.signal);
  return out.Text(ToMessage(state.history)).Frame(kKind<State>);
}

std::string Encode(const MemberRecord& record) {
  Writer out;
  out.Number(record.incarnation).Number(record.replaces);
  out.Number(record.run).Number(record.generation).Number(record.member_of);
  Write(out, record.settings);
  out.Number(record.rank.value_or(-1) + 1).Number(record.hosts_store ? 1 : 0);
  out.Text(record.address).Text(record.value).Number(record.has_working_key ? 1 : 0);
  const LostJob& lost = record.lost;
  out.Number(static_cast<int>(lost.doubt)).Number(lost.generation).Number(lost.size);
  out.Number(lost.spares).Number(lost.restarts);
  out.Number(record.saw_a_seal ? 1 : 0).Text(record.topology);
  out.Text(Head(record.unfit, kMaxMessageBytes)).Number(record.failure ? 1 : 0);
  if (record.failure) out.Text(ToMessage(*record.failure));
  return out.Frame(kKind<MemberRecord>);
}

std::string Encode(const Roster& roster) {
  Writer out;
  out.Number(roster.read_at).Number(roster.restarts);
  for (const auto field : {&Peer::name, &Peer::value}) {
    out.Number(roster.peers.size());
    for (const Peer& peer : roster.peers) out.Text(peer.*field);
  }
  return out.Texts(roster.topology).FrameCompressed(kKind<Roster>);
}

std::string Encode(const Refusals& refusals) {
  Writer out;
  out.Number(refusals.size());
  for (const Refusal& refusal : refusals) {
    out.Number(static_cast<int>(refusal.error.code()));
    out.Text(Head(core::MessageOf(refusal.error), kMaxSentenceBytes)).Revisions(refusal.records);
  }
  return out.Frame(kKind<Refusals>);
}

std::string Encode(const JoinProgress& record) {
  const Progress& progress = record.progress;
  Writer out;
  out.Number(record.generation).Number(progress.present);
  out.Number(progress.min_peers).Number(progress.max_peers).Texts(progress.names);
  out.Texts(progress.missing).Number(progress.missing_count).Texts(progress.gone);
  return out.Number(record.by_stand_in ? 1 : 0).Frame(kKind<JoinProgress>);
}

std::string Encode(const LogEntry& entry) {
  const JobEvent& event = entry.event;
  const std::int64_t millis = std::chrono::floor<Duration>(event.time.time_since_epoch()).count();
  Writer out;
  out.Number(entry.sequence).Number(std::clamp<std::int64_t>(millis, 0, kMaxTimeMillis));
  out.Number(event.generation).Text(event.kind).Text(event.peer);
  return out.Text(Head(event.message, kMaxSentenceBytes)).Frame(kKind<LogEntry>);
}

std::string Encode(const Note& note) {
  return Writer().Text(Head(note.message, kMaxMessageBytes)).Frame(kKind<Note>);
}

std::string Encode(const WorkerFailure& failure) {
  Writer out;
  out.Text(Head(failure.node, kMaxNameBytes));
  out.Signed(failure.rank).Signed(failure.exit_code).Signed(failure.signal);
  out.Text(Tail(failure.stderr_tail, kMaxStderrBytes)).Number(failure.generation);
  WorkerFailure rest = failure;
  rest.stderr_tail.clear();
  return out.Text(ToMessage(rest)).Frame(kKind<WorkerFailure>);
}

std::string Encode(const Gathered& gathered) {
  return Writer().Text(gathered.error).Texts(gathered.values).FrameCompressed(kKind<Gathered>);
}

std::string Encode(const PastRound& round) { return Framed(round); }
std::string Encode(const WorkerActivity& activity) { return Framed(activity); }
std::string Encode(const Stacks& stacks) { return Framed(stacks); }
std::string Encode(const Pauses& pauses) { return Framed(pauses); }

template <class Record>
absl::StatusOr<Record> Decode(const core::View& keys, const KeyValue& kv) {
  constexpr bool kCompressed = std::is_same_v<Record, Roster> || std::is_same_v<Record, Gathered>;
  Reader in(kv.value, kKind<Record>, kCompressed);
  Record record;
  Read(in, record);
  // Tools that copy keys drop their leases, and such a node would count as alive for good.
  const bool stands_for_a_node = kv.key == kCoordinatorKey || kv.key.starts_with(kMembersPrefix);
  in.Require(!stands_for_a_node || kv.lease != LeaseId::kNone, "it has no lease");
  if (!in.status().ok()) return AtKey(keys, kv.key, in.status());
  if constexpr (std::is_same_v<Record, State>) {
    record.revision = kv.mod_revision;
    record.lease = kv.lease;
  }
  return record;
}

template absl::StatusOr<State> Decode(const core::View&, const KeyValue&);
template absl::StatusOr<MemberRecord> Decode(const core::View&, const KeyValue&);
template absl::StatusOr<Roster> Decode(const core::View&, const KeyValue&);
template absl::StatusOr<Refusals> Decode(const core::View&, const KeyValue&);
template absl::StatusOr<JoinProgress> Decode(const core::View&, const KeyValue&);
template absl::StatusOr<LogEntry> Decode(const core::View&, const KeyValue&);
template absl::StatusOr<Note> Decode(const core::View&, const KeyValue&);
template absl::StatusOr<WorkerFailure> Decode(const core::View&, const KeyValue&);
template absl::StatusOr<Gathered> Decode(const core::View&, const KeyValue&);
template absl::StatusOr<PastRound> Decode(const core::View&, const KeyValue&);
template absl::StatusOr<WorkerActivity> Decode(const core::View&, const KeyValue&);
template absl::StatusOr<Stacks> Decode(const core::View&, const KeyValue&);
template absl::StatusOr<Pauses> Decode(const core::View&, const KeyValue&);

absl::Status Damaged(const core::View& keys, std::string_view key, const char* fault) {
  return AtKey(keys, key, absl::DataLossError(absl::StrCat("is damaged: ", fault)));
}

}  // namespace muster::rendezvous
