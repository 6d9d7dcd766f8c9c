// What an operator does to a job from outside.
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/job_status.h"
#include "rendezvous/options.h"
#include "rendezvous/protocol/job_view.h"
#include "rendezvous/requests.h"
#include "rendezvous/steps.h"
#include "store/access.h"
#include "store/await.h"

namespace muster {
namespace rendezvous {
namespace {

// It decodes the state alone, so that no other record can keep an operator from acting.
class Operator {
 public:
  Operator(const Store& store, std::string_view job, const CallOptions& call)
      : job_(job),
        client_(core::Access::ClientOf(store).WithPrefix(JobPrefix(job))),
        budget_(client_, call) {}

  absl::Status Restart(std::string reason) {
    if (absl::Status found = Look(); !found.ok()) return found;
    if (shown_ != JobState::kRunning) {
      return absl::FailedPreconditionError(absl::StrCat("job ", core::Quote(job_), " is ",
                                                        core::ToAbsl(ToString(shown_)),
                                                        ", so it has no round to restart"));
    }
    // Whatever else may change a sealed state first has ended its round, as this was meant to.
    const Cause cause{.kind = Cause::Kind::kRestart, .detail = std::move(reason)};
    return Ask(Reopen(state_, cause, client_.loop().WallNow())).status();
  }

  absl::Status Stop(const std::string& reason) {
    absl::Status found = Look();
    // A run that began after this call did is not the one that was meant.
    for (const std::int64_t run = state_.run; found.ok() && state_.next_run() == run;
         found = Look()) {
      const bool done = shown_ == JobState::kCompleted;
      Cause cause{.kind = Cause::Kind::kEnded};
      if (!done) cause.detail = "stopped by an operator" + (reason.empty() ? "" : ": " + reason);
      const absl::StatusOr<TxnResult> ended = Ask(
          End(state_, done ? Phase::kCompleted : Phase::kFailed, cause, client_.loop().WallNow()));
      if (!ended.ok() || ended->succeeded) return ended.status();
    }
    return found;
  }

 private:
  static constexpr Duration kLookGap{100};
  static constexpr int kMostLooks = 20;

  template <class Write>
  absl::StatusOr<TxnResult> Ask(Write write, Duration delay = {}) {
    return core::Await<TxnResult>(client_.connection(), [&](Done<TxnResult> done) {
      return InSteps([&](core::Pending& step) {
        step = client_.loop().After(delay, [&, done = std::move(done)]() mutable {
          step = Send(client_, std::move(write), budget_.Rest(), std::move(done));
        });
      });
    });
  }

  absl::Status Look() {
    if (absl::Status check = CheckName("the job id", job_); !check.ok()) return check;
    for (int looks = 0; looks <= kMostLooks; ++looks) {
      const absl::StatusOr<TxnResult> found =
          Ask(Txn{.then = {ReadState(), CountKeys(kMembersPrefix), ReadPrefix(kFinishedPrefix)}},
              looks == 0 ? Duration() : kLookGap);
      auto state = found.ok() ? StateIn(client_.view(), found->results[0]) : found.status();
      if (!state.ok()) return state.status();
      const bool anyone = found->results[1].count > 0;
      // If there is no state but nodes have come, one of them is about to open it.
      if (state->revision == 0 && anyone) continue;
      if (state->revision == 0) break;
      state_ = *std::move(state);
      const MemberTable marks = MemberTable::Of(client_.view(), found->results[2].kvs);
      shown_ = StateOf(state_, anyone, anyone, std::ssize(marks.FinishedRanks(state_)));
      return absl::OkStatus();
    }
    return NoSuchJob(job_);
  }

  const std::string job_;
  const core::Client client_;
  const Budget budget_;
  State state_;
  JobState shown_ = JobState::kPending;
};

}  // namespace
}  // namespace rendezvous

absl::Status RestartJob(const Store& store, std::string_view job, std::string_view reason,
                        const CallOptions& options) {
  return rendezvous::Operator(store, job, options).Restart(std::string(reason));
}

absl::Status StopJob(const Store& store, std::string_view job, std::string_view reason,
                     const CallOptions& options) {
  return rendezvous::Operator(store, job, options).Stop(std::string(reason));
}

}  // namespace muster
