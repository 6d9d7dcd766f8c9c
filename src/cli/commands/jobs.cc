#include "base/status.h"
#include "cli/command.h"
#include "cli/job_report.h"

namespace muster::cli {
namespace {

absl::StatusOr<int> Jobs(Invocation& invocation) {
  const auto store = invocation.OpenStore();
  if (!store.ok()) return store.status();
  const auto ids = ListJobs(*store, invocation.call());
  if (!ids.ok()) return ids.status();
  std::vector<Row> rows = {SummaryHeading()};
  Json list = Json::Array();
  for (const std::string& id : *ids) {
    const auto status = GetJobStatus(*store, id, invocation.call());
    if (absl::IsNotFound(status.status())) continue;
    if (status.ok()) {
      rows.push_back(Summary(*status));
      list.Append(StatusJson(*status));
      continue;
    }
    // One bad record must not hide the other jobs.
    if (!absl::IsDataLoss(status.status()) && !absl::IsFailedPrecondition(status.status())) {
      return status.status();
    }
    const std::string error = core::MessageOf(status.status());
    rows.push_back({Printable(id), "unreadable", "-", "-", "-", "-", Readable(error)});
    Json item = Json::Object();
    item.Set("job", id).Set("state", "unreadable").Set("message", error);
    list.Append(item);
  }
  return Print(invocation.arguments().Flag("json") ? list.Line() : FormatTable(rows));
}

const Registered kJobs({.name = "jobs",
                        .summary = "List the jobs that the store has a record of",
                        .options = {{"json", "", "Print an array of what status --json prints"}},
                        .run = Jobs});

}  // namespace
}  // namespace muster::cli
