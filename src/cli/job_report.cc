#include "cli/job_report.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/text.h"

namespace muster::cli {
namespace {

using rendezvous::FormatTime;

std::string FailureText(const char* title, const WorkerFailure& failure) {
  std::string text = absl::StrCat("\n", title, ", in generation ", failure.generation, ": ",
                                  Readable(ToString(failure)), "\n");
  std::string said = failure.stderr_tail;
  if (said.find(failure.detail) == std::string::npos) said += "\n" + failure.detail;
  for (const absl::string_view line : absl::StrSplit(said, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&text, "  | ", Readable({line.data(), line.size()}), "\n");
  }
  return text;
}

std::string Nodes(const JobStatus& status) {
  const auto alive = std::count_if(status.peers.begin(), status.peers.end(),
                                   [](const PeerStatus& peer) { return peer.alive; });
  if (status.max_peers == 0) return absl::StrCat(alive);
  const bool elastic = status.min_peers != status.max_peers;
  return absl::StrCat(alive, "/", elastic ? absl::StrCat(status.min_peers, ":") : "",
                      status.max_peers);
}

std::string Rounded(Duration span) {
  return core::FormatDuration(
      span < std::chrono::minutes(1) ? span : std::chrono::round<std::chrono::seconds>(span));
}

std::string HealthText(const JobStatus& status) {
  std::string text;
  if (const auto& cause = status.cause) {
    absl::StrAppend(&text, "\nWhat ended generation ", cause->generation, " (",
                    std::string(ToString(cause->kind)), "): ", Readable(cause->message), "\n");
  }
  if (!status.activity.empty()) text += '\n';
  for (const WorkerActivity& one : status.activity) {
    absl::StrAppend(&text, "Since ", FormatTime(one.since), ", ", Readable(ToString(one)), "\n");
  }
  const TimeAccount& time = status.time;
  if (time.running == Duration()) return text;
  absl::StrAppendFormat(&text, "\nWorkers ran for %s, which is %.1f%% of the time.\n",
                        Rounded(time.running), 100 * time.uptime_share());
  std::vector<Row> lost = {{"TIME LOST", "TO"}, {Rounded(time.forming), "forming"}};
  if (time.paused > Duration()) lost.push_back({Rounded(time.paused), "pauses"});
  for (const auto& [kind, span] : time.lost_by_cause)
    lost.push_back({Rounded(span), "cause " + Printable(kind)});
  for (const auto& [node, span] : time.lost_by_node)
    lost.push_back({Rounded(span), "of that, node " + Printable(node)});
  return time.lost() > Duration() ? text + '\n' + FormatTable(lost) : text;
}

}  // namespace

Row SummaryHeading() {
  return {"JOB", "STATE", "GENERATION", "NODES", "WAITING", "RESTARTS", "MESSAGE"};
}

Row Summary(const JobStatus& status) {
  return {Printable(status.job),
          std::string(ToString(status.state)),
          absl::StrCat(status.generation),
          Nodes(status),
          absl::StrCat(status.waiting.size()),
          absl::StrCat(status.restarts, "/", status.max_restarts),
          Readable(status.message)};
}

std::string StatusText(const JobStatus& status) {
  std::string text = FormatTable({SummaryHeading(), Summary(status)});

  std::vector<Row> nodes = {{"RANK", "NODE", "STATE"}};
  std::vector<std::string> waiting = status.waiting;
  for (const PeerStatus& peer : status.peers) {
    const char* state = peer.alive ? "alive" : "gone";
    if (peer.finished) state = "finished";
    if (std::erase(waiting, peer.name) > 0) state = "waiting";
    nodes.push_back({absl::StrCat(peer.rank), Printable(peer.name), state});
  }
  for (const std::string& name : waiting) nodes.push_back({"-", Printable(name), "waiting"});
  for (const std::string& name : status.quarantined)
    nodes.push_back({"-", Printable(name), "quarantined"});
  for (const std::string& name : status.drained) nodes.push_back({"-", Printable(name), "drained"});
  if (nodes.size() > 1) text += "\n" + FormatTable(nodes);

  std::vector<Row> events = {{"TIME", "GENERATION", "EVENT", "DETAIL"}};
  for (const JobEvent& event : status.events) {
    events.push_back({FormatTime(event.time), absl::StrCat(event.generation), Printable(event.kind),
                      Readable(event.message)});
  }
  if (events.size() > 1) text += "\n" + FormatTable(events);
  text += HealthText(status);

  const std::optional<WorkerFailure>& first = status.first_failure;
  const std::optional<WorkerFailure>& last = status.last_failure;
  if (first) text += FailureText("First failure", *first);
  if (last && (!first || last->generation != first->generation)) {
    text += FailureText("Last failure", *last);
  }
  return text;
}

}  // namespace muster::cli
