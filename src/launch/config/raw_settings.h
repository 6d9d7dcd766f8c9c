// The steps by which flags, variables and a scheduler come to one set of settings.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launch/config/settings.h"

namespace muster::launch {

using core::Origin;
using core::Value;

// Settings as text, each with its origin, by the flag's name in muster's spelling.
using RawSettings = core::Arguments;

// Scripts pass variables that may be empty, and torchrun and Paddle take that for no value.
void DropEmptyFlags(RawSettings& raw);
absl::Status ReadVariables(const Environment& env, RawSettings& raw);
// Refuses what other launchers' flags and variables ask for and muster lacks.
absl::Status CheckNothingLacks(const RawSettings& raw);
// Offers what Slurm or Kubernetes says.
absl::Status ReadScheduler(const Environment& env, RawSettings& raw);
// The node's NodeAddr or NodeHostname in the slurm.conf at `conf`, or else its name.
std::string SlurmNodeAddress(const std::string& conf, const std::string& node);
// Turns other launchers' settings, such as rdzv-endpoint or ips, into muster's. It leaves
// "master-addr" and "master-port" only where workers are to be told them, and may set "is-host".
absl::Status Translate(RawSettings& raw);
// Settles "nproc-per-node" if it depends on the devices, and tells the workers of theirs.
absl::Status ReadDevices(const Environment& env, RawSettings& raw, LaunchOptions& options);

// Of the hexadecimal suffix that makes a lone node's job one of its own.
inline constexpr int kUniqueDigits = 12;

// Whether "nnodes" allows only one node.
bool IsAlone(const RawSettings& raw);
// Without a line end. Empty if it is not set.
std::string Variable(const Environment& env, const std::string& name);
// Trimmed, and without empty items.
std::vector<std::string> SplitList(const std::string& text);
// "host:port", unless `host` has a port already.
std::string WithPort(const std::string& host, const std::string& port);

}  // namespace muster::launch
