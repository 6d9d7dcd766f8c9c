#include "rendezvous/shortfall.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "rendezvous/attendance.h"
#include "rendezvous/decision.h"
#include "rendezvous/layout.h"
#include "rendezvous/names.h"
#include "rendezvous/steps.h"

namespace muster::rendezvous {
namespace {

// In a larger job the nodes rely on the chair's count: if each listed all, the store would drown.
constexpr int kLargestListed = 128;

struct Sight {
  State state;
  std::optional<Progress> counted;  // Since this node came.
  bool chair_counted = false;
  std::optional<std::string> chair;
  Floor floor;
};

absl::StatusOr<Sight> Look(const core::Client& client, Revision joined, const TxnResult& found) {
  Sight sight;
  for (const KeyValue& kv : found.results[0].kvs) {
    absl::StatusOr<State> state = Decode<State>(client, kv);
    if (!state.ok()) return state.status();
    sight.state = *std::move(state);
  }
  for (const KeyValue& kv : found.results[1].kvs) {
    const absl::StatusOr<Attendance> attendance = Decode<Attendance>(client, kv);
    if (attendance.ok() && attendance->generation == sight.state.generation &&
        kv.mod_revision > joined) {
      sight.counted = attendance->progress;
      sight.chair_counted = !attendance->by_stand_in;
    }
  }
  for (const KeyValue& kv : found.results[2].kvs) {
    sight.chair = Decode<Note>(client, kv).value_or(Note()).message;
  }
  if (found.results.size() > 3) {
    for (const KeyValue& kv : found.results[3].kvs) sight.floor.Put(client, kv, std::nullopt);
  }
  return sight;
}

// Why a round that has enough nodes is still open.
std::string TellWait(const MasterOptions& options, int present, const Sight& sight,
                     const RanksByName& last_round) {
  if (!sight.chair) return "no node has taken over closing the round yet";
  std::string silent =
      Show(*sight.chair) +
      ", which closes the round, is silent, and is replaced once its TTL has passed";
  if (!sight.chair_counted && *sight.chair != options.name) return silent;
  std::vector<std::string> held;
  for (const auto& [name, rank] : last_round) {
    const Member* member = sight.floor.Find(name);
    if (member != nullptr && member->record.generation == sight.state.last_sealed)
      held.push_back(name);
  }
  SortNaturally(held);
  if (!held.empty()) return "a place is held for " + ShowList(held) + ", of the last round";
  const bool may_be_held = options.max_peers > kLargestListed && sight.state.last_sealed != 0;
  if (may_be_held) return "a place is held for a member, or the last call has not ended";
  if (present < options.max_peers) return "the last call for more nodes has not ended";
  return Show(*sight.chair) + " has not closed the round yet";
}

std::string Tell(const MasterOptions& options, std::optional<int> rank, const Sight& sight,
                 const RanksByName& last_round) {
  const State& state = sight.state;
  std::string clash;
  for (const auto& [name, member] : sight.floor.members) {
    if (rank && member.record.rank == rank && name != options.name) {
      absl::StrAppend(&clash, "; rank ", *rank, " is asked for by both ", Show(name), " and ",
                      Show(options.name));
    }
  }
  if (state.phase == Phase::kSealed) return ToString(SpareProgress(state)) + clash;
  const bool listed = options.max_peers <= kLargestListed;
  if (!listed && !sight.counted) {
    return absl::StrCat("the job needs ", options.min_peers, ", and ",
                        sight.chair ? Show(*sight.chair) + " has not" : "none has",
                        " counted them yet");
  }
  const Progress counted = sight.counted.value_or(Progress());
  const Progress progress =
      listed ? TakeAttendance(options, Applicants(state, {}, sight.floor), last_round, counted)
             : WithExpected(counted, options.expected);
  const std::string story = DescribeShortfall(progress);
  if (!clash.empty() || progress.present < options.min_peers) return story + clash;
  return absl::StrCat(story, "; ", TellWait(options, progress.present, sight, last_round));
}

}  // namespace

Progress SpareProgress(const State& sealed) {
  return {.present = sealed.seats.size(),
          .min_peers = sealed.settings.min_peers,
          .max_peers = sealed.settings.max_peers,
          .spare = true};
}

core::Pending ExplainShortfall(const core::Client& client, const MasterOptions& options,
                               std::optional<int> rank, Revision joined, Done<std::string> done) {
  const bool listed = options.max_peers <= kLargestListed;
  std::vector<Op> reads = {Op::Read(KeyRange::Key(kStateKey)),
                           Op::Read(KeyRange::Key(kAttendanceKey)),
                           Op::Read(KeyRange::Key(kChairKey))};
  if (listed) reads.push_back(Op::Read(KeyRange::Prefix(kMembersPrefix)));
  const Budget budget(client, {.timeout = kCleanupTimeout});
  return InSteps([&](core::Pending& step) {
    step = ReadKeys(
        client, std::move(reads), budget.Rest(),
        [=, &step, &options,
         done = std::move(done)](const absl::StatusOr<TxnResult>& found) mutable {
          absl::StatusOr<Sight> sight = found.ok() ? Look(client, joined, *found) : found.status();
          if (!sight.ok()) return std::move(done)(sight.status());
          const std::int64_t last_sealed = sight->state.last_sealed;
          if (!listed || last_sealed == 0) return std::move(done)(Tell(options, rank, *sight, {}));
          step = client.Get(RosterKey(last_sealed), budget.Rest(),
                            [client, rank, &options, sight = *std::move(sight),
                             done = std::move(done)](const absl::StatusOr<GetResult>& got) mutable {
                              RanksByName last_round;
                              if (got.ok() && got->kv) {
                                last_round =
                                    RanksOf(Decode<Roster>(client, *got->kv).value_or(Roster()));
                              }
                              std::move(done)(Tell(options, rank, sight, last_round));
                            });
        });
  });
}

}  // namespace muster::rendezvous
