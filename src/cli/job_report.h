// A job's status, for people and for programs.
#pragma once

#include <string>

#include "cli/output.h"
#include "rendezvous/job_json.h"

namespace muster::cli {

using rendezvous::StatusJson;

std::string StatusText(const JobStatus& status);

// For a table of jobs.
Row SummaryHeading();
Row Summary(const JobStatus& status);

}  // namespace muster::cli
