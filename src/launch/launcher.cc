#include "muster/launcher.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <mutex>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "io/files.h"
#include "launch/event_hook.h"
#include "launch/standby.h"
#include "launch/supervisor_driver.h"
#include "muster/errors.h"
#include "process/on_death.h"

namespace muster {
namespace {

constexpr int kOutputLost = 74;
constexpr int kReaderGone = 141;      // As if by SIGPIPE.
constexpr Duration kSavingPoll{100};  // The store is in this process.

absl::Status CheckOptions(const LaunchOptions& options) {
  if (options.workers < 1 || options.workers > launch::kMaxWorkers) {
    return absl::InvalidArgumentError("a node has from 1 to 1,024 workers");
  }
  if (std::min({options.join_timeout, options.finish_timeout, options.outage_limit,
                options.hang_timeout, options.busy_timeout, options.preemption_grace})
          .count() < 0) {
    return absl::InvalidArgumentError("a timeout is negative");
  }
  const std::string& host = options.node.address;
  const auto in_name = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view(".-_:%").find(c) != std::string::npos;
  };
  const bool has_port = std::count(host.begin(), host.end(), ':') == 1;
  if (has_port || !std::all_of(host.begin(), host.end(), in_name)) {
    return absl::InvalidArgumentError("--host: " + core::Quote(host) +
                                      " is not a name or an IP address without a port");
  }
  const absl::StatusOr<Container> container = Container::Create(
      {.argv = options.argv, .env = options.env, .grace_period = options.grace_period});
  if (!container.ok()) return container.status();
  const auto file = process::FindProgram(launch::WorkerProgram(options, 0, options.env));
  if (file.ok()) return launch::CheckPreload(options);
  const char* const hint =
      options.preload.empty() ? "" : "; a list of modules is written --preload=A,B";
  return core::WithMessage(file.status(), core::MessageOf(file.status()) + hint);
}

process::Program ReleaseProgram(const LaunchOptions& options, const std::string& node,
                                const std::string& launcher_id) {
  process::Program program{.argv = options.release_command, .env = options.release_env};
  program.argv.insert(program.argv.end(), {options.node.job, node, launcher_id});
  program.env.merge(CurrentEnvironment());
  return program;
}

}  // namespace

std::string_view ToString(LaunchEvent::Kind kind) {
  constexpr std::string_view kNames[] = {
      "joined",  "worker-started", "worker-ended", "paused",
      "resumed", "restart",        "job-ended",    "job-ended-without-node",
      "cause",   "holds-up-job",   "notice",       "grace-over",
      "unfit"};
  static_assert(std::size(kNames) == static_cast<std::size_t>(LaunchEvent::Kind::kUnfit) + 1);
  return kNames[static_cast<std::size_t>(kind)];
}

class Launcher::Impl {
 public:
  Impl(Store store, LaunchOptions options)
      : store_(std::move(store)), options_(std::move(options)) {}

  absl::StatusOr<LaunchResult> Run(const std::stop_token& stop) {
    if (has_run_.exchange(true)) return absl::FailedPreconditionError("a Launcher runs only once");
    const std::stop_callback on_stop(stop, [this] { stop_.request_stop(); });
    absl::StatusOr<core::Wakeup> created = core::Wakeup::Create();
    if (!created.ok()) return created.status();
    const auto wakeup = std::make_shared<const core::Wakeup>(*std::move(created));
    auto output = launch::NodeOutput::Create(options_, [wakeup] { wakeup->Send(); });
    if (!output.ok()) return output.status();
    launch::Joiner joiner(store_, options_);
    absl::StatusOr<Master> master = joiner.CreateMaster(stop_.get_token());
    if (!master.ok()) return master.status();
    process::OnDeath release;
    if (!options_.release_command.empty()) {
      absl::Status armed = release.Arm(ReleaseProgram(options_, master->name(), joiner.id()));
      if (!armed.ok()) return armed;
    }
    launch::EventHook hook(store_, options_);
    hook.Start(stop_.get_token());

    absl::StatusOr<LaunchResult> result =
        Supervise(launch::SupervisorDriver(options_, *master, joiner, *output, *wakeup));
    if (options_.node.hosts_store && stop_.stop_requested()) ServeWhilePeersSave(*master);
    if (!IsUnreachable(result.status())) {
      master->Leave({.timeout = launch::kBriefCall}).IgnoreError();
      hook.Finish(kill_.get_token());
    }
    if (result.ok() && result->exit_code != 0)
      output->WriteReport("failure", master->name(), result->report);

    const absl::Status lost = output->Finish(stop_.get_token());
    const bool cut_short = absl::IsCancelled(result.status()) && !stop_.stop_requested();
    if (lost.ok() || !(result.ok() ? result->exit_code == 0 : cut_short)) return result;
    return LaunchResult{.exit_code = output->reader_gone() ? kReaderGone : kOutputLost,
                        .report = "the workers' output was lost: " + core::MessageOf(lost)};
  }

