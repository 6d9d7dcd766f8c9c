// What Slurm and Kubernetes say about a job. They describe an allocation, a step or a Job, and that
// is taken for the training job only as far as it agrees with what the user typed.
#include <algorithm>
#include <climits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "io/text_file.h"
#include "launch/config/raw_settings.h"

namespace muster::launch {
namespace {

// Above the ports that Linux gives to outgoing connections.
constexpr int kFirstSlurmPort = 61'440;
constexpr int kSlurmPorts = 4'096;
constexpr const char* kNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

Value Implied(std::string text, std::string source) {
  return {std::move(text), std::move(source), Origin::kScheduler};
}

std::optional<Value> FirstOf(const Environment& env, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::string text = Variable(env, name); !text.empty()) return Implied(text, name);
  }
  return std::nullopt;
}

void OfferVariable(const Environment& env, const char* name, const char* setting,
                   RawSettings& raw) {
  if (std::optional<Value> value = FirstOf(env, {name})) raw.Offer(setting, *std::move(value));
}

void OfferMasterVariables(const Environment& env, RawSettings& raw) {
  // torchrun reads neither, so an address that was typed has the usual port.
  if (raw.Get("master-addr")) return;
  OfferVariable(env, "MASTER_ADDR", "master-addr", raw);
  // Kubernetes sets it to a URL in every pod if a Service is named "master".
  if (!absl::StrContains(Variable(env, "MASTER_PORT"), "://")) {
    OfferVariable(env, "MASTER_PORT", "master-port", raw);
  }
}

// Not in a batch script or an interactive shell, which run on one node of the many they describe.
bool IsInStep(const Environment& env) {
  const auto id = FirstOf(env, {"SLURM_STEP_ID", "SLURM_STEPID"});
  if (env.contains("SLURM_PTY_PORT") || (id && !id->Integer(0, INT_MAX).ok())) return false;
  return id || FirstOf(env, {"SLURM_STEP_NUM_NODES", "SLURM_STEP_NODELIST"});
}

// Whether the size that was typed needs nodes from other steps, as with one srun for each node.
bool SpansSteps(const RawSettings& raw, std::int64_t step_nodes) {
  const JobSize size = ParseJobSize(raw.Text("nnodes")).value_or(JobSize{0, 0});
  const bool has_store = raw.Get("master") || raw.Get("rdzv-endpoint") || raw.Get("endpoints") ||
                         raw.Get("master-addr");
  return step_nodes < (has_store ? size.max_peers : size.min_peers);
}

// "s0.s4.node1" with the pattern "switch.switch.node" is the path s0/s4.
void OfferSlurmTopology(const Environment& env, RawSettings& raw) {
  const std::vector<std::string> pattern =
      absl::StrSplit(Variable(env, "SLURM_TOPOLOGY_ADDR_PATTERN"), '.');
  std::vector<std::string> path = absl::StrSplit(Variable(env, "SLURM_TOPOLOGY_ADDR"), '.');
  path.resize(std::min(path.size(), pattern.size() - 1));
  if (!path.empty())
    raw.Offer("topology", Implied(absl::StrJoin(path, "/"), "SLURM_TOPOLOGY_ADDR"));
}

absl::Status ReadSlurm(const Environment& env, const Value& job, RawSettings& raw) {
  const auto number = job.Integer(0, UINT_MAX);
  if (!number.ok()) return number.status();
  const auto step_size =
      FirstOf(env, {"SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES"});
  const bool step_is_job =
      IsInStep(env) &&
      !(step_size && SpansSteps(raw, step_size->Integer(1, INT_MAX).value_or(INT_MAX)));

  // One allocation may run many steps, and a requeued job keeps its id.
  const std::string step = step_is_job ? Variable(env, "SLURM_STEP_ID") : "";
  const std::string requeues = Variable(env, "SLURM_RESTART_COUNT");
  raw.Offer("job", Implied("slurm-" + job.text + (step.empty() ? "" : "." + step) +
                               (requeues.empty() ? "" : "-r" + requeues),
                           job.source));
  OfferMasterVariables(env, raw);
  OfferSlurmTopology(env, raw);

  auto list = FirstOf(env, {"SLURM_STEP_NODELIST"});
  if (!list || !step_is_job) list = FirstOf(env, {"SLURM_JOB_NODELIST", "SLURM_NODELIST"});
  absl::StatusOr<std::vector<std::string>> hosts = std::vector<std::string>();
  if (list) hosts = ExpandHostList(list->text);
  if (!hosts.ok()) return core::WithContext(hosts.status(), list->source);
  if (list && !raw.Get("master-addr")) {
    const std::string address = SlurmNodeAddress(Variable(env, "SLURM_CONF"), hosts->front());
    raw.Offer("master-addr", Implied(address, list->source));
    raw.Offer("master-port",
              Implied(std::to_string(kFirstSlurmPort + *number % kSlurmPorts), job.source));
  }
  if (!step_is_job) return absl::OkStatus();

  if (step_size) raw.Offer("nnodes", *step_size);
  if (list) raw.Offer("nnodes", Implied(std::to_string(hosts->size()), list->source));
  OfferVariable(env, "SLURM_NODEID", "node-rank", raw);
  const std::optional<Value> task = FirstOf(env, {"SLURM_LOCALID"});
  if (task && task->text != "0") {
    const Value* size = raw.Get("nnodes");
    if (size == nullptr || size->origin != Origin::kScheduler || IsAlone(raw)) {
      return absl::OkStatus();
    }
    return task->Error("shows several launchers on one node; give srun --ntasks-per-node=1");
  }
  if (const auto name = FirstOf(env, {"SLURMD_NODENAME"}); name && list && !raw.Get("name")) {
    raw.Offer("name", *name);
    raw.Offer("expect", Implied(absl::StrJoin(*hosts, ","), list->source));
  }
  return absl::OkStatus();
}

