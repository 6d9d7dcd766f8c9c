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
  std::optional<Progress> counted;  // By the chair, since this node came.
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
    }
  }
  if (found.results.size() > 2) {
    for (const KeyValue& kv : found.results[2].kvs) sight.floor.Put(client, kv, std::nullopt);
  }
  return sight;
}

std::string Tell(const MasterOptions& options, std::optional<int> rank, const Sight& sight,
                 const RanksByName& last_round) {
  const State& state = sight.state;
  std::string story;
  if (state.phase == Phase::kSealed) {
    story = ToString(SpareProgress(state));
  } else if (options.max_peers <= kLargestListed) {
    story = DescribeShortfall(TakeAttendance(options, Applicants(state, {}, sight.floor),
                                             last_round, sight.counted.value_or(Progress())));
  } else if (sight.counted) {
    story = DescribeShortfall(WithExpected(*sight.counted, options.expected));
  } else {
    story = absl::StrCat("the job needs ", options.min_peers, ", and none has counted them yet");
  }
  for (const auto& [name, member] : sight.floor.members) {
    if (rank && member.record.rank == rank && name != options.name) {
      absl::StrAppend(&story, "; rank ", *rank, " is asked for by both ", Show(name), " and ",
                      Show(options.name));
    }
  }
  return story;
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
                           Op::Read(KeyRange::Key(kAttendanceKey))};
  if (listed) reads.push_back(Op::Read(KeyRange::Prefix(kMembersPrefix)));
  const Budget budget(client, {.timeout = kAfterword});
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
