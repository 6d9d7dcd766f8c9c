// What an operator does to a job from outside.
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/names.h"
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

absl::Status CheckMove(const JobStatus& job, const std::string& node, bool aside) {
  const auto in = [&](const std::vector<std::string>& names) {
    return std::find(names.begin(), names.end(), node) != names.end();
  };
  std::vector<std::string> members;
  std::set<std::string> others(job.waiting.begin(), job.waiting.end());
  for (const PeerStatus& peer : job.peers) {
    members.push_back(peer.name);
    if (peer.alive) others.insert(peer.name);
  }
  for (const auto& names : {job.quarantined, job.drained, {node}}) {
    for (const std::string& name : names) others.erase(name);
  }
  const std::string name = "job " + core::Quote(job.job);
  const bool is_aside = in(job.quarantined) || in(job.drained);
  if (job.state == JobState::kCompleted || job.state == JobState::kFailed) {
    return absl::FailedPreconditionError(name + " has ended");
  }
  if (!in(members) && !in(job.waiting) && !is_aside) {
    return absl::NotFoundError(absl::StrCat(name, " has no node ", core::Quote(node)));
  }
  if (aside && in(members) && !is_aside && std::ssize(others) < job.min_peers) {
    return absl::FailedPreconditionError(
        absl::StrCat(name, " cannot go on without ", Show(node), ": start a spare first"));
  }
  return absl::OkStatus();
}

// To restart or stop, it decodes the state alone, so that no other record can keep an operator from
// acting.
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

  absl::Status SetAside(const Store& store, const std::string& node, bool aside) {
    if (absl::Status found = Look(); !found.ok()) return found;
    const absl::StatusOr<JobStatus> job = GetJobStatus(store, job_, budget_.Rest());
    if (!job.ok()) return job.status();
    if (absl::Status may = CheckMove(*job, node, aside); !may.ok()) return may;
    const std::string key = AsideKey(node);
    const absl::StatusOr<TxnResult> found = Ask(Txn{.then = {ReadKey(MemberKey(node))}});
    if (!found.ok()) return found.status();
    const auto record = DecodeOrDefault<MemberRecord>(client_.view(), found->results[0]);
    if (!aside && record.ok() && !record->unfit.empty()) {
      return absl::FailedPreconditionError(absl::StrCat(
          Show(node), " cannot be admitted: ", record->unfit, "; mend it, and start it again"));
    }
    // A repeated write could undo a later one, so these are sent as the application's own are.
    const Store in_job = store.WithPrefix(JobPrefix(job_));
    const Op change = aside ? Op::Put(key, Encode(Note{std::string(kDrained)}), state_.lease)
                            : Op::Delete(KeyRange::Key(key));
    return in_job.Commit({.then = {change}}, {.call = budget_.Rest()}).status();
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

absl::Status DrainNode(const Store& store, std::string_view job, std::string_view node,
                       const CallOptions& options) {
  return rendezvous::Operator(store, job, options).SetAside(store, std::string(node), true);
}

absl::Status AdmitNode(const Store& store, std::string_view job, std::string_view node,
                       const CallOptions& options) {
  return rendezvous::Operator(store, job, options).SetAside(store, std::string(node), false);
}

absl::Status StopJob(const Store& store, std::string_view job, std::string_view reason,
                     const CallOptions& options) {
  return rendezvous::Operator(store, job, options).Stop(std::string(reason));
}

}  // namespace muster
