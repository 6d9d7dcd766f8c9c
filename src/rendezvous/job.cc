#include "muster/job.h"

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/names.h"
#include "rendezvous/job_status.h"
#include "rendezvous/options.h"
#include "rendezvous/steps.h"
#include "store/access.h"
#include "store/await.h"
#include "store/keys.h"
#include "store/subscriber.h"

namespace muster {
namespace {

absl::Status CheckJob(std::string_view job) { return rendezvous::CheckName("the job id", job); }

core::Client ClientIn(const Store& store, std::string_view job) {
  return core::Access::ClientOf(store).WithPrefix(rendezvous::JobPrefix(job));
}

}  // namespace

std::string_view ToString(JobState state) {
  switch (state) {
    case JobState::kRunning:
      return "running";
    case JobState::kCompleted:
      return "completed";
    case JobState::kFailed:
      return "failed";
    case JobState::kAbandoned:
      return "abandoned";
    default:
      return "pending";
  }
}

std::string ToString(const WorkerFailure& failure) {
  const std::string who =
      absl::StrCat("worker ", failure.rank, " on ", rendezvous::Show(failure.node));
  const std::string stalled =
      core::FormatDuration(std::chrono::round<std::chrono::seconds>(failure.stalled));
  switch (failure.kind) {
    case WorkerFailure::Kind::kStopped:
      return absl::StrCat(who, " has been stopped by a signal for ", stalled);
    case WorkerFailure::Kind::kIdle:
      return absl::StrCat(who, " hangs: it has been idle for ", stalled);
    case WorkerFailure::Kind::kOverdue:
      return absl::StrCat(who,
                          failure.secondary ? " has waited for its peers for "
                                            : " hangs: it has made no progress for ",
                          stalled);
    default:
      return absl::StrCat(who, failure.secondary ? " lost a peer and" : "",
                          failure.signal != 0 ? " was ended by signal " : " exited with code ",
                          failure.signal != 0 ? failure.signal : failure.exit_code);
  }
}

std::string_view ToString(RestartCause::Kind kind) {
  constexpr std::array kNames = {"unknown", "exit", "hang", "node-lost", "check", "drain"};
  return kNames[static_cast<std::size_t>(kind) % kNames.size()];
}

std::string_view ToString(WorkerActivity::Kind kind) {
  constexpr std::array kNames = {"waiting", "busy",          "idle",
                                 "stopped", "often-waiting", "straggling"};
  return kNames[static_cast<std::size_t>(kind) % kNames.size()];
}

std::string ToString(const WorkerActivity& activity) {
  constexpr std::array kWords = {"waits for its peers",
                                 "is busy while others wait",
                                 "is idle while others wait",
                                 "is stopped by a signal",
                                 "spends much of each step waiting for its peers",
                                 "is a straggler: the others keep waiting for it"};
  return absl::StrCat("rank ", activity.rank, " on ", rendezvous::Show(activity.node), " ",
                      kWords[static_cast<std::size_t>(activity.kind) % kWords.size()],
                      activity.detail.empty() ? "" : " in " + core::Quote(activity.detail));
}

absl::StatusOr<JobStatus> GetJobStatus(const Store& store, std::string_view job,
                                       const CallOptions& options) {
  if (absl::Status check = CheckJob(job); !check.ok()) return check;
  const core::Client client = ClientIn(store, job);
  return core::Await<JobStatus>(client.connection(), [&](Done<JobStatus> done) {
    return rendezvous::ReadStatus(client, std::string(job), {}, options, std::move(done));
  });
}

Subscription SubscribeToJob(const Store& store, std::string_view job,
                            absl::AnyInvocable<void(absl::StatusOr<JobStatus>)> callback) {
  using Update = absl::StatusOr<JobStatus>;
  return core::Subscribe<Update>(store, std::move(callback), [&](core::Emitter<Update> emit) {
    if (absl::Status check = CheckJob(job); !check.ok()) {
      emit(check);
      return core::Pending();
    }
    return rendezvous::WatchStatus(ClientIn(store, job), std::string(job),
                                   [emit](Update status) { emit(std::move(status)); });
  });
}

absl::StatusOr<std::vector<std::string>> ListJobs(const Store& store, const CallOptions& options) {
  const Store jobs = store.WithPrefix(rendezvous::kJobsPrefix);
  const rendezvous::Budget budget(core::Access::ClientOf(store), options);
  std::vector<std::string> ids;
  // A job may have thousands of keys, so each page starts past the last job of the one before.
  constexpr int kPageKeys = 256;
  for (KeyRange rest = KeyRange::Prefix("");;) {
    const absl::StatusOr<ListResult> page =
        jobs.List(rest, {.limit = kPageKeys, .keys_only = true, .call = budget.Rest()});
    if (!page.ok()) return page.status();
    for (const KeyValue& kv : page->kvs) {
      const std::size_t slash = kv.key.find('/');
      if (slash == std::string::npos) {
        rest = KeyRange::From(core::KeyAfter(kv.key));
        continue;
      }
      const std::string segment = kv.key.substr(0, slash);
      rest = KeyRange::From(segment + static_cast<char>('/' + 1));
      std::optional<std::string> id = rendezvous::Unescape(segment);
      if (id && (ids.empty() || ids.back() != *id)) ids.push_back(*std::move(id));
    }
    if (!page->more) break;
  }
  rendezvous::SortNaturally(ids);
  return ids;
}

}  // namespace muster
