#include <algorithm>
#include <climits>
#include <cstdint>

#include "absl/random/random.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "connect/url.h"
#include "launch/config/raw_settings.h"
#include "launch/config/settings.h"
#include "launch/roster.h"

namespace muster {
namespace launch {
namespace {

constexpr Duration kTtlPerNode{6};
// PyTorch imports the second when an optimiser is made, and that takes as long as the first.
constexpr const char* kPyTorchModules = "torch,torch._dynamo";

// Copies settings into options. One that was not given is recorded with the option's default.
class Reader {
 public:
  explicit Reader(RawSettings& raw) : raw_(raw) {}

  void Text(const char* name, std::string& target) {
    if (const Value* value = Find(name, target)) target = value->text;
  }
  void Integer(const char* name, int min, int max, int& target) {
    if (const Value* value = Find(name, std::to_string(target)))
      Take(value->Integer(min, max), target);
  }
  template <class Unit>
  void Time(const char* name, Unit& target) {
    if (Find(name, core::FormatDuration(target)) == nullptr) return;
    const auto duration = raw_.FindDuration(name);
    status_.Update(duration.status());
    if (duration.ok()) target = std::chrono::ceil<Unit>(**duration);
  }
  void Take(const absl::StatusOr<std::int64_t>& number, int& target) {
    status_.Update(number.status());
    target = static_cast<int>(number.value_or(target));
  }

  const absl::Status& status() const { return status_; }

 private:
  const Value* Find(const char* name, const std::string& fallback) {
    const Value* value = raw_.Get(name);
    if (value == nullptr) raw_.Set(name, {fallback, "default", Origin::kDefault});
    return value;
  }

