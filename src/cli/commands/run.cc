#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/shell.h"
#include "base/status.h"
#include "base/terminal.h"
#include "base/text.h"
#include "base/worker.h"
#include "cli/command.h"
#include "cli/hosting.h"
#include "cli/progress_display.h"
#include "cli/signals.h"
#include "launch/config/settings.h"
#include "launch/output/async_writer.h"
#include "muster/connect.h"
#include "muster/errors.h"
#include "muster/log.h"

namespace muster::cli {
namespace {

using launch::LaunchSettings;

constexpr int kWorkersWithinUsualLimit = 32;

// The other switches, and other launchers' flags, show in the settings that they change.
bool IsShown(const Option& flag) {
  return !flag.help.empty() && (!flag.value.empty() || flag.name == "run-in-doubt");
}

absl::StatusOr<int> PrintSettings(const LaunchSettings& settings) {
  constexpr std::size_t kWidest = 60;
  std::vector<Row> rows = {{"SETTING", "VALUE", "FROM"}};
  for (const Option& flag : launch::LaunchFlags()) {
    if (!IsShown(flag)) continue;
    const std::string& name = flag.name;
    const core::Value* given = settings.arguments.Get(name);
    const std::string value = given ? given->text : "", source = given ? given->source : "default";
    const bool cut = name == "expect" && value.size() > kWidest;
    const std::string shown = cut ? value.substr(0, kWidest) + "..." : value;
    rows.push_back({name, value.empty() ? "-" : Printable(shown), Printable(source)});
  }
  return Print(FormatTable(rows) + "\ncommand: " + core::ShellWords(settings.options.argv) + "\n");
}

// In muster's own spelling, which is also how the command for the other nodes is printed.
Arguments AsArguments(const LaunchSettings& settings) {
  Arguments arguments{.program = settings.options.argv};
  std::vector<Option> kept = launch::LaunchFlags();
  std::erase_if(kept, std::not_fn(IsShown));
  for (const Option& option : SharedOptions()) kept.push_back(option);
  for (const Option& option : kept) {
    const core::Value* value = settings.arguments.Get(option.name);
    if (value != nullptr && value->origin != core::Origin::kDefault)
      arguments.Set(option.name, *value);
  }
  return arguments;
}

// The launcher that signals go to, while there is one. Thread-safe.
class SignalTarget {
 public:
  void Attach(Launcher* launcher) {
    const std::lock_guard lock(mutex_);
    launcher_ = launcher;
  }

  bool PassOn(int signal) {
    const std::lock_guard lock(mutex_);
    if (launcher_ == nullptr) return false;
    if (signal == SIGUSR1 || signal == SIGUSR2) {
      launcher_->Signal(signal);
    } else {
      signal == SIGKILL ? launcher_->Kill() : launcher_->Stop(signal);
    }
    return true;
  }

