#include "rendezvous/shortfall.h"

#include "absl/strings/str_cat.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/names.h"
#include "rendezvous/protocol/job_view.h"
#include "rendezvous/protocol/join_progress.h"
#include "rendezvous/requests.h"
#include "rendezvous/steps.h"

namespace muster::rendezvous {
namespace {

// In a larger job the nodes rely on the coordinator's count: if each listed all, the store would
// drown.
constexpr int kLargestListed = 128;

absl::StatusOr<Census> CensusIn(const core::View& keys, const std::vector<OpResult>& reads) {
  absl::StatusOr<State> state = StateIn(keys, reads[0]);
  if (!state.ok()) return state.status();
  Census census{.state = *std::move(state)};
  for (const KeyValue& kv : reads[0].kvs) {
    if (kv.key.starts_with(kAsidePrefix)) census.view.Apply(keys, kv, false).IgnoreError();
    census.namesake_alive |= kv.key.starts_with(kReplacedPrefix);
    if (kv.key == kCoordinatorKey)
      census.coordinator = Decode<Note>(keys, kv).value_or(Note()).message;
  }
  for (const KeyValue& kv : reads[1].kvs) {
    census.counted = Decode<JoinProgress>(keys, kv).value_or(JoinProgress());
    census.counted_at = kv.mod_revision;
  }
  if (reads.size() > 2) census.table = MemberTable::Of(keys, reads[2].kvs);
  return census;
}

// Why a round that has enough nodes is still open.
std::string TellWait(const MasterOptions& options, int present, const Census& census,
                     bool counted) {
  if (!census.coordinator) return "no node has taken over closing the round yet";
  const std::string coordinator = Show(*census.coordinator);
  if ((!counted || census.counted.by_stand_in) && *census.coordinator != options.name) {
    return coordinator +
           ", which closes the round, is silent, and is replaced once its TTL has passed";
  }
  if (census.namesake_alive) return "a node that was replaced may still have workers";
  const Members held = census.table.Awaited(census.state, census.last_round);
  if (!held.empty()) return "a place is held for " + NamesOf(held) + ", of the last round";
  const bool may_be_held = options.max_peers > kLargestListed && census.state.generation > 1;
  if (may_be_held) return "a place is held for a member, or the last call has not ended";
  if (present < options.max_peers) return "the last call for more nodes has not ended";
  return coordinator + " has not closed the round yet";
}

std::string Tell(const MasterOptions& options, std::optional<int> rank, Revision joined,
                 const Census& census) {
  const State& state = census.state;
  std::string clash;
  for (const auto& [name, member] : census.table.members) {
    if (rank && member.record.rank == rank && name != options.name) {
      absl::StrAppend(&clash, "; rank ", *rank, " is asked for by both ", Show(name), " and ",
                      Show(options.name));
    }
  }
  if (state.phase == Phase::kSealed) return ToString(SpareProgress(state)) + clash;
  const bool listed = options.max_peers <= kLargestListed;
  const bool counted = census.counted.generation == state.generation && census.counted_at > joined;
  if (!listed && !counted) {
    return absl::StrCat("the job needs ", options.min_peers, ", and ",
                        census.coordinator ? Show(*census.coordinator) + " has not" : "none has",
                        " counted them yet");
  }
  const Progress count = counted ? census.counted.progress : Progress();
  Members came = census.table.Applicants(state, {});
  std::erase_if(came, [&](const Member* node) {
    const std::string& unfit = node->record.unfit;
    if (unfit.empty() && !census.view.aside.contains(node->name)) return false;
    absl::StrAppend(&clash, "; ", Show(node->name), " takes no rank, as ",
                    unfit.empty() ? "it is quarantined or drained" : unfit);
    return true;
  });
  const Progress progress = listed ? CountArrivals(options, came, census.last_round, count)
                                   : WithExpected(count, options.expected);
  const std::string story = DescribeShortfall(progress);
  if (!clash.empty() || progress.present < options.min_peers) return story + clash;
  return absl::StrCat(story, "; ", TellWait(options, progress.present, census, counted));
}

}  // namespace

core::Pending TakeCensus(const core::Client& client, bool with_members, const CallOptions& call,
                         Done<Census> done) {
  Txn reads{.then = {ReadState(), ReadKey(kProgressKey)}};
  if (with_members) reads.then.push_back(ReadPrefix(kMembersPrefix));
  return InSteps([&](core::Pending& step) {
    step = Send(
        client, std::move(reads), call,
        [&step, client, with_members, budget = Budget(client, call),
         done = std::move(done)](const absl::StatusOr<TxnResult>& found) mutable {
          auto census = found.ok() ? CensusIn(client.view(), found->results) : found.status();
          if (!census.ok() || !with_members) return std::move(done)(std::move(census));
          const std::int64_t last = census->state.last_sealed;
          step = ReadRoster(
              client, last, budget.Rest(),
              [census = *std::move(census), done = std::move(done)](const auto& stored) mutable {
                if (stored.ok() && stored->roster.ok()) {
                  census.last_round = RanksOf(*stored->roster);
                }
                std::move(done)(std::move(census));
              });
        });
  });
}

Progress SpareProgress(const State& sealed) {
  return {.present = sealed.members.size(),
          .min_peers = sealed.settings.min_peers,
          .max_peers = sealed.settings.max_peers,
          .spare = true};
}

core::Pending ExplainShortfall(const core::Client& client, const MasterOptions& options,
                               std::optional<int> rank, Revision joined, Done<std::string> done) {
  return TakeCensus(
      client, options.max_peers <= kLargestListed, {.timeout = kCleanupTimeout},
      Mapping<Census>(std::move(done), [&options, rank, joined](const Census& census) {
        return Tell(options, rank, joined, census);
      }));
}

}  // namespace muster::rendezvous
