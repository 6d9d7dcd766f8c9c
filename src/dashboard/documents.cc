#include "dashboard/documents.h"

#include <algorithm>

#include "base/percent.h"
#include "base/status.h"
#include "dashboard/metrics.h"
#include "muster/job.h"
#include "rendezvous/job_json.h"

namespace muster::dashboard {
namespace {

using core::Json;
using rendezvous::FormatTime;

constexpr std::size_t kMaxStackGroups = 64;

// Otherwise the fault is one job's, and must not hide the others.
bool IsStoresFault(const absl::Status& error) {
  return IsUnreachable(error) || IsStoreReset(error) || absl::IsCancelled(error) ||
         absl::IsUnauthenticated(error);
}

Json Unreadable(const std::string& job, const absl::Status& error) {
  Json json = Json::Object();
  json.Set("job", job).Set("state", absl::IsNotFound(error) ? "missing" : "unreadable");
  return json.Set("message", core::MessageOf(error));
}

Json Summary(const JobStatus& status) {
  const auto alive = std::count_if(status.peers.begin(), status.peers.end(),
                                   [](const PeerStatus& peer) { return peer.alive; });
  std::vector<std::string> activity;
  for (const WorkerActivity& one : status.activity) activity.emplace_back(ToString(one.kind));
  Json json = Json::Object();
  json.Set("job", status.job).Set("state", ToString(status.state)).Set("message", status.message);
  json.Set("generation", status.generation).Set("alive", alive).Set("max_nodes", status.max_peers);
  json.Set("restarts", status.restarts).Set("max_restarts", status.max_restarts);
  json.Set("uptime_share", status.time.uptime_share()).Set("lost_ms", status.time.lost().count());
  return json.Set("activity", activity);
}

Json RoundJson(const PastRound& round) {
  Json json = Json::Object();
  json.Set("generation", round.generation).Set("nodes", round.nodes);
  json.Set("started", FormatTime(round.started)).Set("ended", FormatTime(round.ended));
  if (round.cause) json.Set("cause", rendezvous::CauseJson(*round.cause));
  if (round.failure) json.Set("failure", rendezvous::FailureJson(*round.failure));
  return json;
}

Json StackJson(const StackGroup& group) {
  Json json = Json::Object();
  return json.Set("ranks", ToString(StackGroup{.ranks = group.ranks})).Set("stack", group.stack);
}

absl::StatusOr<std::vector<StackGroup>> StacksOf(const std::string& job, std::int64_t generation,
                                                 const Store& store, const CallOptions& call) {
  const auto rounds = GetPastRounds(store, job, call);
  if (!rounds.ok()) return rounds.status();
  for (const PastRound& round : *rounds) {
    if (round.generation == generation && round.cause) {
      return GetStacks(store, job, *round.cause, call);
    }
  }
  return std::vector<StackGroup>();
}

}  // namespace

absl::StatusOr<Document> ReadJobs(const Store& store, const CallOptions& call) {
  const auto ids = ListJobs(store, call);
  if (!ids.ok()) return ids.status();
  Json jobs = Json::Array();
  Metrics metrics;
  for (const std::string& id : *ids) {
    const absl::StatusOr<JobStatus> status = GetJobStatus(store, id, call);
    if (IsStoresFault(status.status())) return status.status();
    if (absl::IsNotFound(status.status())) continue;
    Json job = status.ok() ? Summary(*status) : Unreadable(id, status.status());
    jobs.Append(job.Set("link", core::PercentEncode(id)));  // An id need not be UTF-8.
    status.ok() ? metrics.AddJob(*status) : metrics.AddUnreadableJob(id);
  }
  return Document{jobs, metrics.Text()};
}

absl::StatusOr<Document> ReadJob(const std::string& job, const Store& store,
                                 const CallOptions& call) {
  const absl::StatusOr<JobStatus> status = GetJobStatus(store, job, call);
  if (IsStoresFault(status.status())) return status.status();
  if (!status.ok()) return Document{Unreadable(job, status.status())};
  const auto past = GetPastRounds(store, job, call);
  if (IsStoresFault(past.status())) return past.status();

  Json rounds = Json::Array();
  if (past.ok()) {
    for (const PastRound& round : *past) rounds.Append(RoundJson(round));
  }
  Json pauses = Json::Array();
  for (const auto& [began, ended] : status->pauses) {
    pauses.Append(Json::Object().Set("began", FormatTime(began)).Set("ended", FormatTime(ended)));
  }
  Json json = rendezvous::StatusJson(*status);
  json.Set("rounds", rounds).Set("rounds_error", core::MessageOf(past.status()));
  json.Set("pauses", pauses).Set("now", FormatTime(std::chrono::system_clock::now()));
  if (status->round_started) json.Set("round_started", FormatTime(*status->round_started));
  return Document{json};
}

absl::StatusOr<Document> ReadStacks(const std::string& job, std::int64_t generation,
                                    const Store& store, const CallOptions& call) {
  const auto stacks = StacksOf(job, generation, store, call);
  if (IsStoresFault(stacks.status())) return stacks.status();
  const std::size_t total = stacks.ok() ? stacks->size() : 0;
  const std::size_t shown = std::min(total, kMaxStackGroups);
  Json groups = Json::Array();
  for (std::size_t i = 0; i < shown; ++i) groups.Append(StackJson((*stacks)[i]));
  Json json = Json::Object();
  json.Set("groups", groups).Set("left_out", total - shown);
  return Document{json.Set("message", core::MessageOf(stacks.status()))};
}

}  // namespace muster::dashboard