 private:
  std::mutex mutex_;
  Launcher* launcher_ = nullptr;
};

// The workers' output may have filled a console that nobody reads.
void TellUnlessStuck(const std::string& message) {
  FlushLog();
  const auto writer = launch::AsyncWriter::Start([] {});
  if (!writer.ok()) return Tell(message);
  core::Fd console(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  (*writer)->Write(std::make_shared<launch::Destination>(
                       launch::Destination{std::move(console), "stderr", true}),
                   "muster: " + core::Harmless(message) + "\n");
  (*writer)->Flush(StopToken());
}

absl::StatusOr<int> Launch(Invocation& invocation, LaunchOptions options, SignalTarget& signals) {
  if (options.workers > kWorkersWithinUsualLimit) RaiseDescriptorLimit();
  // The master's name may not exist until its machine has started.
  const auto deadline = std::chrono::steady_clock::now() + options.join_timeout;
  absl::StatusOr<Store> store;
  do {
    store = invocation.OpenJobStore("run", options);
  } while (IsUnreachable(store.status()) && std::chrono::steady_clock::now() < deadline);
  if (!store.ok()) return store.status();

  options.node.hosts_store = invocation.hosts_store();
  invocation.SetReleaseCommand(options);
  if (options.store_url.empty()) options.store_url = CurrentEnvironment()["ETCDCTL_ENDPOINTS"];
  options.store_url = invocation.arguments().Find("endpoints").value_or(options.store_url);
  options.begin_generation = [&](std::int64_t generation, const CallOptions& call) {
    return invocation.BeginGeneration(generation, call);
  };
  std::optional<ProgressDisplay> display;
  core::Worker painter("muster-progress");  // A console that hangs must not hold up the job.
  options.on_progress = [&](const std::optional<Progress>& progress) {
    painter.Post([&display, progress] {
      if (!progress) return display.reset();
      (display ? *display : display.emplace()).Update(*progress);
    });
  };
  absl::StatusOr<Launcher> launcher = Launcher::Create(*store, std::move(options));
  if (absl::IsNotFound(launcher.status())) return WithExitCode(launcher.status(), kExitNotFound);
  if (absl::IsPermissionDenied(launcher.status())) {
    return WithExitCode(launcher.status(), kExitCannotRun);
  }
  if (!launcher.ok()) return launcher.status();

  signals.Attach(&*launcher);
  const absl::StatusOr<LaunchResult> result = launcher->Run({.stop = StopToken()});
  signals.Attach(nullptr);
  if (!result.ok()) return invocation.CauseOf(result.status());
  const bool silent = result->exit_code == kExitBrokenPipe && !result->failure;
  if (!silent) invocation.FinishJob();
  if (result->exit_code != kExitDone && !silent) TellUnlessStuck(result->report);
  return result->exit_code;
}

// Says what went wrong before a host settles down to serve the others.
int LaunchAndClose(Invocation& invocation, const LaunchOptions& options, SignalTarget& signals) {
  const absl::StatusOr<int> result = Launch(invocation, options, signals);
  int code = result.ok() ? *result : ExitCodeFor(result.status());
  if (!result.ok() && StopToken().stop_requested()) {
    code = kExitSignalBase + StopSignal();
  } else if (!result.ok()) {
    TellUnlessStuck(core::MessageOf(result.status()));
  }
  // The timeout is for joining. Others may train on this node's store for much longer.
  const bool never_formed = code == kExitTimedOut && options.finish_timeout == kForever;
  if (!never_formed) invocation.ForgetTimeout();
  invocation.CloseStore(code);
  return code;
}

absl::StatusOr<int> Run(Invocation& unparsed) {
  const absl::StatusOr<LaunchSettings> settings = launch::ParseLaunchSettings(
      unparsed.arguments().program, CurrentEnvironment(), SharedOptions());
  if (!settings.ok()) return settings.status();
  if (settings->help) return Print(CommandHelp(Commands().at("run")));

  SignalTarget signals;
  absl::StatusOr<Invocation> invocation = Invocation::Create(AsArguments(*settings));
  if (!invocation.ok()) return invocation.status();
  const MasterOptions& node = settings->options.node;
  if (!invocation->arguments().Get("ttl") && node.heartbeat_ttl != MasterOptions{}.heartbeat_ttl) {
    core::Log(LogLevel::kInfo,
              absl::StrCat("the TTL is ", core::FormatDuration(node.heartbeat_ttl), ", to suit ",
                           node.max_peers, " nodes; --ttl sets another"));
  }
  if (settings->dry_run) return PrintSettings(*settings);
  int code = 0;
  const absl::Status ran =
      RunTakingSignals([&] { code = LaunchAndClose(*invocation, settings->options, signals); },
                       [&](int signal) { return signals.PassOn(signal); });
  if (!ran.ok()) return ran;
  return code;
}

Command RunCommand() {
  std::vector<Option> options = launch::LaunchFlags();
  std::erase_if(options, [](const Option& option) { return option.name == "master"; });
  return {.name = "run",
          .summary = "Start this node's workers of a job, and restart them on any change",
          .options = std::move(options),
          .takes_program = true,
          .details =
              "torchrun's and Paddle's flags and variables work too, and under Slurm or\n"
              "Kubernetes the size, rank, master and job id come from the environment. A .py file\n"
              "runs under Python. If the job fails, the exit code is the first failed worker's.",
          .run = Run,
          .parses_itself = true};
}

const Registered kRun(RunCommand());

}  // namespace
}  // namespace muster::cli
