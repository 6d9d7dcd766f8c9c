#include "launch/worker_group.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/log.h"
#include "base/status.h"
#include "base/terminal.h"
#include "base/text.h"
#include "io/files.h"
#include "launch/standby.h"

namespace muster::launch {
namespace {

using process::Report;
using process::Request;

constexpr int kStreamFailed = 74, kCannotRun = 126, kNotFound = 127;

constexpr Duration kStackPoll{2}, kStackLimit{250};
constexpr Duration kStandbyKillLimit{2'000};

void SayCold(int local_rank, const std::string& why) {
  core::Log(LogLevel::kWarning, absl::StrCat("the worker of local rank ", local_rank,
                                             " starts cold: ", core::Harmless(why)));
}

// Workers often log their environment.
void RemoveSecrets(Environment& env) {
  env.erase("MUSTER_TOKEN");
  env.erase("ETCDCTL_PASSWORD");
  if (const auto user = env.find("ETCDCTL_USER"); user != env.end()) {
    user->second = user->second.substr(0, user->second.find(':'));
  }
}

}  // namespace

Environment WithInherited(Environment own) {
  Environment inherited = CurrentEnvironment();
  RemoveSecrets(inherited);
  // Those of an outer launch must not stand in for any that are left out.
  inherited.erase("PADDLE_TRAINER_ENDPOINTS");
  inherited.erase("MUSTER_SOCKET");
  own.merge(inherited);
  return own;
}

process::Program WorkerProgram(const LaunchOptions& options, int local_rank, Environment own) {
  process::Program program{.argv = options.argv, .env = WithInherited(std::move(own))};
  for (std::string& word : program.argv) {
    absl::StrReplaceAll({{"${local_rank}", std::to_string(local_rank)}}, &word);
  }
  return program;
}

WorkerGroup::WorkerGroup(const LaunchOptions& options, int held_fd, std::vector<Environment> last,
                         SharedStdin& input, NodeOutput& output, Sink tell)
    : options_(options),
      input_(input),
      output_(output),
      tell_(std::move(tell)),
      guard_{.grace = options.grace_period, .held_fd = held_fd},
      environments_(std::move(last)),
      workers_(options.workers) {
  restarts_ = !environments_.empty();
  guard_.own_session = GetsTerminal(options.workers);
  guard_.scratch_folder = scratch_.path();
  while (std::ssize(environments_) < options.workers) {
    environments_.push_back(FixedEnvironment(options, static_cast<int>(environments_.size())));
  }
  Environment env = WithInherited(options.env);
  const bool probe = options.hang_timeout > Duration();
  if ((probe || !options.preload.empty()) && scratch_.AddPython(probe, env)) {
    watch_env_["PYTHONPATH"] = env["PYTHONPATH"];
  }
  // Older versions of PyTorch keep no record of their collectives unless asked to.
  if (probe && !env.contains("TORCH_NCCL_TRACE_BUFFER_SIZE")) {
    watch_env_["TORCH_FR_BUFFER_SIZE"] =
        env.try_emplace("TORCH_FR_BUFFER_SIZE", "2000").first->second;
  }
  if (env["TORCHELASTIC_ENABLE_FILE_TIMER"] == "1") {
    const std::string& given = env["TORCHELASTIC_TIMER_FILE"];
    watch_env_["TORCHELASTIC_TIMER_FILE"] =
        given.empty() && !scratch_.path().empty() ? scratch_.path() + "/timers" : given;
  }
}

WorkerGroup::~WorkerGroup() {
  if (!begun_) Send(Request::Kind::kKill);
  const TimePoint limit = std::chrono::steady_clock::now() + kStandbyKillLimit;
  while (!begun_ && !AllGone() && std::chrono::steady_clock::now() < limit) {
    core::PollSet set;
    AddTo(set);
    std::move(set).Wait(limit);
  }
  input_.Close(this);
}

void WorkerGroup::Begin(const Roster& roster, process::BootTime deadline) {
  begun_ = true;
  next_ = 0;
  first_rank_ = roster.first_rank;
  guard_.deadline = deadline;
  // For files that workers read or write.
  const std::string logs = output_.BeginGeneration(roster);
  auto environments = WorkerEnvironments(options_, roster, logs.empty() ? scratch_.path() : logs);
  begin_error_ = environments.status();
  if (environments.ok()) environments_ = *std::move(environments);
  if (const auto file = watch_env_.find("TORCHELASTIC_TIMER_FILE"); file != watch_env_.end()) {
    begin_error_.Update(timers_.Listen(file->second));
  }
}

void WorkerGroup::WarnOnce(const std::string& message) {
  if (!std::exchange(warned_, true)) core::Log(LogLevel::kWarning, message);
}

absl::Status WorkerGroup::Spawn(int local_rank, bool as_standby) {
  Worker& worker = workers_[local_rank] = {};
  Environment env = watch_env_;
  worker.watch = std::make_unique<WorkerWatch>(
      timers_, std::bind_front(&WorkerGroup::OnLine, this, local_rank));
  const std::string socket = absl::StrCat(scratch_.path(), "/worker-", local_rank);
  const absl::Status listens = scratch_.path().empty()
                                   ? absl::NotFoundError("no temporary folder can be made")
                                   : worker.watch->Listen(socket);
  if (listens.ok()) env["MUSTER_SOCKET"] = socket;
  if (as_standby && !(listens.ok() && env.contains("PYTHONPATH"))) {
    return listens.ok() ? absl::InternalError("the temporary folder is full") : listens;
  }
  if (!listens.ok()) WarnOnce(core::MessageOf(listens) + "; so hangs may go unseen");
  if (as_standby) env["MUSTER_STANDBY"] = absl::StrJoin(options_.preload, ",");
  env.insert(environments_[local_rank].begin(), environments_[local_rank].end());

  const absl::StatusOr<core::Fd> in =
      guard_.own_session ? core::Fd() : input_.Open(this, local_rank);
  if (!in.ok()) return in.status();
  absl::StatusOr<core::Pipe> out = core::MakePipe(), err = core::MakePipe();
  if (!out.ok()) return out.status();
  if (!err.ok()) return err.status();
  process::Program program = WorkerProgram(options_, local_rank, std::move(env));
  program.streams = {in->get(), out->write.get(), err->write.get()};
  auto process = process::GuardedProcess::Start(program, guard_);
  if (!process.ok()) return process.status();
  worker.process = *std::move(process);
  worker.out_pipe = std::move(out->read);
  worker.err_pipe = std::move(err->read);
  if (as_standby) worker.standby = {.env = environments_[local_rank]};
  return absl::OkStatus();
}

absl::Status WorkerGroup::Wake(int local_rank) {
  Worker& worker = workers_[local_rank];
  // In this order, its guard pauses it in time even if the launcher freezes here.
  worker.process->Send(Request::Kind::kRunUntil, guard_.deadline.count());
  if (process::BootNow() >= guard_.deadline) return absl::DeadlineExceededError("");
  worker.standby->orders = StandbyOrders(worker.standby->env, environments_[local_rank]);
  SendOrders(worker);
  return absl::OkStatus();
}

void WorkerGroup::SendOrders(Worker& worker) {
  const std::optional<Standby>& standby = worker.standby;
  if (!standby || !standby->asker || !standby->orders || stopping_) return;
  worker.watch->socket().Reply(*standby->asker, *standby->orders);
  worker.standby.reset();
}

void WorkerGroup::StartWorker(int local_rank) {
  Worker& worker = workers_[local_rank];
  if (worker.process && !worker.process->gone()) OnReport(local_rank);
  const bool warm = worker.process && !worker.process->gone();
  if (!worker.process && !options_.preload.empty() && restarts_) {
    SayCold(local_rank, "the restart came before its standby was started");
  }
  absl::Status started = begin_error_;
  if (started.ok()) started = warm ? Wake(local_rank) : Spawn(local_rank, /*as_standby=*/false);
  if (started.ok()) return Announce(local_rank);
  next_ = options_.workers;
  stopping_ = true;
  if (absl::IsDeadlineExceeded(started)) return tell_(event::WorkersTooLate{});
  const int code = absl::IsOutOfRange(started) ? kStreamFailed : kCannotRun;
  Fail(local_rank, absl::IsNotFound(started) ? kNotFound : code, started);
}

void WorkerGroup::Announce(int local_rank) {
  Worker& worker = workers_[local_rank];
  const int rank = first_rank_ + local_rank;
  tell_(event::WorkerStarted{rank, worker.process->pid()});
  worker.out = output_.Open(std::move(worker.out_pipe), LogStream::kStdout, rank, local_rank);
  worker.err = output_.Open(std::move(worker.err_pipe), LogStream::kStderr, rank, local_rank);
}

void WorkerGroup::Fail(int local_rank, int code, const absl::Status& why) {
  tell_(event::WorkerEnded{first_rank_ + local_rank, {.code = code}, core::MessageOf(why) + "\n"});
}

void WorkerGroup::Proceed() {
  if (!begun_) {
    const absl::Status started = starting() ? Spawn(next_++, true) : absl::OkStatus();
    if (!started.ok()) SayCold(next_ - 1, core::MessageOf(started));
    return;
  }
  if (starting()) StartWorker(next_++);
  for (int local_rank = 0; local_rank < next_ && !stopping_; ++local_rank) {
    const Worker& worker = workers_[local_rank];
    if (worker.standby && worker.process->gone()) StartWorker(local_rank);
  }
  if (!input_.status().ok() && !std::exchange(input_failed_, true)) {
    Fail(input_.failed_reader(), kStreamFailed, input_.status());
  }
  if (!starting() && AllGone()) tell_(event::WorkersGone{});
}

bool WorkerGroup::AllGone() const {
  return std::all_of(workers_.begin(), workers_.end(), [](const Worker& worker) {
    return !worker.process || worker.process->gone();
  });
}

void WorkerGroup::AddTo(core::PollSet& set) {
  timers_.AddTo(set);
  for (int local_rank = 0; local_rank < options_.workers; ++local_rank) {
    Worker& worker = workers_[local_rank];
    if (worker.out) worker.out->AddTo(set);
    if (worker.err) worker.err->AddTo(set);
    if (!worker.process || worker.process->gone()) continue;
    worker.watch->socket().AddTo(set);
    set.Add(worker.process->fd(), POLLIN, [this, local_rank] { OnReport(local_rank); });
    // A helper such as tee cannot finish while its output is not being read.
    const bool held =
        worker.out && worker.process->exit() && (worker.out->held_up() || worker.err->held_up());
    if (std::exchange(worker.grace_held, held) != held) {
      worker.process->Send(Request::Kind::kHoldGrace, held ? 1 : 0);
    }
  }
}

void WorkerGroup::OnLine(int local_rank, WorkerSocket::Sender sender, const std::string& line) {
  Worker& worker = workers_[local_rank];
  if (line == "standby" && worker.standby) {
    core::Log(LogLevel::kDebug,
              absl::StrCat("the standby of local rank ", local_rank, " is ready"));
    worker.standby->asker = sender.connection;
    SendOrders(worker);
  } else if (line.starts_with("cold ")) {
    SayCold(local_rank, line.substr(line.find(' ') + 1));
  } else if (!calls_.OnLine(local_rank, sender.connection, line)) {
    WarnOnce("a worker sent " + core::Quote(line) + ", which means nothing on MUSTER_SOCKET");
  }
}

void WorkerGroup::OnReport(int local_rank) {
  Worker& worker = workers_[local_rank];
  const std::optional<Report> report = worker.process->Receive();
  if (report && report->kind == Report::Kind::kPaused) tell_(event::WorkersPaused{});
  if (worker.process->output_cut()) {
    output_.NoteLoss(absl::DataLossError(
        "a helper was killed before it had written it; to allow longer, raise --grace-period"));
  }
  if (!report || report->kind != Report::Kind::kExited) return;
  const ExitStatus exit = *worker.process->exit();
  if (worker.standby && !stopping_) {
    SayCold(local_rank, "its standby has ended with " + ToString(exit));
    worker.process->Send(Request::Kind::kKill);
  } else if (worker.err) {
    const std::string& error_file = environments_[local_rank]["TORCHELASTIC_ERROR_FILE"];
    tell_(event::WorkerEnded{first_rank_ + local_rank, exit, worker.err->Tail(),
                             exit.ok() ? "" : ReadErrorFile(error_file)});
  }
}

void WorkerGroup::Send(Request::Kind kind, std::int64_t value) {
  const bool stops = kind == Request::Kind::kStop || kind == Request::Kind::kKill;
  if (stops) next_ = options_.workers;
  stopping_ |= stops;
  if (kind == Request::Kind::kRunUntil) guard_.deadline = process::BootTime(value);
  for (const Worker& worker : workers_) {
    if (!worker.process) continue;
    if (kind == Request::Kind::kStop) worker.watch->SignalIfLate(std::chrono::steady_clock::now());
    worker.process->Send(stops && worker.standby ? Request::Kind::kKill : kind, value);
  }
}

std::vector<Observation> WorkerGroup::Observe() {
  std::vector<Observation> all;
  for (int local_rank = 0; local_rank < options_.workers; ++local_rank) {
    Worker& worker = workers_[local_rank];
    if (!worker.running()) continue;
    Observation& seen = all.emplace_back(
        worker.watch->Observe(worker.process->guard_pid(), std::chrono::steady_clock::now()));
    seen.rank = first_rank_ + local_rank;
    calls_.AddEvidence(local_rank, seen);
    // It may be waiting for the console, or the disk.
    seen.active |= worker.out->held_up() || worker.err->held_up();
  }
  return all;
}

std::vector<StackGroup> WorkerGroup::TakeStacks() {
  std::vector<StackGroup> stacks;
  std::vector<std::pair<const WorkerWatch*, bool>> asked;
  for (int local_rank = 0; local_rank < options_.workers; ++local_rank) {
    Worker& worker = workers_[local_rank];
    if (!worker.running()) continue;
    stacks.push_back({{first_rank_ + local_rank}});
    asked.emplace_back(worker.watch.get(), worker.watch->AskForStack(worker.process->guard_pid()));
  }
  // A stack has no mark at its end, so it is whole when it has stopped growing.
  const TimePoint limit = std::chrono::steady_clock::now() + kStackLimit;
  for (bool whole = false; !whole && std::chrono::steady_clock::now() < limit;) {
    whole = true;
    for (std::size_t i = 0; i < stacks.size(); ++i) {
      const std::string before = std::exchange(stacks[i].stack, asked[i].first->ReadStack());
      whole &= !asked[i].second || (before.ends_with('\n') && before == stacks[i].stack);
    }
    if (!whole) std::this_thread::sleep_for(kStackPoll);
  }
  std::erase_if(stacks, [](const StackGroup& group) { return group.stack.empty(); });
  return GroupStacks(stacks);
}

}  // namespace muster::launch
