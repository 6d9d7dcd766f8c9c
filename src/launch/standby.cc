#include "launch/standby.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "base/shell.h"
#include "base/text.h"
#include "launch/scratch_folder.h"
#include "launch/worker_group.h"

namespace muster::launch {
namespace {

constexpr int kHookWorks = 86;  // _muster_standby.py has the same.
constexpr Duration kTrialLimit{60'000};

// The command's words before its script, -m or -c.
std::vector<std::string> Interpreter(const std::vector<std::string>& argv) {
  auto end = argv.begin() + 1;
  while (end != argv.end() && end->size() > 1 && end->starts_with('-') && *end != "--") {
    const std::size_t last = end->find_first_of("mcWX");
    if (last != std::string::npos && absl::ascii_islower((*end)[last])) {
      std::vector<std::string> words(argv.begin(), end);
      if (last > 1) words.push_back(end->substr(0, last));
      return words;
    }
    end += last == end->size() - 1 && end + 1 != argv.end() ? 2 : 1;
  }
  return {argv.begin(), end};
}

}  // namespace

absl::Status CheckPreload(const LaunchOptions& options) {
  if (options.preload.empty()) return absl::OkStatus();
  for (const std::string& module : options.preload) {
    const auto fits = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
    if (module.empty() || !std::all_of(module.begin(), module.end(), fits)) {
      return absl::InvalidArgumentError("--preload: " + core::Quote(module) +
                                        " is no Python module's name; put commas between them");
    }
  }
  const std::string& program = options.argv[0];
  const std::string name = program.substr(program.rfind('/') + 1);
  if (!name.starts_with("python") ||
      name.find_first_not_of("0123456789.dt", 6) != std::string::npos) {
    return absl::InvalidArgumentError("--preload needs a .py file or a python command, and not " +
                                      core::Quote(program));
  }
  const std::vector<std::string> interpreter = Interpreter(options.argv);
  ContainerSpec trial{.argv = interpreter,
                      .env = WithInherited(options.env),
                      .inherit_env = false,
                      .stdin_path = "/dev/null",
                      .stdout_path = "/dev/null"};
  trial.argv.insert(trial.argv.end(), {"-c", ""});
  trial.env["MUSTER_STANDBY"] = "?";
  const ScratchFolder scratch;
  if (!scratch.AddPython(/*probe=*/false, trial.env)) {
    return absl::FailedPreconditionError("--preload needs a temporary folder; set TMPDIR");
  }
  absl::StatusOr<Container> container = Container::Create(std::move(trial));
  if (!container.ok()) return container.status();
  if (absl::Status started = container->Start(); !started.ok()) return started;
  const absl::StatusOr<ExitStatus> exit = container->Wait({.timeout = kTrialLimit});
  if (!exit.ok() || exit->code == kHookWorks) return exit.status();
  return absl::InvalidArgumentError(
      "--preload cannot work with " + core::ShellWords(interpreter) +
      ", which does not itself get through sitecustomize from PYTHONPATH");
}

std::string StandbyOrders(const Environment& from, const Environment& to) {
  std::string line;
  for (const auto& [name, value] : from) {
    if (!to.contains(name)) line += absl::BytesToHexString(name) + ' ';
  }
  for (const auto& [name, value] : to) {
    if (from.contains(name) && from.at(name) == value) continue;
    line += absl::BytesToHexString(name + "=" + value) + ' ';
  }
  return line;
}

}  // namespace muster::launch
