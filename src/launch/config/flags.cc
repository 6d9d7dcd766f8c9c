// Every flag and variable by which a setting is known.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "launch/config/raw_settings.h"

namespace muster::launch {
namespace {

struct Flag {
  const char* name;
  const char* value;      // Empty for a switch.
  const char* aliases;    // Separated by commas, as are the variables.
  const char* variables;  // The first that is set counts.
  const char* help;       // Null for another launcher's flag, which is translated or has no effect.
};

constexpr Flag kFlags[] = {
    {"master", "URL", "", "MUSTER_MASTER,PADDLE_MASTER", "The store (default: host one here)"},
    {"job", "ID", "rdzv-id,job-id", "PET_RDZV_ID,PADDLE_JOB_ID", "The job, the same on every node"},
    {"nnodes", "N|MIN:MAX", "", "PET_NNODES,PADDLE_NNODES", "How many nodes it has (default 1)"},
    {"nproc-per-node", "K", "nproc", "PET_NPROC_PER_NODE,PADDLE_NPROC_PER_NODE",
     "Workers on this node: a number (default 1), gpu, cpu or auto"},
    {"max-restarts", "R", "max-restart", "PET_MAX_RESTARTS,PADDLE_MAX_RESTART",
     "How often a failed worker may restart the job (default 3)"},
    {"name", "NAME", "", "", "This node's name (default: the host's, made unique)"},
    {"node-rank", "R", "rank", "PET_NODE_RANK,PADDLE_TRAINER_ID,PADDLE_RANK", "Ask for this rank"},
    {"host", "ADDR", "local-addr", "PET_LOCAL_ADDR,POD_IP", "Where the others reach this node"},
    {"sort-ip", "", "", "PADDLE_SORT_IP", "Order the nodes by address"},
    {"expect", "NAME,...", "", "", "All the nodes' names, so that absentees can be named"},
    {"value", "TEXT", "", "", "Added to what the peers are told about this node"},
    {"devices", "ID,...", "gpus,xpus,npus", "PADDLE_DEVICES", "The devices to share out"},
    {"role", "NAME", "", "PET_ROLE", "The workers' ROLE_NAME"},
    {"log-dir", "DIR", "", "PET_LOG_DIR,PADDLE_LOG_DIR", "Also write the workers' output here"},
    {"prefix", "TEXT", "log-line-prefix-template",
     "PET_LOG_LINE_PREFIX_TEMPLATE,TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE",
     "Before each line on the console (default \"[rank ${rank}] \")"},
    {"local-ranks-filter", "R,...", "", "PET_LOCAL_RANKS_FILTER", "Show only these workers"},
    {"timeout", "D", "", "", "The longest wait for a round (default 10m)"},
    {"last-call", "D", "elastic-timeout", "PADDLE_ELASTIC_TIMEOUT",
     "Between MIN and MAX, the wait for one more node (default 10s)"},
    {"ttl", "D", "", "", "The silence after which a node is dead (default 10s)"},
    {"rejoin-timeout", "D", "", "", "How long a live member's place is held for it (default 1m)"},
    {"retention", "D", "", "", "How long the job's record outlives it (default 7d)"},
    {"grace-period", "D", "shutdown-timeout", "PET_SHUTDOWN_TIMEOUT,TORCH_ELASTIC_SHUTDOWN_TIMEOUT",
     "Between TERM and KILL (default 10s)"},
    {"finish-timeout", "D", "", "", "How long a node that is done waits (default: no limit)"},
    {"outage-limit", "D", "", "", "How long workers stay paused for the store (default 5m)"},
    {"run-in-doubt", "", "", "", "Do not pause them; they may then run beside their successors"},
    {"stop-in-doubt", "", "", "", "Kill the workers instead of pausing them"},
    {"standalone", "", "", "PET_STANDALONE", "One node and no store, whatever the variables say"},
    {"module", "", "m", "PET_MODULE", "CMD is a Python module"},
    {"no-python", "", "", "PET_NO_PYTHON", "Run a .py file directly"},
    {"dry-run", "", "", "", "Print each setting and where it came from, and start nothing"},
    {"rdzv-endpoint", "V", "", "PET_RDZV_ENDPOINT", nullptr},
    {"rdzv-backend", "V", "", "PET_RDZV_BACKEND", nullptr},
    {"rdzv-conf", "V", "", "PET_RDZV_CONF", nullptr},
    {"master-addr", "V", "", "PET_MASTER_ADDR", nullptr},
    {"master-port", "V", "", "PET_MASTER_PORT", nullptr},
    {"redirects", "V", "r", "PET_REDIRECTS", nullptr},
    {"tee", "V", "t", "PET_TEE", nullptr},
    {"monitor-interval", "V", "", "", nullptr},
    {"start-method", "V", "", "", nullptr},
    {"use-env", "", "", "", nullptr},
    {"ips", "V", "", "PADDLE_IPS", nullptr},
    {"start-port", "V", "", "PADDLE_START_PORT", nullptr},
    {"elastic-level", "V", "", "PADDLE_ELASTIC_LEVEL", nullptr},
    {"run-mode", "V", "", "PADDLE_RUN_MODE", nullptr},
};

struct Lack {
  const char* flags;
  const char* variables;
  const char* why;
};

constexpr Lack kLacks[] = {
    {"run-path", "PET_RUN_PATH", "each worker is a process of its own, so leave it out"},
    {"logs-specs,event-log-handler", "PET_EVENT_LOG_HANDLER", "it loads no Python plug-ins"},
    {"numa-binding", "", "start the workers through numactl instead"},
    {"virtual-local-rank", "PET_VIRTUAL_LOCAL_RANK", "set the visible device in a wrapper instead"},
    {"signals-to-handle", "PET_SIGNALS_TO_HANDLE",
     "TERM, INT, HUP and QUIT stop the workers, and USR1 and USR2 are passed on"},
    {"duplicate-stdout-filters,duplicate-stderr-filters",
     "PET_DUPLICATE_STDOUT_FILTERS,PET_DUPLICATE_STDERR_FILTERS", "search the logs instead"},
    {"log-overwrite", "PADDLE_LOG_OVERWRITE", "logs are never overwritten"},
    {"servers,trainers,server-num,trainer-num,gloo-port,with-gloo",
     "PADDLE_SERVERS_ENDPOINTS,PADDLE_SERVER_NUM", "it launches collective jobs only"},
    {"auto-parallel-config,auto-cluster-config,auto-tuner-json", "PADDLE_AUTO_PARALLEL_CONFIG",
     "it does not plan or tune a job"},
    {"enable-gpu-log,legacy,print-completion", "", "leave it out"},
};

bool Lists(const char* list, const std::string& name) {
  const std::vector<std::string> items = SplitList(list);
  return std::find(items.begin(), items.end(), name) != items.end();
}

absl::Status Refuse(const std::string& typed, const Lack& lack) {
  return absl::InvalidArgumentError("muster has no " + typed + ": " + lack.why);
}

std::optional<bool> ParseSwitch(const std::string& text) {
  bool on = false;
  if (absl::SimpleAtob(absl::StripAsciiWhitespace(text), &on)) return on;
  return std::nullopt;
}

absl::Status NormaliseSwitch(Value& value) {
  const std::optional<bool> on = ParseSwitch(value.text);
  if (!on) return value.Error("is neither true nor false");
  value.text = *on ? "true" : "false";
  return absl::OkStatus();
}

// Reads the flag at words[at], and leaves `at` on the last word that it used.
absl::Status ReadFlag(const std::vector<std::string>& words, std::size_t& at,
                      const std::vector<LaunchFlag>& extra_flags, CommandLine& line) {
  const std::string& word = words[at];
  const std::string typed = word.substr(0, word.find('='));
  const std::size_t dashes = typed.size() == 2 ? 1 : typed.starts_with("--") ? 2 : 0;
  const std::string name = absl::StrReplaceAll(typed.substr(dashes), {{"_", "-"}});
  const Flag* flag = std::find_if(std::begin(kFlags), std::end(kFlags), [&](const Flag& known) {
    return name == known.name || Lists(known.aliases, name);
  });
  const auto extra = std::find_if(extra_flags.begin(), extra_flags.end(),
                                  [&](const LaunchFlag& known) { return name == known.name; });
  const bool ours = flag != std::end(kFlags);
  if (!ours && extra == extra_flags.end()) {
    for (const Lack& lack : kLacks) {
      if (Lists(lack.flags, name)) return Refuse(typed, lack);
    }
    return absl::InvalidArgumentError("unknown option " + core::Quote(typed));
  }

  const bool is_switch = ours ? *flag->value == '\0' : extra->value.empty();
  Value value{.text = "true", .source = typed};
  if (typed != word) {
    value.text = word.substr(typed.size() + 1);
  } else if (!is_switch) {
    // An unset shell variable leaves a flag without its value.
    if (at + 1 == words.size() || words[at + 1].starts_with("--")) {
      return absl::InvalidArgumentError(typed + " needs a value");
    }
    value.text = words[++at];
  } else if (name == "sort-ip" && at + 2 < words.size() && ParseSwitch(words[at + 1])) {
    value.text = words[++at];  // As Paddle has it.
  }
  if (absl::Status valid = is_switch ? NormaliseSwitch(value) : absl::OkStatus(); !valid.ok()) {
    return valid;
  }
  if (ours) {
    line.raw.Set(flag->name, std::move(value));
  } else {
    line.extra[name] = value.text;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Value::Error(const std::string& problem) const {
  return absl::InvalidArgumentError(source + ": " + core::Quote(text) + " " + problem);
}

absl::StatusOr<int> Value::Integer(int min, int max) const {
  int number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= min && number <= max) return number;
  return Error("is not a whole number from " + std::to_string(min) + " to " + std::to_string(max));
}

const Value* RawSettings::Find(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? nullptr : &found->second;
}

std::string RawSettings::Text(const std::string& name) const {
  const Value* value = Find(name);
  return value == nullptr ? "" : value->text;
}

void RawSettings::Offer(const std::string& name, Value value) {
  const Value* old = Find(name);
  if (old == nullptr || value.origin < old->origin) Set(name, std::move(value));
}

bool RawSettings::Alone() const {
  return ParseJobSize(Text("nnodes")).value_or(JobSize{0, 0}).max_peers == 1;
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

absl::StatusOr<CommandLine> ReadFlags(const std::vector<std::string>& words,
                                      const std::vector<LaunchFlag>& extra_flags) {
  CommandLine line;
  std::size_t at = 0;
  for (; at < words.size() && words[at].starts_with('-') && words[at] != "--"; ++at) {
    if (words[at] == "--help" || words[at] == "-h") return CommandLine{.help = true};
    if (absl::Status read = ReadFlag(words, at, extra_flags, line); !read.ok()) return read;
  }
  if (at < words.size() && words[at] == "--") ++at;
  line.program.assign(words.begin() + static_cast<std::ptrdiff_t>(at), words.end());
  return line;
}

absl::Status ReadVariables(const Environment& env, RawSettings& raw) {
  for (const Lack& lack : kLacks) {
    for (const std::string& name : SplitList(lack.variables)) {
      const std::string text = Variable(env, name);
      if (!text.empty() && ParseSwitch(text).value_or(true)) return Refuse(name, lack);
    }
  }
  for (const Flag& flag : kFlags) {
    for (const std::string& name : SplitList(flag.variables)) {
      Value value{.text = Variable(env, name), .source = name, .origin = Origin::kVariable};
      // Kubeflow sets this one to nothing.
      if (name == "PET_STANDALONE" && env.contains(name) && value.text.empty()) value.text = "1";
      if (value.text.empty()) continue;
      if (*flag.value == '\0') {
        if (absl::Status valid = NormaliseSwitch(value); !valid.ok()) return valid;
      }
      raw.Offer(flag.name, std::move(value));
    }
  }
  return absl::OkStatus();
}

std::vector<LaunchFlag> LaunchFlags() {
  std::vector<LaunchFlag> flags;
  for (const Flag& flag : kFlags) {
    if (flag.help != nullptr) flags.push_back({flag.name, flag.value, flag.help});
  }
  return flags;
}

}  // namespace muster::launch
