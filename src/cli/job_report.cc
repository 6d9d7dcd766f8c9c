#include "cli/job_report.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace muster::cli {
namespace {

// RFC 3339, in UTC.
std::string FormatTime(std::chrono::system_clock::time_point time) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", &parts);
  const auto millis = std::chrono::floor<Duration>(time.time_since_epoch()).count() % 1000;
  return absl::StrFormat("%s.%03dZ", text.data(), millis);
}

Json FailureJson(const WorkerFailure& failure) {
  Json json = Json::Object();
  json.Set("node", failure.node).Set("rank", failure.rank).Set("exit_code", failure.exit_code);
  json.Set("signal", failure.signal).Set("generation", failure.generation);
  json.Set("stderr_tail", failure.stderr_tail);
  return json;
}

std::string FailureText(const char* title, const WorkerFailure& failure) {
  std::string text = absl::StrCat("\n", title, ", in generation ", failure.generation, ": ",
                                  Readable(ToString(failure)), "\n");
  for (const absl::string_view line :
       absl::StrSplit(failure.stderr_tail, '\n', absl::SkipEmpty())) {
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

}  // namespace

Json StatusJson(const JobStatus& status) {
  Json peers = Json::Array();
  for (const PeerStatus& peer : status.peers) {
    Json item = Json::Object();
    item.Set("name", peer.name).Set("rank", peer.rank);
    item.Set("alive", peer.alive).Set("finished", peer.finished);
    peers.Append(item);
  }
  Json events = Json::Array();
  for (const JobEvent& event : status.events) {
    Json item = Json::Object();
    item.Set("time", FormatTime(event.time)).Set("generation", event.generation);
    item.Set("kind", event.kind).Set("peer", event.peer).Set("message", event.message);
    events.Append(item);
  }
  Json json = Json::Object();
  json.Set("job", status.job).Set("state", ToString(status.state));
  json.Set("generation", status.generation).Set("restarts", status.restarts);
  json.Set("peers", peers).Set("waiting", status.waiting);
  json.Set("events", events).Set("message", status.message);
  json.Set("max_restarts", status.max_restarts);
  json.Set("min_nodes", status.min_peers).Set("max_nodes", status.max_peers);
  if (status.first_failure) json.Set("first_failure", FailureJson(*status.first_failure));
  if (status.last_failure) json.Set("last_failure", FailureJson(*status.last_failure));
  return json;
}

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
  if (nodes.size() > 1) text += "\n" + FormatTable(nodes);

  std::vector<Row> events = {{"TIME", "GENERATION", "EVENT", "DETAIL"}};
  for (const JobEvent& event : status.events) {
    events.push_back({FormatTime(event.time), absl::StrCat(event.generation), Printable(event.kind),
                      Readable(event.message)});
  }
  if (events.size() > 1) text += "\n" + FormatTable(events);

  const std::optional<WorkerFailure>& first = status.first_failure;
  const std::optional<WorkerFailure>& last = status.last_failure;
  if (first) text += FailureText("First failure", *first);
  if (last && (!first || last->generation != first->generation)) {
    text += FailureText("Last failure", *last);
  }
  return text;
}

}  // namespace muster::cli
