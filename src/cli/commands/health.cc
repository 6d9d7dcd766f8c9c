#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "cli/command.h"

namespace muster::cli {
namespace {

using Statuses = std::vector<EndpointStatus>;

bool Answered(const EndpointStatus& status) { return status.error.ok(); }

bool Healthy(const EndpointStatus& status) {
  return Answered(status) && status.has_leader && status.alarms.empty();
}

const char* Verdict(const EndpointStatus& status) {
  return !Healthy(status) ? "unhealthy" : status.learner ? "learner" : "healthy";
}

// As etcdctl prints ids. As numbers they would be too large for many readers of JSON.
std::string Hex(std::uint64_t id) { return absl::StrFormat("%x", id); }

std::string AsJson(const Statuses& statuses) {
  Json list = Json::Array();
  for (const EndpointStatus& status : statuses) {
    Json item = Json::Object();
    item.Set("endpoint", status.endpoint).Set("healthy", Healthy(status));
    if (Answered(status) && status.restricted) {
      // The rest is left out, since zeros would be taken for facts.
      if (status.member_id != 0) item.Set("member", Hex(status.member_id));
      item.Set("alarms", status.alarms).Set("learner", status.learner).Set("restricted", true);
    } else if (Answered(status)) {
      item.Set("member", Hex(status.member_id));
      item.Set("leader", status.leader_id == 0 ? "" : Hex(status.leader_id));
      item.Set("is_leader", status.leader_id == status.member_id).Set("version", status.version);
      item.Set("revision", status.revision).Set("database_bytes", status.database_bytes);
      item.Set("latency_us", status.latency.count()).Set("learner", status.learner);
      item.Set("alarms", status.alarms);
    } else {
      item.Set("error", core::MessageOf(status.error));
    }
    list.Append(std::move(item));
  }
  return list.Line();
}

std::string AsTable(const Statuses& statuses) {
  std::vector<Row> rows = {
      {"ENDPOINT", "HEALTH", "MEMBER", "LEADER", "VERSION", "LATENCY", "ALARMS"}};
  for (const EndpointStatus& status : statuses) {
    if (!Answered(status)) {
      rows.push_back({status.endpoint, "failed", Readable(core::MessageOf(status.error))});
      continue;
    }
    const std::chrono::duration<double, std::milli> latency = status.latency;
    Row row = {status.endpoint,
               Verdict(status),
               Hex(status.member_id),
               status.leader_id == 0 ? "none" : Hex(status.leader_id),
               Printable(status.version),
               absl::StrFormat("%.1fms", latency.count()),
               status.alarms.empty() ? "none" : Printable(absl::StrJoin(status.alarms, ","))};
    if (status.restricted) row[3] = row[4] = "?";
    if (status.restricted && status.member_id == 0) row[2] = row[5] = row[6] = "?";
    rows.push_back(std::move(row));
  }
  return FormatTable(rows);
}

absl::StatusOr<int> Health(Invocation& invocation) {
  const auto etcd = invocation.OpenEtcd();
  if (!etcd.ok()) return etcd.status();
  const auto statuses = etcd->Health(invocation.call());
  if (!statuses.ok()) return statuses.status();
  auto printed =
      Print(invocation.arguments().Flag("json") ? AsJson(*statuses) : AsTable(*statuses));
  if (!printed.ok() || std::all_of(statuses->begin(), statuses->end(), Healthy)) return printed;
  if (std::any_of(statuses->begin(), statuses->end(), Answered)) return kExitNo;
  const int code = ExitCodeFor(statuses->front().error);
  return code == kExitTimedOut ? kExitUnreachable : code;
}

const Registered kHealth(
    {.name = "health",
     .summary = "Show each etcd endpoint's leader, version, latency and alarms",
     .options = {{"json", "", "Print a JSON array, with an object for each endpoint"}},
     .details = "Exits with 0 if every endpoint answers, has a leader and has no alarm; with 1 if\n"
                "some answer, but that is not so; and if none answers, with the first one's error.",
     .run = Health});

}  // namespace
}  // namespace muster::cli
