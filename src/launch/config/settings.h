// ParseLaunchOptions, with what the command needs for its help and its dry run.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/container.h"
#include "muster/launcher.h"

namespace muster::launch {

struct LaunchFlag {
  std::string name{};   // Without the leading dashes.
  std::string value{};  // What the help calls its value. Empty for a switch.
  std::string help{};
};

// muster's own spelling of each flag that ParseLaunchSettings knows.
std::vector<LaunchFlag> LaunchFlags();

struct Setting {
  std::string name{};    // One of LaunchFlags.
  std::string value{};   // As that flag would take it. Empty: not set.
  std::string source{};  // "--rdzv_id", "PET_NNODES", "SLURM_NODEID", "default"...
};

struct LaunchSettings {
  LaunchOptions options{};  // Its store_url is empty if no store is named.
  std::vector<Setting> settings{};
  std::map<std::string, std::string> extra{};  // The caller's own flags. A switch is true or false.
  bool dry_run = false;
  bool help = false;  // --help was given, and nothing else here is filled in.
};

absl::StatusOr<LaunchSettings> ParseLaunchSettings(const std::vector<std::string>& words,
                                                   const Environment& env,
                                                   const std::vector<LaunchFlag>& extra_flags = {});

// Slurm's "node[001,007-009],gpu2", in order. InvalidArgument past 32,768 names or 255 bytes in
// one.
absl::StatusOr<std::vector<std::string>> ExpandHostList(std::string_view list);

}  // namespace muster::launch
