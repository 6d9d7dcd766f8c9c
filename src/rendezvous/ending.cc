#include "rendezvous/ending.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "muster/errors.h"
#include "rendezvous/layout.h"
#include "rendezvous/steps.h"

namespace muster::rendezvous {
namespace {

class EndDating {
 public:
  EndDating(core::Client client, State ended, const StartTime& start, Done<bool> done)
      : client_(std::move(client)),
        ended_(std::move(ended)),
        start_(start),
        done_(std::move(done)) {
    step_ = client_.Get(LogKey(ended_.events - 1), {}, [this](absl::StatusOr<GetResult> got) {
      if (!got.ok()) return Tell(got.status());
      const absl::StatusOr<LogEntry> end = Decode<LogEntry>(client_, got->kv.value_or(KeyValue()));
      if (!end.ok() || end->event.time <= start_.wall || ended_.lease == LeaseId::kNone) {
        return Tell(false);
      }
      AskLease(/*last=*/false);
    });
  }

 private:
  // A lease's age comes rounded up to whole seconds. If that leaves the order open, it is asked for
  // again when this node's own age is a whole number of seconds.
  void AskLease(bool last) {
    const auto own_age = client_.loop().Now() - start_.steady;
    step_ = client_.TimeToLive(ended_.lease, /*keys=*/false, {},
                               [this, own_age, last](const absl::StatusOr<LeaseInfo>& info) {
                                 if (IsLeaseLost(info.status())) return Tell(false);
                                 if (!info.ok()) return Tell(info.status());
                                 const std::chrono::seconds age = info->lease.ttl - info->remaining;
                                 if (age <= own_age) return Confirm();
                                 if (last || age > std::chrono::ceil<std::chrono::seconds>(own_age))
                                   return Tell(false);
                                 step_ = client_.loop().At(NextWholeSecond(),
                                                           [this] { AskLease(/*last=*/true); });
                               });
  }

  core::TimePoint NextWholeSecond() const {
    const auto own_age = client_.loop().Now() - start_.steady;
    return start_.steady + std::chrono::ceil<std::chrono::seconds>(own_age);
  }

  // The chair of a new run refreshes the lease too.
  void Confirm() {
    step_ = client_.Get(kStateKey, {}, [this](const absl::StatusOr<GetResult>& got) {
      if (!got.ok()) return Tell(got.status());
      Tell(got->kv && got->kv->mod_revision == ended_.revision);
    });
  }

  void Tell(absl::StatusOr<bool> result) { std::exchange(done_, nullptr)(std::move(result)); }

  core::Client client_;
  const State ended_;
  const StartTime start_;
  Done<bool> done_;
  core::Pending step_;
};

}  // namespace

bool WasCompletedByDeleting(const State& state, const std::vector<KeyValue>& round_keys) {
  const auto is_of_this_seal = [&](const KeyValue& kv) {
    return kv.key == kRoundSealedKey && kv.mod_revision == state.revision;
  };
  const auto is_unfinished = [](const KeyValue& kv) { return kv.key == kRoundUnfinishedKey; };
  return state.phase == Phase::kSealed &&
         std::any_of(round_keys.begin(), round_keys.end(), is_of_this_seal) &&
         std::none_of(round_keys.begin(), round_keys.end(), is_unfinished);
}

core::Pending ReadCompletion(const core::Client& client, Done<Completion> done) {
  return ReadKeys(
      client,
      {Op::Read(KeyRange::Key(kStateKey)), Op::Read(KeyRange::Prefix(kRoundPrefix)),
       Op::Read(KeyRange::Prefix(kFinishedPrefix))},
      {}, [client, done = std::move(done)](const absl::StatusOr<TxnResult>& found) mutable {
        if (!found.ok()) return std::move(done)(found.status());
        const std::vector<OpResult>& reads = found->results;
        if (reads[0].kvs.empty()) return std::move(done)(Completion());
        const absl::StatusOr<State> state = Decode<State>(client, reads[0].kvs[0]);
        if (!state.ok()) return std::move(done)(state.status());
        const int size = state->seats.size();
        const auto marks =
            std::count_if(reads[2].kvs.begin(), reads[2].kvs.end(),
                          [size](const KeyValue& kv) { return IsFinishedMark(kv, size); });
        const bool all_finished = state->phase == Phase::kSealed && marks == size;
        std::move(done)(
            Completion{*state, all_finished || WasCompletedByDeleting(*state, reads[1].kvs)});
      });
}

core::Pending EndedAfter(const core::Client& client, const State& ended, const StartTime& start,
                         Done<bool> done) {
  return Owning(std::make_unique<EndDating>(client, ended, start, std::move(done)));
}

}  // namespace muster::rendezvous
