// Every flag and variable by which a setting is known.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "launch/config/raw_settings.h"

namespace muster::launch {
namespace {

struct Flag {
  const char* name;
  const char* value;           // Empty for a switch.
  const char* aliases = "";    // Separated by commas, as are the variables.
  const char* variables = "";  // The first that is set counts.
  const char* help = "";       // Empty for another launcher's flag.
};

constexpr Flag kNodeFlags[] = {
    {"job", "ID", "rdzv-id,job-id", "PET_RDZV_ID,PADDLE_JOB_ID", "The job, the same on every node"},
    {"nnodes", "N|MIN:MAX", "", "PET_NNODES,PADDLE_NNODES", "How many nodes it has"},
    {"name", "NAME", "", "", "This node's name (default: the host's, made unique)"},
    {"node-rank", "R", "rank", "PET_NODE_RANK,PADDLE_TRAINER_ID,PADDLE_RANK", "Ask for this rank"},
    {"host", "ADDR", "local-addr", "PET_LOCAL_ADDR,POD_IP", "Where the others reach this node"},
    {"sort-ip", "[BOOL]", "", "PADDLE_SORT_IP", "Order the nodes by address"},
    {"expect", "NAME,...", "", "", "All the nodes' names, so that absentees can be named"},
    {"value", "TEXT", "", "", "What the peers are told about this node"},
    {"last-call", "D", "elastic-timeout", "PADDLE_ELASTIC_TIMEOUT",
     "Between MIN and MAX, the wait for one more node (default 10s)"},
    {"ttl", "D", "", "",
     "The silence after which a node is dead (default 10s, more in a large job)"},
    {"rejoin-timeout", "D", "", "", "How long a live member's place is held for it (default 1m)"},
    {"retention", "D", "", "", "How long the job's record outlives it (default 7d)"},
    {"topology", "A/B", "", "", "Where this node is in the network; neighbours get adjacent ranks"},
    {"node-multiple", "K", "", "", "Keep the number of nodes a multiple of K"},
};

constexpr Flag kFlags[] = {
    {"master", "URL", "", "MUSTER_MASTER,PADDLE_MASTER", "The store (default: host one here)"},
    {"nproc-per-node", "K", "nproc", "PET_NPROC_PER_NODE,PADDLE_NPROC_PER_NODE",
     "Workers on this node: a number (default 1), gpu, xpu, npu, cpu or auto"},
    {"max-restarts", "R", "max-restart", "PET_MAX_RESTARTS,PADDLE_MAX_RESTART",
     "How often a failed worker may restart the job (default 3)"},
    {"restart-window", "D", "", "", "A healthy stretch that refills the restarts (default 1h)"},
    {"fatal-exit-codes", "N,...", "", "", "Exit codes that end the job at once"},
    {"hang-timeout", "D", "", "",
     "How long others may wait for a stopped or idle worker (default 5m; 0: off)"},
    {"busy-timeout", "D", "", "", "How long they may wait for a busy one (default: no limit)"},
    {"node-check", "CMD", "", "", "A shell line that must succeed for this node to take a rank"},
    {"preload", "[=MODULES]", "", "",
     "Keep a standby for each worker, with these imported (default: PyTorch)"},
    {"on-event", "CMD", "", "", "A shell line that gets each event of the job, as JSON on stdin"},
    {"devices", "ID,...", "gpus,xpus,npus,selected-gpus", "PADDLE_DEVICES",
     "The devices to share out"},
    {"role", "NAME", "", "PET_ROLE", "The workers' ROLE_NAME"},
    {"log-dir", "DIR", "", "PET_LOG_DIR,PADDLE_LOG_DIR", "Also write the workers' output here"},
    {"prefix", "TEXT", "log-line-prefix-template",
     "PET_LOG_LINE_PREFIX_TEMPLATE,TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE",
     "Before each line on the console (default \"[rank ${rank}] \")"},
    {"local-ranks-filter", "R,...", "", "PET_LOCAL_RANKS_FILTER", "Show only these workers"},
    {"timeout", "D", "", "", "The longest wait for a round (default 10m)"},
    {"grace-period", "D", "shutdown-timeout", "PET_SHUTDOWN_TIMEOUT,TORCH_ELASTIC_SHUTDOWN_TIMEOUT",
     "Between TERM and KILL (default 10s)"},
    {"preemption-grace", "D", "", "",
     "The same after TERM to a launcher, or a drain (default: until it is killed)"},
    {"finish-timeout", "D", "", "", "How long a node that is done waits (default: no limit)"},
    {"outage-limit", "D", "", "", "How long workers stay paused for the store (default 5m)"},
    {"run-in-doubt", "", "", "", "Do not pause them; they may then run beside their successors"},
    {"stop-in-doubt", "", "", "", "Kill the workers instead of pausing them"},
    {"standalone", "", "", "PET_STANDALONE", "One node and no store, whatever the variables say"},
    {"module", "", "m", "PET_MODULE", "CMD is a Python module"},
    {"no-python", "", "", "PET_NO_PYTHON", "Run a .py file directly"},
    {"dry-run", "", "", "", "Print each setting and where it came from, and start nothing"},
    {"rdzv-endpoint", "V", "", "PET_RDZV_ENDPOINT"},
    {"rdzv-backend", "V", "", "PET_RDZV_BACKEND"},
    {"rdzv-conf", "V", "", "PET_RDZV_CONF"},
    {"master-addr", "V", "", "PET_MASTER_ADDR"},
    {"master-port", "V", "", "PET_MASTER_PORT"},
    {"redirects", "V", "r", "PET_REDIRECTS"},
    {"tee", "V", "t", "PET_TEE"},
    {"monitor-interval", "V"},
    {"start-method", "V"},
    {"use-env", ""},
    {"enable-gpu-log", "[BOOL]"},
    {"ips", "V", "", "PADDLE_IPS"},
    {"start-port", "V", "", "PADDLE_START_PORT"},
    {"elastic-level", "V", "", "PADDLE_ELASTIC_LEVEL"},
    {"run-mode", "V", "", "PADDLE_RUN_MODE"},
};

// What another launcher has and muster lacks.
struct Lack {
  Flag flag;
  const char* why;
  const char* harmless = "";  // What it may list all the same, since muster does that anyway.
};

constexpr Lack kLacks[] = {
    {{"run-path", "", "", "PET_RUN_PATH"}, "each worker is a process of its own, so leave it out"},
    {{"logs-specs", "V"}, "it loads no Python plug-ins", "default"},
    {{"event-log-handler", "V", "", "PET_EVENT_LOG_HANDLER"},
     "it loads no Python plug-ins",
     "null"},
    {{"numa-binding", "V"}, "start the workers through numactl instead"},
    {{"virtual-local-rank", "", "", "PET_VIRTUAL_LOCAL_RANK"},
     "set the visible device in a wrapper instead"},
    {{"signals-to-handle", "V", "", "PET_SIGNALS_TO_HANDLE"},
     "TERM, INT, HUP and QUIT stop the workers, and USR1 and USR2 are passed on",
     "SIGTERM,SIGINT,SIGHUP,SIGQUIT"},
    {{"duplicate-stdout-filters", "V", "", "PET_DUPLICATE_STDOUT_FILTERS"}, "search the logs"},
    {{"duplicate-stderr-filters", "V", "", "PET_DUPLICATE_STDERR_FILTERS"}, "search the logs"},
    {{"log-overwrite", "[BOOL]", "", "PADDLE_LOG_OVERWRITE"}, "logs are never overwritten"},
    {{"servers", "V", "trainers,server-num,trainer-num,gloo-port,with-gloo",
      "PADDLE_SERVERS_ENDPOINTS,PADDLE_SERVER_NUM"},
     "it launches collective jobs only"},
    {{"auto-parallel-config", "V", "auto-tuner-json", "PADDLE_AUTO_PARALLEL_CONFIG"},
     "it does not plan or tune a job"},
    {{"auto-cluster-config", "[BOOL]"}, "it does not plan or tune a job"},
    {{"legacy", "[BOOL]", "print-completion"}, "leave it out"},
};

std::vector<Flag> AllFlags() {
  std::vector<Flag> flags(std::begin(kNodeFlags), std::end(kNodeFlags));
  flags.insert(flags.end(), std::begin(kFlags), std::end(kFlags));
  for (const Lack& lack : kLacks) flags.push_back(lack.flag);
  return flags;
}

core::Option AsOption(const Flag& flag) {
  // An abbreviation that works under torchrun must not clash with muster's own flags.
  return {.name = flag.name,
          .value = flag.value,
          .help = flag.help,
          .aliases = SplitList(flag.aliases),
          .preferred = std::string_view(flag.variables).starts_with("PET_")};
}

}  // namespace

std::vector<core::Option> LaunchFlags() {
  std::vector<core::Option> options;
  for (const Flag& flag : AllFlags()) options.push_back(AsOption(flag));
  return options;
}

std::vector<core::Option> NodeFlags() {
  std::vector<core::Option> options = LaunchFlags();
  options.resize(std::size(kNodeFlags));
  return options;
}

bool IsAlone(const RawSettings& raw) {
  return ParseJobSize(raw.Text("nnodes")).value_or(JobSize{0, 0}).max_peers == 1;
}

std::string Variable(const Environment& env, const std::string& name) {
  const auto found = env.find(name);
  std::string text = found == env.end() ? "" : found->second;
  // Values often come from files, and keep the end of their line.
  while (text.ends_with('\n') || text.ends_with('\r')) text.pop_back();
  return text;
}

std::vector<std::string> SplitList(const std::string& text) {
  std::vector<std::string> items = absl::StrSplit(text, ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

std::string WithPort(const std::string& host, const std::string& port) {
  const auto colons = std::count(host.begin(), host.end(), ':');
  if (host.starts_with('[')) return host.ends_with(']') ? host + ":" + port : host;
  if (colons == 1) return host;
  return (colons == 0 ? host : "[" + host + "]") + ":" + port;
}

void DropEmptyFlags(RawSettings& raw) {
  for (const char* name : {"job", "devices", "rdzv-endpoint", "rdzv-backend", "ips", "name"}) {
    if (raw.Find(name) == "" && raw.Get(name)->source != "--job") raw.Erase(name);
  }
}

absl::Status ReadVariables(const Environment& env, RawSettings& raw) {
  for (const Flag& flag : AllFlags()) {
    for (const std::string& name : SplitList(flag.variables)) {
      Value value{.text = Variable(env, name), .source = name, .origin = Origin::kVariable};
      // Kubeflow sets this one to nothing.
      if (name == "PET_STANDALONE" && env.contains(name) && value.text.empty()) value.text = '1';
      if (value.text.empty()) continue;
      const absl::StatusOr<Value> read = AsOption(flag).is_switch() ? value.AsSwitch() : value;
      if (!read.ok()) return read.status();
      raw.Offer(flag.name, *read);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckNothingLacks(const RawSettings& raw) {
  for (const auto& [flag, why, harmless] : kLacks) {
    const std::vector<std::string> allowed = SplitList(std::string(harmless) + ",false,0");
    for (const std::string& item : SplitList(raw.Text(flag.name))) {
      if (std::find(allowed.begin(), allowed.end(), item) != allowed.end()) continue;
      return absl::InvalidArgumentError("muster has no " + raw.Get(flag.name)->source + ": " + why);
    }
  }
  return absl::OkStatus();
}

}  // namespace muster::launch