// Two teams may both have a Job named "train", and so may two submissions.
std::string KubernetesJobId(const Environment& env, const std::string& job) {
  std::string space = Variable(env, "POD_NAMESPACE");
  if (space.empty() && env.contains("KUBERNETES_SERVICE_HOST")) {
    space = core::ReadTextFile(kNamespaceFile, 256).value_or("");
    absl::StripAsciiWhitespace(&space);
  }
  const std::string uid = Variable(env, "JOB_UID");
  return (space.empty() ? "" : space + ".") + job + (uid.empty() ? "" : "." + uid);
}

void ReadKubernetes(const Environment& env, RawSettings& raw) {
  // Pods that were told where to meet, or which rank to take, may belong to several Jobs.
  const std::string index = Variable(env, "JOB_COMPLETION_INDEX");
  const bool at_a_node =
      raw.Get("master-addr") ||
      (raw.Get("rdzv-endpoint") && !raw.Text("rdzv-backend").starts_with("etcd") &&
       !absl::StrContains(raw.Text("rdzv-endpoint"), "://")) ||
      (raw.Get("master") && raw.Get("node-rank") && !absl::StrContains(raw.Text("master"), "://"));
  const bool one_job = !at_a_node && raw.Find("node-rank").value_or(index) == index;

  // A PyTorchJob sets these to describe its pods.
  if (FirstOf(env, {"MASTER_ADDR"})) {
    OfferVariable(env, "WORLD_SIZE", "nnodes", raw);
    OfferVariable(env, "RANK", "node-rank", raw);
  }
  OfferMasterVariables(env, raw);
  if (!at_a_node || raw.Text("rdzv-backend") != "c10d") {
    OfferVariable(env, "JOB_COMPLETION_INDEX", "node-rank", raw);
  }

  // A pod of an Indexed Job is <job>-<index>, and by custom its headless service is <job>.
  const auto pod = FirstOf(env, {"HOSTNAME"});
  if (!pod || index.empty() || !pod->text.ends_with("-" + index)) return;
  raw.Offer("name", *pod);
  if (!one_job) return;
  const std::string job = pod->text.substr(0, pod->text.rfind('-'));
  raw.Offer("job", Implied(KubernetesJobId(env, job), pod->source));
  raw.Offer("master-addr", Implied(job + "-0." + job, pod->source));
}

}  // namespace

absl::Status ReadScheduler(const Environment& env, RawSettings& raw) {
  if (const auto job = FirstOf(env, {"SLURM_JOB_ID", "SLURM_JOBID"})) {
    return ReadSlurm(env, *job, raw);
  }
  if (FirstOf(env, {"KUBERNETES_SERVICE_HOST", "JOB_COMPLETION_INDEX"})) ReadKubernetes(env, raw);
  return absl::OkStatus();
}

bool IsRunOf(const std::string& implied_id, std::string id) {
  if (const std::size_t dot = id.find('.');
      id.starts_with("slurm-") && dot != std::string::npos && !absl::StrContains(implied_id, '.')) {
    id.erase(dot, id.find('-', dot) - dot);
  }
  return id == implied_id ||
         (id.size() == implied_id.size() + 1 + kUniqueDigits && id.starts_with(implied_id + "-"));
}

}  // namespace muster::launch
