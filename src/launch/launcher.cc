#include "muster/launcher.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "core/worker.h"
#include "launch/files.h"
#include "launch/joiner.h"
#include "launch/node_output.h"
#include "launch/pod.h"
#include "launch/report.h"
#include "launch/roster.h"
#include "launch/spawn.h"
#include "muster/errors.h"

namespace muster {
namespace {

using Clock = std::chrono::steady_clock;
using core::Later;
using launch::kBriefCall;
using launch::Pod;
using launch::Roster;
using Reason = Change::Reason;

constexpr Duration kQuickExit{300};
// When workers fail as they start, each gets to say why, and the restarts are no busy loop.
constexpr Duration kShortestLife{100};
constexpr Duration kStuckLimit{60'000};  // For a process that a driver will not let go.

absl::Status CheckOptions(const LaunchOptions& options) {
  if (options.workers < 1 || options.workers > launch::kMaxWorkers) {
    return absl::InvalidArgumentError("a node has from 1 to 1,024 workers");
  }
  if (std::min({options.join_timeout, options.finish_timeout, options.outage_limit}).count() < 0) {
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
  const ContainerSpec spec = launch::WorkerSpec(options, 0);
  if (const auto container = Container::Create(spec); !container.ok()) return container.status();
  launch::Program program{.argv = spec.argv, .env = spec.env};
  program.env.merge(CurrentEnvironment());
  return launch::FindProgram(program).status();
}

bool WasReplaced(const absl::StatusOr<Change>& change) {
  return change.ok() &&
         (change->reason == Reason::kLeaseLost || change->reason == Reason::kSuperseded);
}

// After a report of a failure: it is recorded, or no longer can be.
bool IsSettled(const absl::Status& status) {
  return status.ok() || IsRoundOver(status) || IsStoreReset(status) || IsLeaseLost(status);
}

// How a generation ended on this node.
struct Ending {
  std::optional<absl::StatusOr<Change>> change{};
  bool succeeded = false;
  std::optional<WorkerFailure> unreported{};
};

}  // namespace

class Launcher::Impl {
 public:
  Impl(Store store, LaunchOptions options)
      : store_(std::move(store)), options_(std::move(options)) {}

  absl::StatusOr<LaunchResult> Run(const std::stop_token& stop) {
    if (has_run_.exchange(true)) return absl::FailedPreconditionError("a Launcher runs only once");
    const std::stop_callback on_stop(stop, [this] { stop_.request_stop(); });
    absl::StatusOr<Master> master = joiner_.CreateMaster(store_);
    if (!master.ok()) return master.status();
    master_ = *std::move(master);
    output_.emplace(options_);
    absl::StatusOr<LaunchResult> result;
    {
      const Subscription lease = master_->SubscribeToLeaseState([this](Session::State state) {
        Update([&] {
          const bool doubt = state == Session::State::kInDoubt;
          doubt_since_ = doubt ? std::optional(doubt_since_.value_or(Clock::now())) : std::nullopt;
        });
      });
      result = RunGenerations();
    }
    if (!IsUnreachable(result.status())) master_->Leave({.timeout = kBriefCall}).IgnoreError();
    if (result.ok() && result->exit_code != 0)
      output_->WriteFailure(master_->name(), result->report);
    output_->Flush(stop_.get_token());
    output_.reset();
    master_.reset();
    return result;
  }

  void Kill() {
    kill_.request_stop();
    stop_.request_stop();
    WithPod([](Pod& pod) { pod.Kill(); });
  }

  void WithPod(const std::function<void(Pod&)>& use) {
    const std::lock_guard lock(pod_mutex_);
    if (pod_) use(*pod_);
  }

 private:
  // What the end of a generation leads to: another one, or the job's result.
  using Next = absl::StatusOr<std::optional<LaunchResult>>;
  static Next JoinAgain() { return std::optional<LaunchResult>(); }

  CallOptions Call(Duration timeout) const {
    return {.timeout = timeout, .stop = stop_.get_token()};
  }

  template <class Function>
  void Update(Function change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  absl::StatusOr<LaunchResult> RunGenerations() {
    while (!stop_.stop_requested()) {
      const Next next = RunGeneration();
      if (!next.ok()) return next.status();
      if (*next) return **next;
    }
    return core::StoppedError();
  }

  Next RunGeneration() {
    const absl::StatusOr<Roster> roster = joiner_.Join(*master_);
    if (roster.ok()) return Work(*roster);
    const absl::Status& error = roster.status();
    const bool has_worked = pod_started_ != Clock::time_point();
    if (IsJobEnded(error)) {
      if (!has_worked) {
        core::Log(LogLevel::kWarning, "the job has ended without this node, which ran no workers");
      }
      return ReadResult(std::nullopt, core::MessageOf(error));
    }
    if (has_worked && absl::IsDeadlineExceeded(error) && !IsUnreachable(error)) {
      return AfterFailingToFormAgain(error);
    }
    return error;
  }

  // The timeout alone would hide why the job had to form again.
  Next AfterFailingToFormAgain(const absl::Status& timeout) const {
    absl::StatusOr<JobStatus> status = master_->GetStatus(Call(kBriefCall));
    if (!status.ok()) return timeout;
    const std::string failure = launch::UnsettledFailure(*status);
    if (failure.empty() || !joiner_.MissesOnlyFinishedNodes(*status)) {
      return core::WithMessage(timeout, core::MessageOf(timeout) + failure);
    }
    // No restart is to be had, which comes to the same as having none left.
    status->state = JobState::kFailed;
    status->max_restarts = status->restarts;
    status->message = "it cannot restart without the nodes that had finished and left: " +
                      core::MessageOf(timeout);
    return std::optional(launch::ResultOf(*status));
  }

  Next Work(const Roster& roster) {
    const Round& round = roster.round;
    Update([&] { change_.reset(); });
    const Subscription watch =
        master_->SubscribeToChange(round, [this](absl::StatusOr<Change> change) {
          // At once, also in the middle of a grace period: another node may have this one's rank.
          if (WasReplaced(change)) WithPod([](Pod& pod) { pod.Kill(); });
          Update([&] { change_ = std::move(change); });
        });
    StartPod(roster);
    Ending ending = WatchPod(round);
    absl::Status gone = EndPod(round, ending.change && WasReplaced(*ending.change));
    if (stop_.stop_requested()) return core::StoppedError();
    if (!gone.ok()) return gone;

    if (ending.unreported) {
      absl::Status status =
          master_->ReportFailure(round, *ending.unreported, Call(options_.join_timeout));
      if (!IsSettled(status)) return status;
    }
    if (ending.succeeded && !ending.change) ending.change = AwaitTheRest(round);
    return ending.change ? After(*ending.change) : JoinAgain();
  }

  void StartPod(const Roster& roster) {
    const Round& round = roster.round;
    core::Log(LogLevel::kInfo,
              absl::StrCat("generation ", round.generation, ": node ", round.rank, " of ",
                           round.size, " starts ranks ", roster.first_rank, " to ",
                           roster.first_rank + options_.workers - 1, " of ", roster.world_size));
    output_->BeginGeneration(round.generation, roster.nodes[0].stamp);
    const std::lock_guard lock(pod_mutex_);
    pod_.emplace(options_, roster, *output_, [this] { Update([] {}); });
    pod_started_ = Clock::now();
  }

  // Returns once the workers are done, or have to be stopped.
  Ending WatchPod(const Round& round) {
    Ending ending{.change = Await([&] { return pod_->Decided(); }, options_.outage_limit)};
    const bool decided = pod_->Decided();
    const std::optional<WorkerFailure> failure = pod_->FirstFailure();
    ending.succeeded = decided && !failure;
    if (stop_.stop_requested() || ending.succeeded) return ending;
    if (ending.change) {
      const absl::StatusOr<Change>& change = *ending.change;
      if (change.ok()) core::Log(LogLevel::kInfo, "stopping the workers: " + change->message);
    } else if (failure) {
      core::Log(LogLevel::kWarning,
                absl::StrCat("rank ", failure->rank, " failed with ",
                             ToString(ExitStatus{failure->exit_code, failure->signal})));
      // Before the other workers are stopped, or their peers' failures might be recorded first.
      if (!IsSettled(master_->ReportFailure(round, *failure, Call(kBriefCall))))
        ending.unreported = failure;
    } else {
      core::Log(
          LogLevel::kWarning,
          "stopping the workers: the store is out of reach, and this node's lease is in doubt");
    }
    return ending;
  }

  absl::Status EndPod(const Round& round, bool replaced) {
    const auto age = std::chrono::duration_cast<Duration>(Clock::now() - pod_started_);
    if (!replaced && age < kShortestLife) pod_->Wait(Call(kShortestLife - age)).IgnoreError();
    absl::Status gone = EndWorkers(*pod_, round, replaced);
    const std::lock_guard lock(pod_mutex_);
    pod_.reset();
    return gone;
  }

  // Until the round ends, `done` holds, a stop comes, or the lease has been in doubt for `limit`.
  std::optional<absl::StatusOr<Change>> Await(const std::function<bool()>& done, Duration limit) {
    std::unique_lock lock(mutex_);
    while (!change_ && !done() && !stop_.stop_requested()) {
      const std::optional<Clock::time_point> since = doubt_since_;
      const auto news = [&] { return change_ || done() || doubt_since_ != since; };
      if (!since || limit == kForever) {
        changed_.wait(lock, stop_.get_token(), news);
      } else if (!changed_.wait_until(lock, stop_.get_token(), Later(*since, limit), news)) {
        break;
      }
    }
    return change_;
  }

  absl::Status EndWorkers(Pod& pod, const Round& round, bool replaced) {
    replaced || kill_.stop_requested() ? pod.Kill() : pod.Stop();
    if (pod.Wait({.timeout = kQuickExit}).ok()) return absl::OkStatus();
    // The peers hear of it now, but nobody gets this node's rank while its workers still run.
    if (stop_.stop_requested()) {
      master_
          ->RequestRestart(round, "it is shutting down",
                           {.timeout = kBriefCall, .stop = kill_.get_token()})
          .IgnoreError();
    }
    if (pod.Wait({.timeout = options_.grace_period, .stop = kill_.get_token()}).ok())
      return absl::OkStatus();
    pod.Kill();
    const absl::Status gone =
        pod.Wait({.timeout = kill_.stop_requested() ? kBriefCall : kStuckLimit});
    if (gone.ok()) return absl::OkStatus();
    return absl::InternalError("this node leaves the job: in spite of SIGKILL, " +
                               core::MessageOf(gone));
  }

  absl::StatusOr<Change> AwaitTheRest(const Round& round) {
    std::stop_source give_up;
    std::optional<absl::StatusOr<Change>> finished;
    // On a thread, so that the wait can also end when the store is gone for good.
    std::thread finisher = core::StartThread("muster-finish", [&] {
      auto change =
          master_->Finish(round, {.timeout = options_.finish_timeout, .stop = give_up.get_token()});
      Update([&] { finished = std::move(change); });
    });
    const auto change = Await([&] { return finished.has_value(); },
                              std::max(options_.outage_limit, options_.join_timeout));
    give_up.request_stop();
    finisher.join();
    if (change) return *change;
    if (finished->ok() || stop_.stop_requested()) return *finished;
    const absl::Status status = absl::IsCancelled(finished->status())
                                    ? core::MarkUnreachable(absl::DeadlineExceededError(
                                          "the store " + options_.store_url + " is out of reach"))
                                    : finished->status();
    return core::WithContext(status,
                             "this node's workers succeeded, but the job's result is unknown");
  }

  Next After(const absl::StatusOr<Change>& change) {
    if (!change.ok()) return change.status();
    if (change->reason == Reason::kJobEnded) return ReadResult(change->job_state, change->message);
    return JoinAgain();  // SyncPeers has the error for a node that may not.
  }

  // `state` and `message` are what the node has been told, should the record be gone or reused.
  Next ReadResult(std::optional<JobState> state, const std::string& message) {
    if (state == JobState::kCompleted) return std::optional(LaunchResult{});
    const absl::StatusOr<JobStatus> status = master_->GetStatus({.stop = stop_.get_token()});
    if (status.ok() &&
        (status->state == JobState::kFailed || (!state && status->state == JobState::kCompleted))) {
      return std::optional(launch::ResultOf(*status));
    }
    return std::optional(LaunchResult{.exit_code = 1, .report = message});
  }

  const Store store_;
  const LaunchOptions options_;
  std::atomic<bool> has_run_ = false;
  std::stop_source stop_, kill_;
  launch::Joiner joiner_{options_, stop_.get_token()};
  std::optional<Master> master_;
  std::optional<launch::NodeOutput> output_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<absl::StatusOr<Change>> change_;
  std::optional<Clock::time_point> doubt_since_;

  std::mutex pod_mutex_;  // Held while the pod is made or destroyed, and by other threads.
  std::optional<Pod> pod_;
  Clock::time_point pod_started_;
};

absl::StatusOr<Launcher> Launcher::Create(const Store& store, LaunchOptions options) {
  std::string& host = options.node.address;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  MasterOptions node = options.node;
  node.address = "127.0.0.1";  // The real one is not known before Run.
  absl::Status status = Master::Create(store, std::move(node)).status();
  status.Update(CheckOptions(options));
  if (status.ok() && !options.log_dir.empty()) {
    status = launch::MakeFolders(launch::NodeOutput::JobFolder(options));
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

void Launcher::Kill() { impl_->Kill(); }

void Launcher::Signal(int signal) {
  impl_->WithPod([signal](Pod& pod) { pod.Signal(signal); });
}

}  // namespace muster
