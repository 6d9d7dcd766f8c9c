#include "dashboard/metrics.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/percent.h"
#include "base/text.h"
#include "base/utf8.h"

namespace muster::dashboard {
namespace {

// Prometheus drops a whole scrape for one label that is not UTF-8. Such a value is encoded behind
// a mark, as is one that starts with the mark, so that no two names become one.
std::string Label(const char* name, std::string_view value) {
  constexpr char kMark[] = "\xEF\xBF\xBD";  // U+FFFD
  const std::string text =
      core::IsUtf8(value) && !value.starts_with(kMark)
          ? absl::StrReplaceAll(core::ToAbsl(value),
                                {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}})
          : kMark + core::PercentEncode(value);
  return absl::StrCat(name, "=\"", text, "\"");
}

// Prometheus has its own use for the label "job".
std::string JobLabel(std::string_view job) { return Label("job_id", job); }

std::string With(const std::string& labels, const char* name, std::string_view value) {
  return labels + "," + Label(name, value);
}

double Seconds(std::chrono::duration<double> span) { return span.count(); }

}  // namespace

void Metrics::AddStore(std::optional<Duration> age) {
  Add("store_up", "1 if the store could be read, else 0.", "", age ? 1 : 0);
  if (age) Add("store_read_age_seconds", "How long ago the jobs were read.", "", Seconds(*age));
}

void Metrics::AddJob(const JobStatus& status) {
  const std::string job = JobLabel(status.job);
  AddState(job, ToString(status.state));
  AddNodes(job, status);
  AddTime(job, status.time);
  Add("job_generation", "The number of the latest round.", job, status.generation);
  Add("job_restarts", "Restarts spent from the budget.", job, status.restarts);
  Add("job_max_restarts", "The budget of restarts.", job, status.max_restarts);
  for (const WorkerActivity& one : status.activity) {
    const std::string who = With(With(job, "node", one.node), "rank", std::to_string(one.rank));
    Add("job_activity_start_time_seconds", "Since when a worker has been stalled or uneven.",
        With(who, "kind", ToString(one.kind)), Seconds(one.since.time_since_epoch()));
  }
}

void Metrics::AddUnreadableJob(std::string_view job) { AddState(JobLabel(job), "unreadable"); }

void Metrics::AddState(const std::string& job, std::string_view state) {
  for (const char* each :
       {"pending", "running", "completed", "failed", "abandoned", "unreadable"}) {
    Add("job_state", "1 for the job's state, and 0 for the others.", With(job, "state", each),
        state == each ? 1 : 0);
  }
}

void Metrics::AddNodes(const std::string& job, const JobStatus& status) {
  std::map<std::string, std::size_t> counts = {{"alive", 0},
                                               {"finished", 0},
                                               {"gone", 0},
                                               {"waiting", status.waiting.size()},
                                               {"quarantined", status.quarantined.size()},
                                               {"drained", status.drained.size()}};
  for (const PeerStatus& peer : status.peers) {
    ++counts[peer.finished ? "finished" : (peer.alive ? "alive" : "gone")];
  }
  for (const auto& [state, count] : counts) {
    Add("job_nodes", "Nodes by state.", With(job, "state", state), count);
  }
  Add("job_min_nodes", "The fewest nodes that make a round.", job, status.min_peers);
  Add("job_max_nodes", "The most nodes in a round.", job, status.max_peers);
}

void Metrics::AddTime(const std::string& job, const TimeAccount& time) {
  Add("job_uptime_ratio", "The share of the run in which workers ran.", job, time.uptime_share());
  Add("job_running_seconds", "Time in which workers ran.", job, Seconds(time.running));
  Add("job_forming_seconds", "Time before the first round.", job, Seconds(time.forming));
  Add("job_paused_seconds", "Time in which workers were paused.", job, Seconds(time.paused));
  // A series that starts at 0 shows its first rise.
  std::map<std::string, Duration> by_cause = time.lost_by_cause;
  using Kind = RestartCause::Kind;
  for (const Kind kind :
       {Kind::kUnknown, Kind::kExit, Kind::kHang, Kind::kNodeLost, Kind::kCheck, Kind::kDrain}) {
    by_cause.try_emplace(std::string(ToString(kind)));
  }
  for (const auto& [cause, span] : by_cause) {
    Add("job_lost_seconds", "Time lost to restarts, by cause.", With(job, "cause", cause),
        Seconds(span));
  }
  for (const auto& [node, span] : time.lost_by_node) {
    Add("job_node_lost_seconds", "Time lost to restarts, for the nodes that cost the most.",
        With(job, "node", node), Seconds(span));
  }
}

void Metrics::Add(const char* name, const char* help, const std::string& labels, double value) {
  const std::string full = absl::StrCat("muster_", name);
  std::string& text = families_[full];
  if (text.empty()) text = absl::StrCat("# HELP ", full, " ", help, "\n# TYPE ", full, " gauge\n");
  absl::StrAppendFormat(&text, "%s%s %.15g\n", full, labels.empty() ? "" : "{" + labels + "}",
                        value);
}

std::string Metrics::Text() const {
  std::string text;
  for (const auto& [name, family] : families_) text += family;
  return text;
}

}  // namespace muster::dashboard
