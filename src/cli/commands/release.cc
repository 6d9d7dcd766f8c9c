#include "cli/command.h"
#include "muster/launcher.h"

namespace muster::cli {
namespace {

absl::StatusOr<int> Release(Invocation& invocation) {
  const absl::StatusOr<Store> store = invocation.OpenSharedStore();
  if (!store.ok()) return store.status();
  const Arguments& given = invocation.arguments();
  const absl::Status done = ReleaseDeadNode(*store, given.Text("JOB"), given.Text("NODE"),
                                            given.Text("ID"), invocation.call());
  if (done.ok()) return kExitDone;
  return absl::IsFailedPrecondition(done) ? WithExitCode(done, kExitNo) : AbsenceIsNo(done);
}

const Registered kRelease(
    {.name = "release",
     .summary = "End the lease of a launcher that was killed on this machine",
     .arguments = {"JOB", "NODE", "ID"},
     .details = "A launcher's guard runs this, and supplies the arguments. It waits until the\n"
                "launcher's workers are gone, and exits with 1 if they are not.",
     .run = Release});

}  // namespace
}  // namespace muster::cli
