#include "launch/watch/worker_watch.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "io/files.h"

namespace muster::launch {
namespace {

constexpr int kStackSignal = 61;  // sitecustomize.py has the same.
constexpr std::size_t kMaxStackBytes = 8 << 10, kMaxNameBytes = 255, kMaxSamples = 256;
constexpr Duration kProbeSilence{3'000};  // It then cannot get Python's lock.
// Libraries' threads tick even in a process that hangs, but use far less than this share of a core.
constexpr int kIdleCpuPercent = 5;
constexpr Duration kCpuWindow{1'000};
constexpr Duration kLongestDeadline = std::chrono::days(3'650);

}  // namespace

WorkerWatch::WorkerWatch(const FileTimers& timers, WorkerSocket::OnLine on_other_line)
    : timers_(timers),
      on_other_line_(std::move(on_other_line)),
      socket_(std::bind_front(&WorkerWatch::OnLine, this)) {}

absl::Status WorkerWatch::Listen(const std::string& path) {
  stack_path_ = path + ".stack";
  return socket_.Listen(path);
}

void WorkerWatch::OnLine(WorkerSocket::Sender sender, const std::string& line) {
  const auto [verb, rest] = std::pair<std::string, std::string>(
      absl::StrSplit(absl::StripAsciiWhitespace(line), absl::MaxSplits(' ', 1)));
  const TimePoint now = std::chrono::steady_clock::now();
  const absl::StatusOr<Duration> within = core::ParseDuration(rest);
  if (verb == "progress" && (rest.empty() || within.ok())) {
    ++said_.steps;
    said_.waits_in.reset();
    said_.deadline.reset();
    if (within.ok()) said_.deadline = {now, now + std::min(*within, kLongestDeadline)};
  } else if (verb == "waiting") {
    said_.tells = true;
    said_.waits_in = rest.substr(0, kMaxNameBytes);
  } else if (verb == "probe") {
    std::vector<std::string> fields = absl::StrSplit(rest, absl::MaxSplits(' ', 2));
    fields.resize(3);
    int steps = 0;
    if (!absl::SimpleAtoi(fields[0], &steps)) return;
    probes_[sender.pid] = {now, steps, fields[1], fields[2].substr(0, kMaxNameBytes)};
    if (said_.samples.size() < kMaxSamples) said_.samples.push_back(fields[1] == "waiting");
  } else {
    on_other_line_(sender, line);
  }
}

bool WorkerWatch::IsActive(const std::vector<ProcessSample>& tree, TimePoint now) {
  bool active = tree.empty();  // What cannot be seen is no evidence.
  Duration cpu{};
  std::vector<std::int64_t> counters;
  for (const ProcessSample& process : tree) {
    cpu += process.cpu;
    // Where the trainer is known only its wake-ups count, since data loaders poll for ever. So does
    // a thread that waits for Python's lock.
    const auto probe = probes_.find(process.pid);
    const bool answers = probe != probes_.end() && now - probe->second.heard_at < kProbeSilence;
    counters.insert(counters.end(), {process.pid, process.io_bytes,
                                     answers || probes_.empty() ? process.wake_ups : 0});
    active |= answers && (probe->second.state == "excused" || WaitsForChild(process.pid));
    if (!answers || probe->second.state != "joining") continue;
    for (const absl::string_view id : absl::StrSplit(probe->second.waits_in, ',')) {
      if (int thread = 0; absl::SimpleAtoi(id, &thread))
        counters.push_back(WakeUps(process.pid, thread));
    }
  }
  // A probe that falls silent changes these too, once.
  active |= std::exchange(counters_, counters) != counters;
  if (const Duration window = core::Elapsed(cpu_read_at_, now); window >= kCpuWindow) {
    active |= (cpu - std::exchange(cpu_, cpu)) * 100 > window * kIdleCpuPercent;
    cpu_read_at_ = now;
  }
  return active;
}

Observation WorkerWatch::Observe(pid_t guard, TimePoint now) {
  tree_ = SampleTree(guard);
  std::erase_if(probes_, [this](const auto& probe) {
    return std::none_of(tree_.begin(), tree_.end(), [&](auto& p) { return p.pid == probe.first; });
  });
  Observation seen = said_;
  said_.samples.clear();
  seen.active = IsActive(tree_, now);
  seen.tells |= !probes_.empty();
  bool all_wait = !probes_.empty();
  for (const auto& [pid, probe] : probes_) {
    seen.steps += probe.steps;
    all_wait &= probe.state == "waiting" && now - probe.heard_at < kProbeSilence;
  }
  if (all_wait) seen.waits_in = probes_.begin()->second.waits_in;
  for (const ProcessSample& process : tree_) {
    // A helper that is stopped means nothing while the worker goes on.
    seen.stopped |= process.stopped &&
                    (probes_.contains(process.pid) || !seen.active || process.pid == tree_[0].pid);
    const std::optional<Deadline> timer = timers_.DeadlineOf(process.pid);
    if (timer && (!seen.deadline || timer->due < seen.deadline->due)) seen.deadline = timer;
  }
  return seen;
}

void WorkerWatch::SignalIfLate(TimePoint now) const {
  for (const ProcessSample& process : tree_) timers_.SignalIfLate(process.pid, now);
}

bool WorkerWatch::AskForStack(pid_t guard) {
  tree_ = SampleTree(guard);
  for (const ProcessSample& process : tree_) {
    const bool trains = probes_.empty() ? IsPython(process.pid) : probes_.contains(process.pid);
    if (!trains || process.stopped || (process.caught_signals >> (kStackSignal - 1) & 1) == 0) {
      continue;
    }
    return truncate(stack_path_.c_str(), 0) == 0 &&
           tgkill(process.pid, process.pid, kStackSignal) == 0;
  }
  return false;
}

std::string WorkerWatch::ReadStack() const {
  std::string stack = core::ReadStart(stack_path_, kMaxStackBytes);
  const bool stopped = std::any_of(tree_.begin(), tree_.end(), [](auto& p) { return p.stopped; });
  return stack.empty() && stopped ? "It is stopped by a signal, and so has given no stack.\n"
                                  : stack;
}

}  // namespace muster::launch
