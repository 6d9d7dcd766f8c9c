#include "launch/worker_group.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "io/files.h"
#include "process/signal_safe.h"

namespace muster::launch {
namespace {

using process::Report;
using process::Request;

constexpr int kStreamFailed = 74, kCannotRun = 126, kNotFound = 127;

std::string MakeScratchFolder() {
  const char* parent = std::getenv("TMPDIR");
  std::string path =
      absl::StrCat(parent != nullptr && *parent == '/' ? parent : "/tmp", "/muster-XXXXXX");
  return mkdtemp(path.data()) != nullptr ? path : "";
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

process::Program WorkerProgram(const LaunchOptions& options, int local_rank, Environment own) {
  Environment inherited = CurrentEnvironment();
  RemoveSecrets(inherited);
  // An outer launch's list must not stand in for one that was left out.
  inherited.erase("PADDLE_TRAINER_ENDPOINTS");
  own.merge(inherited);
  process::Program program{.argv = options.argv, .env = std::move(own)};
  for (std::string& word : program.argv) {
    absl::StrReplaceAll({{"${local_rank}", std::to_string(local_rank)}}, &word);
  }
  return program;
}

WorkerGroup::WorkerGroup(const LaunchOptions& options, const Roster& roster,
                         process::GuardOptions guard, SharedStdin& input, NodeOutput& output,
                         Sink tell)
    : options_(options),
      first_rank_(roster.first_rank),
      input_(input),
      output_(output),
      tell_(std::move(tell)),
      guard_(std::move(guard)) {
  guard_.own_session = GetsTerminal(options.workers);
  // For files that workers read or write.
  std::string folder = output.BeginGeneration(roster.round.generation, roster.nodes[0].stamp);
  if (folder.empty()) folder = guard_.scratch_folder = MakeScratchFolder();
  environments_ = WorkerEnvironments(options, roster, folder);
  workers_.reserve(options.workers);
}

WorkerGroup::~WorkerGroup() {
  input_.CloseAll();
  if (!guard_.scratch_folder.empty()) process::RemoveTree(guard_.scratch_folder.c_str());
}

absl::Status WorkerGroup::StartWorker(int local_rank) {
  if (!environments_.ok()) return environments_.status();
  const absl::StatusOr<core::Fd> in = guard_.own_session ? core::Fd() : input_.Open();
  if (!in.ok()) return in.status();
  absl::StatusOr<core::Pipe> out = core::MakePipe(), err = core::MakePipe();
  if (!out.ok()) return out.status();
  if (!err.ok()) return err.status();
  process::Program program =
      WorkerProgram(options_, local_rank, std::move((*environments_)[local_rank]));
  program.streams = {in->get(), out->write.get(), err->write.get()};
  auto process = process::GuardedProcess::Start(program, guard_);
  if (!process.ok()) return process.status();

  const int rank = first_rank_ + local_rank;
  tell_(event::WorkerStarted{rank, (*process)->pid()});
  workers_.push_back({rank,
                      output_.Open(std::move(out->read), LogStream::kStdout, rank, local_rank),
                      output_.Open(std::move(err->read), LogStream::kStderr, rank, local_rank),
                      *std::move(process)});
  return absl::OkStatus();
}

void WorkerGroup::Fail(int rank, int code, const absl::Status& why) {
  tell_(event::WorkerEnded{rank, {.code = code}, core::MessageOf(why) + "\n"});
}

void WorkerGroup::Proceed() {
  if (starting()) {
    const int local_rank = next_++;
    const absl::Status started = StartWorker(local_rank);
    if (!started.ok()) next_ = options_.workers;
    if (absl::IsDeadlineExceeded(started)) {
      tell_(event::WorkersTooLate{});
    } else if (!started.ok()) {
      const int code = absl::IsOutOfRange(started) ? kStreamFailed : kCannotRun;
      Fail(first_rank_ + local_rank, absl::IsNotFound(started) ? kNotFound : code, started);
    }
  }
  if (!input_.status().ok() && !std::exchange(input_failed_, true)) {
    Fail(first_rank_ + input_.failed_reader(), kStreamFailed, input_.status());
  }
  const auto gone = [](const Worker& worker) { return worker.process->gone(); };
  if (!starting() && std::all_of(workers_.begin(), workers_.end(), gone)) {
    tell_(event::WorkersGone{});
  }
}

void WorkerGroup::AddTo(core::PollSet& set) {
  input_.AddTo(set);
  for (Worker& worker : workers_) {
    worker.out->AddTo(set);
    worker.err->AddTo(set);
    if (worker.process->gone()) continue;
    set.Add(worker.process->fd(), POLLIN, [this, &worker] { OnReport(worker); });
    // A helper such as tee cannot finish while its output is not being read.
    const bool held = worker.process->exit() && (worker.out->held_up() || worker.err->held_up());
    if (std::exchange(worker.grace_held, held) != held) {
      worker.process->Send(Request::Kind::kHoldGrace, held ? 1 : 0);
    }
  }
}

void WorkerGroup::OnReport(Worker& worker) {
  const std::optional<Report> report = worker.process->Receive();
  if (report && report->kind == Report::Kind::kPaused) tell_(event::WorkersPaused{});
  if (report && report->kind == Report::Kind::kExited) {
    tell_(event::WorkerEnded{worker.rank, *worker.process->exit(), worker.err->Tail()});
  }
}

void WorkerGroup::Send(Request::Kind kind, std::int64_t value) {
  if (kind == Request::Kind::kStop || kind == Request::Kind::kKill) next_ = options_.workers;
  if (kind == Request::Kind::kRunUntil) guard_.deadline = process::BootTime(value);
  for (const Worker& worker : workers_) worker.process->Send(kind, value);
}

}  // namespace muster::launch
