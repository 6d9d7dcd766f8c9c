#include "rendezvous/job_json.h"

#include "absl/time/time.h"

namespace muster::rendezvous {
namespace {

using core::Json;

Json SpansJson(const std::map<std::string, Duration>& spans, const char* label) {
  Json json = Json::Array();
  for (const auto& [name, span] : spans)
    json.Append(Json::Object().Set(label, name).Set("ms", span.count()));
  return json;
}

void AddHealth(const JobStatus& status, Json& json) {
  if (status.cause) json.Set("cause", CauseJson(*status.cause));
  Json activity = Json::Array();
  for (const WorkerActivity& one : status.activity) {
    Json item = Json::Object();
    item.Set("kind", ToString(one.kind)).Set("node", one.node).Set("rank", one.rank);
    activity.Append(item.Set("since", FormatTime(one.since)).Set("detail", one.detail));
  }
  json.Set("quarantined", status.quarantined).Set("drained", status.drained);
  json.Set("activity", activity).Set("uptime_share", status.time.uptime_share());
  Json time = Json::Object();
  time.Set("running_ms", status.time.running.count())
      .Set("forming_ms", status.time.forming.count());
  time.Set("paused_ms", status.time.paused.count()).Set("lost_ms", status.time.lost().count());
  time.Set("lost_by_cause", SpansJson(status.time.lost_by_cause, "kind"));
  json.Set("time", time.Set("lost_by_node", SpansJson(status.time.lost_by_node, "node")));
}

}  // namespace

std::string FormatTime(std::chrono::system_clock::time_point time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(time), absl::UTCTimeZone());
}

Json EventJson(const JobEvent& event) {
  Json json = Json::Object();
  json.Set("time", FormatTime(event.time)).Set("generation", event.generation);
  return json.Set("kind", event.kind).Set("peer", event.peer).Set("message", event.message);
}

Json CauseJson(const RestartCause& cause) {
  Json json = Json::Object();
  json.Set("node", cause.node).Set("rank", cause.rank).Set("kind", ToString(cause.kind));
  return json.Set("generation", cause.generation).Set("message", cause.message);
}

Json FailureJson(const WorkerFailure& failure) {
  Json json = Json::Object();
  json.Set("node", failure.node).Set("rank", failure.rank).Set("exit_code", failure.exit_code);
  json.Set("signal", failure.signal).Set("generation", failure.generation);
  json.Set("stderr_tail", failure.stderr_tail).Set("detail", failure.detail);
  json.Set("hung", failure.kind != WorkerFailure::Kind::kExit);
  return json;
}

Json StatusJson(const JobStatus& status) {
  Json peers = Json::Array();
  for (const PeerStatus& peer : status.peers) {
    Json item = Json::Object();
    item.Set("name", peer.name).Set("rank", peer.rank);
    item.Set("alive", peer.alive).Set("finished", peer.finished);
    peers.Append(item);
  }
  Json events = Json::Array();
  for (const JobEvent& event : status.events) events.Append(EventJson(event));
  Json json = Json::Object();
  json.Set("job", status.job).Set("state", ToString(status.state));
  json.Set("generation", status.generation).Set("restarts", status.restarts);
  json.Set("peers", peers).Set("waiting", status.waiting);
  json.Set("events", events).Set("message", status.message);
  json.Set("max_restarts", status.max_restarts);
  json.Set("min_nodes", status.min_peers).Set("max_nodes", status.max_peers);
  if (status.first_failure) json.Set("first_failure", FailureJson(*status.first_failure));
  if (status.last_failure) json.Set("last_failure", FailureJson(*status.last_failure));
  AddHealth(status, json);
  return json;
}

}  // namespace muster::rendezvous
