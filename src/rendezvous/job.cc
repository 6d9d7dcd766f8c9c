#include "muster/job.h"

#include <utility>

#include "absl/strings/str_cat.h"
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
  return failure.signal != 0 ? absl::StrCat(who, " was ended by signal ", failure.signal)
                             : absl::StrCat(who, " exited with code ", failure.exit_code);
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
