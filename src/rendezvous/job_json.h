// A job's records as JSON, in the form that docs/command.md gives.
#pragma once

#include <chrono>
#include <string>

#include "base/json.h"
#include "muster/job.h"

namespace muster::rendezvous {

// RFC 3339, in UTC.
std::string FormatTime(std::chrono::system_clock::time_point time);

core::Json EventJson(const JobEvent& event);
core::Json FailureJson(const WorkerFailure& failure);
core::Json CauseJson(const RestartCause& cause);
core::Json StatusJson(const JobStatus& status);

}  // namespace muster::rendezvous