  void Stop(int signal) {
    if (signal > 0 && signal < NSIG) notice_ = signal;
    stop_.request_stop();
  }

  void Kill() {
    kill_.request_stop();
    stop_.request_stop();
  }

  void Signal(int signal) {
    const std::lock_guard lock(mutex_);
    if (driver_ != nullptr) driver_->Signal(signal);
  }

 private:
  absl::StatusOr<LaunchResult> Supervise(launch::SupervisorDriver&& driver) {
    const std::stop_callback on_kill(kill_.get_token(), [&] { driver.Shutdown({.kill = true}); });
    const std::stop_callback on_stop(stop_.get_token(), [&] {
      driver.Shutdown({.kill = notice_ == SIGKILL, .notice = notice_});
    });
    Attach(&driver);
    absl::StatusOr<LaunchResult> result = driver.Run();
    Attach(nullptr);
    return result;
  }

  // The store goes with this node, and nodes that lose their store kill their workers.
  void ServeWhilePeersSave(const Master& master) const {
    const CallOptions call{.timeout = launch::kBriefCall, .stop = kill_.get_token()};
    for (bool told = false;; launch::SleepFor(kSavingPoll, call.stop)) {
      const absl::StatusOr<JobStatus> job = master.GetStatus(call);
      if (!job.ok() || !launch::IsAwaitingMembers(*job, master.name())) return;
      if (std::exchange(told, true)) continue;
      core::Log(LogLevel::kInfo,
                "this node serves the store until the others' workers have stopped");
    }
  }

  void Attach(launch::SupervisorDriver* driver) {
    const std::lock_guard lock(mutex_);
    driver_ = driver;
  }

  const Store store_;
  const LaunchOptions options_;
  std::atomic<bool> has_run_ = false;
  std::atomic<int> notice_ = 0;
  std::stop_source stop_, kill_;
  std::mutex mutex_;
  launch::SupervisorDriver* driver_ = nullptr;
};

absl::StatusOr<Launcher> Launcher::Create(const Store& store, LaunchOptions options) {
  std::string& host = options.node.address;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  MasterOptions node = options.node;
  node.address = "127.0.0.1";  // The real one is not known before Run.
  absl::Status status = Master::Create(store, std::move(node)).status();
  status.Update(CheckOptions(options));
  if (status.ok() && !options.log_dir.empty()) {
    status = core::MakeFolders(launch::NodeOutput::JobFolder(options));
  }
  if (!status.ok()) return status;
  return Launcher(std::make_unique<Impl>(store, std::move(options)));
}

Launcher::Launcher(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Launcher::Launcher(Launcher&& other) noexcept = default;
Launcher& Launcher::operator=(Launcher&& other) noexcept = default;
Launcher::~Launcher() = default;

absl::StatusOr<LaunchResult> Launcher::Run(const RunOptions& options) {
  return impl_->Run(options.stop);
}

void Launcher::Stop(int signal) { impl_->Stop(signal); }

void Launcher::Kill() { impl_->Kill(); }

void Launcher::Signal(int signal) { impl_->Signal(signal); }

}  // namespace muster
