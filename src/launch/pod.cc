#include "launch/pod.h"

#include <unistd.h>

#include "absl/strings/str_replace.h"
#include "core/status.h"
#include "launch/node_output.h"
#include "launch/roster.h"

namespace muster::launch {
namespace {

const CallOptions kAtOnce{.timeout = Duration::zero()};

}  // namespace

ContainerSpec WorkerSpec(const LaunchOptions& options, int local_rank) {
  // Workers are not in the terminal's foreground, so reading it would suspend them.
  ContainerSpec spec{.argv = options.argv,
                     .env = options.env,
                     .stdin_path = isatty(STDIN_FILENO) != 0 ? "/dev/null" : "",
                     .grace_period = options.grace_period};
  for (std::string& word : spec.argv) {
    absl::StrReplaceAll({{"${local_rank}", std::to_string(local_rank)}}, &word);
  }
  return spec;
}

Pod::Pod(const LaunchOptions& options, const Roster& roster, NodeOutput& output,
         std::function<void()> on_exit)
    : size_(options.workers), on_exit_(std::move(on_exit)) {
  auto envs = WorkerEnvironments(options, roster, output.folder());
  for (int local_rank = 0; local_rank < size_; ++local_rank) {
    ContainerSpec spec = WorkerSpec(options, local_rank);
    spec.rank = roster.first_rank + local_rank;
    if (envs.ok()) spec.env = std::move((*envs)[local_rank]);
    const absl::Status started = envs.ok() ? StartWorker(spec, local_rank, output) : envs.status();
    if (started.ok()) continue;
    const std::lock_guard lock(mutex_);
    failure_ = failure_.value_or(WorkerFailure{.rank = *spec.rank,
                                               .exit_code = absl::IsNotFound(started) ? 127 : 126,
                                               .stderr_tail = core::MessageOf(started) + "\n"});
    return;
  }
}

Pod::~Pod() = default;

absl::Status Pod::StartWorker(ContainerSpec spec, int local_rank, NodeOutput& output) {
  auto out = output.Open(LogStream::kStdout, *spec.rank, local_rank);
  if (!out.ok()) return out.status();
  auto err = output.Open(LogStream::kStderr, *spec.rank, local_rank);
  if (!err.ok()) return err.status();
  spec.stdout_fd = (*out)->worker_fd();
  spec.stderr_fd = (*err)->worker_fd();
  spec.on_exit = [this, rank = *spec.rank, errors = err->get()](ExitStatus status) {
    OnExit(rank, status, *errors);
  };
  pumps_.push_back(*std::move(out));
  pumps_.push_back(*std::move(err));

  const bool has_list = spec.env.contains("PADDLE_TRAINER_ENDPOINTS");
  absl::StatusOr<Container> container = Container::Create(std::move(spec));
  if (!container.ok()) return container.status();
  // A list inherited from an outer launch must not stand in for one that was left out.
  if (!has_list) container->UpdateEnv({{"PADDLE_TRAINER_ENDPOINTS", std::nullopt}}).IgnoreError();
  if (absl::Status started = container->Start(); !started.ok()) return started;
  containers_.push_back(*std::move(container));
  return absl::OkStatus();
}

void Pod::OnExit(int rank, ExitStatus status, OutputPump& errors) {
  std::unique_lock lock(mutex_);
  if (status.ok()) {
    ++succeeded_;
  } else if (!failure_) {
    failure_ = {.rank = rank,
                .exit_code = status.code,
                .signal = status.signal,
                .stderr_tail = errors.Tail()};
  }
  lock.unlock();
  on_exit_();
}

bool Pod::Decided() const {
  const std::lock_guard lock(mutex_);
  return failure_ || succeeded_ == size_;
}

std::optional<WorkerFailure> Pod::FirstFailure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void Pod::Signal(int signal) {
  for (Container& container : containers_) container.Signal(signal).IgnoreError();
}

void Pod::Stop() {
  for (Container& container : containers_) container.Stop(kAtOnce).IgnoreError();
}

void Pod::Kill() {
  for (Container& container : containers_) container.Kill(kAtOnce).IgnoreError();
}

absl::Status Pod::Wait(const CallOptions& options) const {
  for (const Container& container : containers_) {
    if (const auto ended = container.Wait(options); !ended.ok()) return ended.status();
  }
  return absl::OkStatus();
}

}  // namespace muster::launch
