#include "cli/command.h"
#include "cli/job_finder.h"

namespace muster::cli {
namespace {

const Registered kDrain(
    {.name = "drain",
     .summary = "Move a node's rank to a spare, with time to checkpoint",
     .arguments = {"JOB", "NODE"},
     .details = "All workers get SIGTERM, and no restart is spent. The node takes no rank until\n"
                "`muster admit`. Exits with 1 if the job cannot go on without it.",
     .run = [](Invocation& invocation) { return ActOnNode(invocation, DrainNode); }});

}  // namespace
}  // namespace muster::cli
