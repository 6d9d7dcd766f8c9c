// What Slurm and Kubernetes say about a job.
#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "launch/config/raw_settings.h"
#include "rendezvous/limits.h"

namespace muster::launch {
namespace {

using Names = std::vector<std::string>;

using rendezvous::kMaxNameBytes;

constexpr std::size_t kMaxHosts = rendezvous::kMaxPeers;

bool IsSeparator(char c) { return c == ',' || absl::ascii_isspace(c); }

absl::Status TooManyHosts() { return absl::InvalidArgumentError("it has more than 32,768 names"); }

std::optional<std::uint32_t> ParseDigits(const std::string& text) {
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// "001,007-009". The first number of a range gives its width.
absl::StatusOr<Names> ExpandRanges(const std::string& text) {
  Names numbers;
  for (const std::string& range : Names(absl::StrSplit(text, ','))) {
    const Names ends = absl::StrSplit(range, absl::MaxSplits('-', 1));
    const auto first = ParseDigits(ends.front()), last = ParseDigits(ends.back());
    if (!first || !last || *first > *last || ends.front().size() > kMaxNameBytes) {
      return absl::InvalidArgumentError(core::Quote(range) + " is not a range such as 007-015");
    }
    if (numbers.size() + (*last - *first) >= kMaxHosts) return TooManyHosts();
    for (std::uint64_t number = *first; number <= *last; ++number) {
      std::string digits = std::to_string(number);
      if (digits.size() < ends.front().size())
        digits.insert(0, ends.front().size() - digits.size(), '0');
      numbers.push_back(std::move(digits));
    }
  }
  return numbers;
}

// Expands the pattern that `rest` begins with, and leaves `rest` at the separator after it.
absl::StatusOr<Names> ExpandPattern(std::string_view& rest) {
  Names names = {""};
  while (!rest.empty() && !IsSeparator(rest[0])) {
    const bool ranges = rest[0] == '[';
    const std::size_t end = ranges ? rest.find(']') : rest.find_first_of("[], \t\n\v\f\r");
    if (rest[0] == ']' || (ranges && end == std::string_view::npos)) {
      return absl::InvalidArgumentError("its brackets do not match");
    }
    const absl::StatusOr<Names> parts = ranges ? ExpandRanges(std::string(rest.substr(1, end - 1)))
                                               : Names{std::string(rest.substr(0, end))};
    if (!parts.ok()) return parts.status();
    if (names.size() * parts->size() > kMaxHosts) return TooManyHosts();
    rest.remove_prefix(ranges ? end + 1 : std::min(end, rest.size()));
    Names longer;
    for (const std::string& name : names) {
      for (const std::string& part : *parts) {
        if (name.size() + part.size() > kMaxNameBytes) {
          return absl::InvalidArgumentError("a name is longer than 255 bytes");
        }
        longer.push_back(name + part);
      }
    }
    names = std::move(longer);
  }
  return names;
}

absl::StatusOr<Names> ExpandPatterns(std::string_view rest) {
  if (!std::all_of(rest.begin(), rest.end(),
                   [](char c) { return absl::ascii_isgraph(c) || IsSeparator(c); })) {
    return absl::InvalidArgumentError("it has a character that no host's name has");
  }
  Names all;
  while (!rest.empty()) {
    if (IsSeparator(rest[0])) {
      rest.remove_prefix(1);
      continue;
    }
    const absl::StatusOr<Names> names = ExpandPattern(rest);
    if (!names.ok()) return names.status();
    if (all.size() + names->size() > kMaxHosts) return TooManyHosts();
    all.insert(all.end(), names->begin(), names->end());
  }
  if (all.empty()) return absl::InvalidArgumentError("it is empty");
  return all;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ExpandHostList(std::string_view list) {
  absl::StatusOr<Names> names = ExpandPatterns(list);
  if (names.ok()) return names;
  return core::WithContext(names.status(), "the host list " + core::Quote(list));
}

namespace {

// Above the ports that Linux gives to outgoing connections.
constexpr int kFirstSlurmPort = 61'440;
constexpr int kSlurmPorts = 4'096;

std::optional<Value> FirstOf(const Environment& env, const Names& names) {
  for (const std::string& name : names) {
    const std::string text = Variable(env, name);
    if (!text.empty()) return Value{text, name, Origin::kScheduler};
  }
  return std::nullopt;
}

void OfferFirstOf(const Environment& env, const Names& names, const char* setting,
                  RawSettings& raw) {
  if (std::optional<Value> value = FirstOf(env, names)) raw.Offer(setting, *std::move(value));
}

absl::Status ReadSlurm(const Environment& env, Value job, RawSettings& raw) {
  const auto number = job.Integer(0, INT_MAX);
  if (!number.ok()) return number.status();
  // A requeued job keeps its id, and one allocation may run many steps.
  const std::string step = Variable(env, "SLURM_STEP_ID");
  const std::string requeues = Variable(env, "SLURM_RESTART_COUNT");
  job.text = "slurm-" + job.text + (step.empty() ? "" : "." + step) +
             (requeues.empty() ? "" : "-r" + requeues);
  raw.Offer("job", job);
  OfferFirstOf(env, {"SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES"}, "nnodes", raw);
  OfferFirstOf(env, {"SLURM_NODEID"}, "node-rank", raw);
  OfferFirstOf(env, {"MASTER_ADDR"}, "master-addr", raw);
  OfferFirstOf(env, {"MASTER_PORT"}, "master-port", raw);

  const std::optional<Value> task = FirstOf(env, {"SLURM_LOCALID"});
  const bool one_per_node = !task || task->text == "0";
  if (!one_per_node && raw.Get("nnodes") && raw.Get("nnodes")->origin == Origin::kScheduler) {
    return task->Error("shows several launchers on one node; give srun --ntasks-per-node=1");
  }

  const auto list = FirstOf(env, {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"});
  if (!list) return absl::OkStatus();
  const absl::StatusOr<Names> hosts = ExpandHostList(list->text);
  if (!hosts.ok()) return core::WithContext(hosts.status(), list->source);
  const auto offer = [&](const char* name, std::string text, const std::string& source) {
    raw.Offer(name, {std::move(text), source, Origin::kScheduler});
  };
  offer("nnodes", std::to_string(hosts->size()), list->source);
  if (!raw.Get("master-addr")) {
    offer("master-addr", hosts->front(), list->source);
    offer("master-port", std::to_string(kFirstSlurmPort + *number % kSlurmPorts), job.source);
  }
  const auto name = FirstOf(env, {"SLURMD_NODENAME"});
  if (name && one_per_node && !raw.Get("name")) {
    raw.Offer("name", *name);
    offer("expect", absl::StrJoin(*hosts, ","), list->source);
  }
  return absl::OkStatus();
}

void ReadKubernetes(const Environment& env, RawSettings& raw) {
  // A PyTorchJob sets these to describe its pods.
  if (FirstOf(env, {"MASTER_ADDR"})) {
    OfferFirstOf(env, {"WORLD_SIZE"}, "nnodes", raw);
    OfferFirstOf(env, {"RANK"}, "node-rank", raw);
  }
  OfferFirstOf(env, {"MASTER_ADDR"}, "master-addr", raw);
  OfferFirstOf(env, {"MASTER_PORT"}, "master-port", raw);
  OfferFirstOf(env, {"JOB_COMPLETION_INDEX"}, "node-rank", raw);

  // A pod of an Indexed Job is <job>-<index>, and by custom its headless service is <job>.
  const auto pod = FirstOf(env, {"HOSTNAME"}), index = FirstOf(env, {"JOB_COMPLETION_INDEX"});
  if (!pod || !index || !pod->text.ends_with("-" + index->text)) return;
  const std::string job = pod->text.substr(0, pod->text.rfind('-'));
  raw.Offer("name", *pod);
  raw.Offer("job", {job, pod->source, Origin::kScheduler});
  raw.Offer("master-addr", {job + "-0." + job, pod->source, Origin::kScheduler});
}

}  // namespace

absl::Status ReadScheduler(const Environment& env, RawSettings& raw) {
  if (const auto job = FirstOf(env, {"SLURM_JOB_ID", "SLURM_JOBID"})) {
    return ReadSlurm(env, *job, raw);
  }
  if (FirstOf(env, {"KUBERNETES_SERVICE_HOST", "JOB_COMPLETION_INDEX"})) ReadKubernetes(env, raw);
  return absl::OkStatus();
}

}  // namespace muster::launch