  RawSettings& raw_;
  absl::Status status_;
};

// Before anything can quote one of them.
absl::Status CheckAddresses(const RawSettings& raw) {
  for (const char* name :
       {"rdzv-endpoint", "master-addr", "master-port", "ips", "start-port", "host"}) {
    const absl::Status safe = core::CheckNoSecret(raw.Text(name));
    if (!safe.ok()) return core::WithContext(safe, raw.Get(name)->source);
  }
  return absl::OkStatus();
}

// These would be taken for another job, node, folder or device.
absl::Status CheckNames(const RawSettings& raw) {
  for (const char* name : {"job", "name", "host", "log-dir", "topology"}) {
    const Value* value = raw.Get(name);
    if (value == nullptr) continue;
    const absl::Status clean = core::CheckNothingStray(value->text);
    if (!clean.ok()) return core::WithContext(clean, value->source);
    // Docker and Kubernetes take a line of a file of variables whole.
    if (value->origin == Origin::kVariable &&
        (absl::StrContains(value->text, " #") || absl::StrContains(value->text, '\r'))) {
      return value->Error("has a comment or a carriage return in it");
    }
  }
  for (const std::string name : {"expect", "devices", "ips"}) {
    for (const std::string& item : SplitList(raw.Text(name))) {
      const Value& list = *raw.Get(name);
      const absl::Status clean = core::CheckNothingStray(item);
      if (!clean.ok()) return core::WithContext(clean, list.source);
      if (name != "expect" && item.find_first_of("; \t\r\n") != std::string::npos) {
        return list.Error("needs commas between its items");
      }
    }
  }
  return absl::OkStatus();
}

// The kind of store that the command will open. With none named, the node has one to itself.
absl::StatusOr<StoreUrl::Scheme> KindOfStore(RawSettings& raw, const Environment& env) {
  const bool by_flag = raw.Get("endpoints") != nullptr;
  if (by_flag && raw.Get("master") && raw.Get("master")->origin != Origin::kFlag)
    raw.Erase("master");
  if (const Value* master = raw.Get("master")) {
    if (master->text.empty()) return master->Error("is empty");
    const absl::StatusOr<StoreUrl> url = ParseStoreUrl(master->text);
    if (!url.ok()) return core::WithContext(url.status(), master->source);
    return url->scheme;
  }
  const std::string endpoints =
      by_flag ? raw.Text("endpoints") : Variable(env, "ETCDCTL_ENDPOINTS");
  if (!by_flag && endpoints.empty()) return StoreUrl::Scheme::kMemory;
  const absl::Status valid = CheckEtcdEndpoints(endpoints);
  if (!valid.ok()) return core::WithContext(valid, by_flag ? "--endpoints" : "ETCDCTL_ENDPOINTS");
  return StoreUrl::Scheme::kEtcd;
}

// Unrelated runs with one id would wait as each other's spares, and share one result.
absl::Status ChooseJob(RawSettings& raw, const Environment& env) {
  const absl::StatusOr<StoreUrl::Scheme> store = KindOfStore(raw, env);
  if (!store.ok()) return store.status();
  const Value* job = raw.Get("job");
  if (job != nullptr && job->origin != Origin::kScheduler) return absl::OkStatus();
  if (IsAlone(raw) && (job != nullptr || *store != StoreUrl::Scheme::kMemory)) {
    const auto unique = absl::Uniform<std::uint64_t>(absl::BitGen()) >> 16;
    const std::string id = absl::StrCat(job != nullptr ? job->text : "default", "-",
                                        absl::Hex(unique, absl::kZeroPad12));
    raw.Set("job", {id, "default", Origin::kDefault});
  } else if (job == nullptr && *store == StoreUrl::Scheme::kEtcd &&
             ParseJobSize(raw.Text("nnodes")).ok()) {
    return absl::InvalidArgumentError(
        "a job of several nodes on etcd needs an id, or it would mix with other jobs: add "
        "--job ID, the same on every node");
  }
  return absl::OkStatus();
}

// As torchrun has it, since scripts name their output by it. A requeue must not change it.
std::string RunId(const RawSettings& raw) {
  const Value* job = raw.Get("job");
  if (job != nullptr && job->origin < Origin::kScheduler) return job->text;
  if (!IsAlone(raw) || raw.Get("master-port") || raw.Get("rdzv-endpoint")) return "none";
  absl::BitGen random;
  std::string id = "xxxxxxxx-xxxx-4xxx-axxx-xxxxxxxxxxxx";  // A random UUID.
  for (char& digit : id) {
    if (digit == 'x') digit = "0123456789abcdef"[absl::Uniform(random, 0, 16)];
  }
  return id;
}

void ReadMasterAddress(const RawSettings& raw, LaunchOptions& options) {
  if (raw.Get("is-host")) options.is_host = raw.Flag("is-host");
  options.master_port =
      static_cast<int>(Value{raw.Text("master-port")}.Integer(0, 65'535).value_or(0));
  const std::string address = raw.Text("master-addr");
  const bool ranked = options.node_rank && raw.Get("node-rank")->origin < Origin::kScheduler;
  if (MasterHasWorkersPort(options)) {
    options.master_addr = ParseStoreUrl(options.store_url)->master.host;
  } else if (IsAlone(raw) || ranked) {  // Worker 0 listens there, so it must be that worker's node.
    options.master_addr =
        address.starts_with('[') ? address.substr(1, address.size() - 2) : address;
  }
}

absl::Status ReadWorkers(RawSettings& raw, LaunchOptions& options) {
  Reader read(raw);
  read.Integer("nproc-per-node", 1, kMaxWorkers, options.workers);
  read.Text("role", options.role);
  read.Time("grace-period", options.grace_period);
  read.Time("preemption-grace", options.preemption_grace);
  read.Time("hang-timeout", options.hang_timeout);
  read.Time("busy-timeout", options.busy_timeout);
  read.Time("restart-window", options.node.restart_window);
  if (options.node.restart_window == Duration()) return raw.Get("restart-window")->Error("is zero");
  read.Text("node-check", options.node_check);
  read.Text("on-event", options.event_command);
  if (raw.Flag("preload")) raw.Set("preload", {kPyTorchModules, raw.Get("preload")->source});
  options.preload = SplitList(raw.Text("preload"));
  for (const std::string& code : SplitList(raw.Text("fatal-exit-codes"))) {
    read.Take(Value{code, raw.Get("fatal-exit-codes")->source}.Integer(1, 255),
              options.fatal_exit_codes.emplace_back());
  }
  read.Text("log-dir", options.log_dir);
  read.Text("prefix", options.console.prefix);
  for (const std::string& rank : SplitList(raw.Text("local-ranks-filter"))) {
    read.Take(Value{rank, raw.Get("local-ranks-filter")->source}.Integer(0, kMaxWorkers),
              options.console.local_ranks.emplace_back());
  }
  // torchrun's bits: 1 is stdout and 2 stderr. With no log folder the console is all there is.
  if (options.log_dir.empty()) return read.status();
  int redirected = 0, teed = 0;
  read.Integer("redirects", 0, 3, redirected);
  if (redirected != 0) read.Integer("tee", 0, 3, teed);
  const int hidden = redirected & ~teed;
  options.console.show_stdout = (hidden & 1) == 0;
  options.console.show_stderr = (hidden & 2) == 0;
  return read.status();
}

absl::Status ReadProgram(const RawSettings& raw, const Environment& env,
                         std::vector<std::string>& argv) {
  if (argv.empty()) {
    return absl::InvalidArgumentError("the program to run is missing; put it after --");
  }
  if (raw.Flag("module") && raw.Flag("no-python")) {
    return absl::InvalidArgumentError("give --module or --no-python, not both");
  }
  if (raw.Flag("module") || (argv[0].ends_with(".py") && !raw.Flag("no-python"))) {
    if (raw.Flag("module")) argv.insert(argv.begin(), "-m");
    const std::string python = Variable(env, "PYTHON_EXEC");
    argv.insert(argv.begin(), {python.empty() ? "python3" : python, "-u"});
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadNodeSettings(RawSettings& raw, LaunchOptions& options) {
  if (absl::Status clean = CheckNames(raw); !clean.ok()) return clean;
  // Most likely an unset shell variable. The other settings take an empty value for none.
  if (raw.Find("job") == "") return raw.Get("job")->Error("is empty");
  MasterOptions& node = options.node;
  const absl::StatusOr<JobSize> size = ParseJobSize(raw.Text("nnodes"));
  if (!size.ok()) return core::WithContext(size.status(), raw.Get("nnodes")->source);
  node.min_peers = size->min_peers;
  node.max_peers = size->max_peers;

  Reader read(raw);
  if (const Value* rank = raw.Get("node-rank")) {
    // A scheduler's surplus nodes are spares.
    const bool scheduled = rank->origin == Origin::kScheduler;
    int number = 0;
    read.Take(rank->Integer(0, scheduled ? INT_MAX : node.max_peers - 1), number);
    if (number < node.max_peers && !(scheduled && raw.Flag("sort-ip"))) options.node_rank = number;
    if (!options.node_rank) raw.Erase("node-rank");
  }
  if (raw.Flag("sort-ip")) node.order = RankOrder::kAddress;
  node.expected = SplitList(raw.Text("expect"));
  node.job = "default";
  read.Text("master", options.store_url);
  read.Text("job", node.job);
  read.Text("name", node.name);
  read.Text("host", node.address);
  read.Text("value", options.value);
  read.Integer("max-restarts", 0, INT_MAX, node.max_restarts);
  read.Text("topology", node.topology);
  read.Integer("node-multiple", 1, INT_MAX, node.node_multiple);
  if (node.max_peers / node.node_multiple * node.node_multiple < node.min_peers) {
    return raw.Get("node-multiple")->Error("has no multiple that --nnodes allows");
  }
  read.Time("last-call", node.last_call);
  // Heartbeats compete with the joins, which take longer in a larger job.
  node.heartbeat_ttl = std::max(
      node.heartbeat_ttl, std::chrono::ceil<std::chrono::seconds>(node.max_peers * kTtlPerNode));
  read.Time("ttl", node.heartbeat_ttl);
  read.Time("rejoin-timeout", node.rejoin_timeout);
  read.Time("retention", node.retention);
  read.Time("timeout", options.join_timeout);
  read.Time("finish-timeout", options.finish_timeout);
  read.Time("outage-limit", options.outage_limit);
  options.run_in_doubt = raw.Flag("run-in-doubt");
  return read.status();
}

absl::StatusOr<LaunchSettings> ParseLaunchSettings(const std::vector<std::string>& words,
                                                   const Environment& env,
                                                   const std::vector<core::Option>& own_flags) {
  std::vector<core::Option> flags = LaunchFlags();
  flags.insert(flags.end(), own_flags.begin(), own_flags.end());
  absl::StatusOr<RawSettings> line = core::ParseArguments(words, flags, /*program_follows=*/true);
  if (!line.ok()) return line.status();
  if (line->Flag("help")) return LaunchSettings{.help = true};
  RawSettings& raw = *line;
  DropEmptyFlags(raw);

  // In a worker of another launch, the variables describe that job and not this one.
  absl::Status status;
  const bool nested = env.contains("MUSTER_GENERATION");
  if (!nested) {
    status = ReadVariables(env, raw);
    if (status.ok() && !raw.Flag("standalone")) status = ReadScheduler(env, raw);
  }
  if (status.ok()) status = CheckNothingLacks(raw);
  if (status.ok()) status = CheckAddresses(raw);
  if (status.ok()) status = Translate(raw);
  if (nested && IsAlone(raw)) {
    raw.Offer("master", {"memory://", "MUSTER_GENERATION", Origin::kVariable});
  }
  const std::string run_id = RunId(raw);
  if (status.ok()) status = ChooseJob(raw, env);

  LaunchSettings result{.options = {.argv = line->program, .run_id = run_id},
                        .dry_run = raw.Flag("dry-run")};
  if (status.ok()) status = ReadNodeSettings(raw, result.options);
  if (status.ok()) status = ReadDevices(env, raw, result.options);
  if (status.ok()) status = ReadWorkers(raw, result.options);
  if (status.ok() && !(result.dry_run && line->program.empty())) {
    status = ReadProgram(raw, env, result.options.argv);
  }
  if (!status.ok()) return status;
  ReadMasterAddress(raw, result.options);
  result.arguments = std::move(raw);
  return result;
}

absl::StatusOr<RawSettings> LocateJob(const Environment& env) {
  RawSettings raw;
  if (env.contains("MUSTER_GENERATION")) return raw;  // A worker's variables describe workers.
  absl::Status status = ReadVariables(env, raw);
  raw.Offer("nnodes", {"2", "default", Origin::kVariable});
  if (status.ok()) status = ReadScheduler(env, raw);
  if (status.ok()) status = CheckAddresses(raw);
  if (status.ok()) status = Translate(raw);
  if (!status.ok()) return status;
  return raw;
}

}  // namespace launch

absl::StatusOr<LaunchOptions> ParseLaunchOptions(const std::vector<std::string>& words,
                                                 const Environment& env) {
  absl::StatusOr<launch::LaunchSettings> settings = launch::ParseLaunchSettings(words, env);
  if (!settings.ok()) return settings.status();
  if (settings->help || settings->dry_run) {
    return absl::InvalidArgumentError(
        absl::StrCat(settings->help ? "--help" : "--dry-run", " works only with `muster run`"));
  }
  return std::move(settings->options);
}

}  // namespace muster
