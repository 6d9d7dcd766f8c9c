#include "cli/job_finder.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/status.h"
#include "base/task.h"
#include "base/text.h"
#include "cli/exit_code.h"
#include "cli/output.h"
#include "launch/config/settings.h"

namespace muster::cli {
namespace {

// Short, so that `muster status --watch | head -1` ends even if the job never changes again.
constexpr Duration kOutputCheckGap{500};
constexpr std::size_t kMostCandidates = 50;

absl::Status AskForAnId(const std::vector<std::string>& ids) {
  std::string message = ids.empty() ? "JOB is missing, and the store has no job"
                                    : "JOB is missing; it could be one of these:";
  for (std::size_t i = 0; i < std::min(ids.size(), kMostCandidates); ++i) {
    message += "\n  " + Printable(ids[i]);
  }
  if (ids.size() > kMostCandidates) message += "\n  and more, which `muster jobs` lists";
  return absl::InvalidArgumentError(message);
}

}  // namespace

absl::StatusOr<FoundJob> FindJob(Invocation& invocation) {
  const absl::StatusOr<Arguments> implied = launch::LocateJob(CurrentEnvironment());
  if (implied.ok() && implied->Get("master")) invocation.OfferStore(*implied->Get("master"));
  const absl::StatusOr<Store> store = invocation.OpenStore();
  if (!store.ok()) return implied.ok() ? store.status() : implied.status();
  for (const char* name : {"JOB", "[JOB]"}) {
    if (const auto typed = invocation.arguments().Find(name)) return FoundJob{*store, *typed};
  }
  if (!implied.ok()) return implied.status();
  const core::Value* job = implied->Get("job");
  if (job != nullptr && job->origin == core::Origin::kVariable) return FoundJob{*store, job->text};

  const absl::StatusOr<std::vector<std::string>> all = ListJobs(*store, invocation.call());
  if (!all.ok()) return all.status();
  std::vector<std::string> ours = *all;
  std::erase_if(ours,
                [&](const std::string& id) { return !job || !launch::IsRunOf(job->text, id); });
  if (ours.size() == 1) return FoundJob{*store, ours[0]};
  return AskForAnId(ours.empty() ? *all : ours);
}

absl::StatusOr<int> ActOnNode(Invocation& invocation, decltype(&DrainNode) act) {
  const absl::StatusOr<FoundJob> job = FindJob(invocation);
  if (!job.ok()) return job.status();
  const absl::Status done =
      act(job->store, job->id, invocation.arguments().Text("NODE"), invocation.call());
  if (done.ok()) return kExitDone;
  return absl::IsFailedPrecondition(done) ? WithExitCode(done, kExitNo) : AbsenceIsNo(done);
}

absl::Status FollowJob(const FoundJob& job, const CallOptions& call, Duration outage_limit,
                       const std::function<bool(const absl::StatusOr<JobStatus>&)>& show) {
  using Clock = std::chrono::steady_clock;
  const core::TimePoint end = core::Later(Clock::now(), call.timeout.value_or(kForever));
  // Only the newest is kept, so a slow reader of stdout builds up no backlog.
  std::optional<absl::StatusOr<JobStatus>> newest, news = GetJobStatus(job.store, job.id, call);
  std::mutex mutex;
  std::condition_variable_any changed;
  const Subscription changes =
      SubscribeToJob(job.store, job.id, [&](absl::StatusOr<JobStatus> status) {
        const std::lock_guard lock(mutex);
        newest = std::move(status);
        changed.notify_one();
      });
  bool seen = false,
       lost = false;  // A store that was restarted has no job until its nodes are back.
  for (core::TimePoint heard = Clock::now();;) {
    if (news) lost = seen && !news->ok();
    if (news && news->ok()) seen = true;
    if (news && !news->ok() && !absl::IsNotFound(news->status())) return news->status();
    if ((news && !show(*news)) || Clock::now() >= end) return absl::OkStatus();
    std::unique_lock lock(mutex);
    changed.wait_until(lock, call.stop, std::min(end, Clock::now() + kOutputCheckGap),
                       [&] { return newest.has_value(); });
    news = std::exchange(newest, std::nullopt);
    lock.unlock();
    const ConnectionState link = job.store.state();
    if (link.phase == ConnectionState::Phase::kConnected && !lost) heard = Clock::now();
    if (!news && Clock::now() > core::Later(heard + kOutputCheckGap, outage_limit)) {
      return absl::UnavailableError(lost ? "the store has lost the job, and its nodes are not back"
                                         : "the store is out of reach: " + link.detail);
    }
    if (call.stop.stop_requested()) return core::StoppedError();
    if (absl::Status output = CheckStdout(); !output.ok()) return output;
  }
}

}  // namespace muster::cli
