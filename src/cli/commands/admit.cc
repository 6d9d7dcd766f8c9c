#include "cli/command.h"
#include "cli/job_finder.h"

namespace muster::cli {
namespace {

const Registered kAdmit(
    {.name = "admit",
     .summary = "Undo a node's drain or quarantine",
     .arguments = {"JOB", "NODE"},
     .details = "The node becomes a spare. Exits with 1 if the job has no such node, or if the\n"
                "node has failed its own check.",
     .run = [](Invocation& invocation) { return ActOnNode(invocation, AdmitNode); }});

}  // namespace
}  // namespace muster::cli
