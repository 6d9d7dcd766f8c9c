// A job's status, for people and for programs.
#pragma once

#include <string>

#include "cli/json.h"
#include "cli/output.h"
#include "muster/job.h"

namespace muster::cli {

Json StatusJson(const JobStatus& status);
std::string StatusText(const JobStatus& status);

// For a table of jobs.
Row SummaryHeading();
Row Summary(const JobStatus& status);

}  // namespace muster::cli
