// ParseLaunchOptions, with what the command needs for its help and its dry run.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/arguments.h"
#include "muster/container.h"
#include "muster/launcher.h"

namespace muster::launch {

// What `muster sync` shares with a launcher: the flags that describe a node, and their reader.
std::vector<core::Option> NodeFlags();
absl::Status ReadNodeSettings(core::Arguments& raw, LaunchOptions& options);

// All of a launcher's flags.
std::vector<core::Option> LaunchFlags();

struct LaunchSettings {
  LaunchOptions options{};      // Its store_url is empty if no store is named.
  core::Arguments arguments{};  // Each setting as its flag would take it, and where it came from.
  bool dry_run = false;
  bool help = false;  // --help was given, and nothing else here is filled in.
};

absl::StatusOr<LaunchSettings> ParseLaunchSettings(const std::vector<std::string>& words,
                                                   const Environment& env,
                                                   const std::vector<core::Option>& own_flags = {});

// The "master" and the "job" that a launcher of several nodes would take from `env`, if any.
absl::StatusOr<core::Arguments> LocateJob(const Environment& env);
// Whether a launcher may have made `id` of the one that a scheduler implies, by adding its Slurm
// step or a lone node's suffix.
bool IsRunOf(const std::string& implied_id, std::string id);

// Slurm's "node[001,007-009],gpu2", in order. InvalidArgument past 32,768 names or 255 bytes in
// one.
absl::StatusOr<std::vector<std::string>> ExpandHostList(std::string_view list);

}  // namespace muster::launch
