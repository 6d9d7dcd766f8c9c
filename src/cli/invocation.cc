#include "cli/invocation.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/exit_code.h"
#include "cli/hosting.h"
#include "cli/output.h"
#include "cli/secrets.h"
#include "cli/signals.h"
#include "connect/url.h"
#include "embedded/token.h"
#include "muster/connect.h"
#include "muster/log.h"

namespace muster::cli {
namespace {

constexpr int kPeersWithinUsualLimit = 64, kWorkersWithinUsualLimit = 128;

absl::StatusOr<LogLevel> ParseLogLevel(const std::string& text) {
  const std::string name = absl::AsciiStrToLower(text);
  if (name == "debug") return LogLevel::kDebug;
  if (name == "info") return LogLevel::kInfo;
  if (name == "warning" || name == "warn") return LogLevel::kWarning;
  if (name == "error") return LogLevel::kError;
  if (name == "off") return LogLevel::kOff;
  return absl::InvalidArgumentError("--log-level: " + core::Quote(text) +
                                    " is not debug, info, warning, error or off");
}

bool NamesEtcd(const std::string& url) {
  return absl::StartsWithIgnoreCase(absl::StripLeadingAsciiWhitespace(url), "etcd://");
}

// Reads the flags as etcdctl does.
absl::StatusOr<EtcdOptions> SecurityFlags(const Arguments& arguments) {
  const absl::StatusOr<std::string> password = PasswordFromFlags(arguments);
  if (!password.ok()) return password.status();
  EtcdOptions options{.user = arguments.Text("user"), .password = *password};
  const std::size_t colon = options.user.find(':');
  // Even if there is a password already: errors show the name.
  if (colon != std::string::npos) {
    if (options.password.empty()) options.password = options.user.substr(colon + 1);
    options.user.resize(colon);
  }
  const TlsOptions tls{.ca_file = arguments.Text("cacert"),
                       .cert_file = arguments.Text("cert"),
                       .key_file = arguments.Text("key"),
                       .server_name = arguments.Text("tls-server-name")};
  const bool any_set = !(tls.ca_file + tls.cert_file + tls.key_file + tls.server_name).empty();
  if (any_set || arguments.Find("insecure-transport") == "false") options.tls = tls;
  return options;
}

absl::StatusOr<ConnectOptions> ConnectFlags(const Arguments& arguments) {
  const absl::StatusOr<EtcdOptions> flags = SecurityFlags(arguments);
  if (!flags.ok()) return flags.status();
  absl::StatusOr<std::string> token = TokenFromFlags(arguments);
  if (token.ok()) token = embedded::ChosenToken(*token);
  if (!token.ok()) return token.status();
  return ConnectOptions{
      .tls = flags->tls, .user = flags->user, .password = flags->password, .token = *token};
}

// Flags go before etcdctl's variables, and those before MUSTER_PASSWORD_FILE.
absl::StatusOr<EtcdOptions> WithVariables(EtcdOptions flags) {
  absl::StatusOr<EtcdOptions> options = EtcdOptionsFromEnvironment(std::move(flags));
  if (!options.ok() || options->user.empty() || !options->password.empty()) return options;
  const absl::StatusOr<std::string> password = PasswordFromFileVariable();
  if (!password.ok()) return password.status();
  options->password = *password;
  return options;
}

// For JobStoreOptions::job. A worker may run any job on its launcher's master, which outlives it.
std::string JobFor(const std::string& job, const std::optional<std::string>& url) {
  const char* inherited = std::getenv("MUSTER_MASTER");
  const bool in_worker = std::getenv("MUSTER_GENERATION") != nullptr;
  if (in_worker && inherited != nullptr && url == inherited) return "";
  return job;
}

// For JobStoreOptions::host.
std::optional<bool> ShouldHost(std::string_view command, const std::string& url,
                               std::optional<bool> asked) {
  // `muster serve` prints this form, and must find its port free when it is started again.
  if (absl::StartsWithIgnoreCase(absl::StripLeadingAsciiWhitespace(url), "http://")) return false;
  const bool wildcard = url.starts_with("0.0.0.0:") || url.starts_with("[::]:");
  return !asked && wildcard && command == "run" ? true : asked;
}

}  // namespace

absl::StatusOr<Invocation> Invocation::Create(Arguments arguments) {
  if (arguments.Find("master") && arguments.Find("endpoints")) {
    return absl::InvalidArgumentError("give --master or --endpoints, not both");
  }
  if (arguments.Find("token")) {
    return absl::InvalidArgumentError(
        "there is no --token: set MUSTER_TOKEN, or give --token-file");
  }
  const auto timeout =
      arguments.FindDuration(arguments.Find("timeout") ? "timeout" : "command-timeout");
  if (!timeout.ok()) return timeout.status();
  if (const auto dial = arguments.FindDuration("dial-timeout"); !dial.ok()) return dial.status();
  const auto limit = arguments.FindInteger("max-request-bytes", 1, std::numeric_limits<int>::max());
  if (!limit.ok()) return limit.status();
  const auto level = ParseLogLevel(arguments.Find("log-level").value_or("info"));
  if (!level.ok()) return level.status();
  SetLogLevel(*level);

  Invocation invocation;
  invocation.arguments_ = std::move(arguments);
  invocation.call_ = {.timeout = *timeout, .stop = StopToken()};
  if (*limit) invocation.max_request_bytes_ = **limit;
  return invocation;
}

absl::StatusOr<std::string> Invocation::TextOrStdin(std::string_view name) const {
  if (arguments_.Text(name) == "-") return ReadStdin(max_request_bytes_);
  return arguments_.Text(name);
}

std::optional<std::string> Invocation::MasterUrl() const {
  if (arguments_.Find("master") || arguments_.Find("endpoints")) return arguments_.Find("master");
  const char* variable = std::getenv("MUSTER_MASTER");
  if (variable == nullptr || *variable == '\0') return std::nullopt;
  return variable;
}

bool Invocation::NamesNodesMaster() const {
  const std::optional<std::string> url = MasterUrl();
  return url && !absl::StrContains(*url, "://");
}

absl::StatusOr<Store> Invocation::OpenStore() {
  if (store_) return *store_;
  const std::optional<std::string> url = MasterUrl();
  if (!url || NamesEtcd(*url)) return OpenEtcd();
  const absl::StatusOr<ConnectOptions> connect = ConnectFlags(arguments_);
  if (!connect.ok()) return connect.status();
  absl::StatusOr<Store> store = Connect(*url, *connect);
  if (store.ok()) store_ = *store;
  return store;
}

absl::StatusOr<Store> Invocation::OpenSharedStore() {
  const absl::StatusOr<StoreUrl> url = ParseStoreUrl(MasterUrl().value_or(""));
  if (url.ok() && url->scheme == StoreUrl::Scheme::kMemory) {
    return absl::InvalidArgumentError(
        "no other process can see memory://: give etcd://HOST:2379, or the URL of `muster serve`");
  }
  return OpenStore();
}

absl::StatusOr<RetryingEtcdClient> Invocation::OpenEtcd() {
  if (etcd_) return *etcd_;
  std::optional<std::string> endpoints = MasterUrl();
  if (endpoints && !NamesEtcd(*endpoints)) {
    return absl::InvalidArgumentError("this command needs a master that begins with etcd://");
  }
  if (!endpoints) endpoints = arguments_.Find("endpoints");

  absl::StatusOr<EtcdOptions> flags = SecurityFlags(arguments_);
  if (!flags.ok()) return flags.status();
  flags->max_request_bytes = max_request_bytes_;
  if (const auto dial = arguments_.FindDuration("dial-timeout"); dial.ok() && *dial) {
    flags->retry.attempt_timeout = **dial;
  }
  if (endpoints) flags->endpoints = {*endpoints};
  const absl::StatusOr<EtcdOptions> options = WithVariables(*std::move(flags));
  if (!options.ok()) return options.status();
  if (options->endpoints.empty()) {
    return absl::InvalidArgumentError(
        "no store is named: give --master etcd://HOST:2379 or HOST:PORT, or set MUSTER_MASTER");
  }
  absl::StatusOr<RetryingEtcdClient> client = RetryingEtcdClient::Create(*options);
  if (client.ok()) store_ = etcd_ = *client;
  etcd_user_ = options->user;
  etcd_password_ = options->password;
  return client;
}

absl::StatusOr<Store> Invocation::OpenJobStore(std::string_view command,
                                               const LaunchOptions& options) {
  if (store_) return *store_;
  const MasterOptions& node = options.node;
  const int max_peers = node.max_peers;
  const std::optional<std::string> url = MasterUrl();
  const char* variable = std::getenv("ETCDCTL_ENDPOINTS");
  const bool has_endpoints =
      arguments_.Find("endpoints") || (variable != nullptr && *variable != '\0');
  if (url ? NamesEtcd(*url) : has_endpoints) return OpenEtcd();
  // Most likely a variable that is not set. Every node would wait on a master of its own.
  if (url == "") return absl::InvalidArgumentError("--master is empty");

  // This may be tried again, and a secret that came through a pipe can be read only once.
  if (!connect_) connect_ = ConnectFlags(arguments_);
  if (!connect_->ok()) return connect_->status();

  ConnectOptions connect = **connect_;
  const bool no_auth = arguments_.Flag("no-auth");
  // The library's fresh token could reach the other nodes only by being printed.
  const bool from_home = !url && max_peers > 1 && !no_auth && connect.token.empty();
  if (from_home) {
    absl::StatusOr<std::string> token = embedded::HomeToken();
    if (!token.ok()) return token.status();
    connect.token = *std::move(token);
  }

  // Before a master starts, since it sizes itself by the limit.
  if (max_peers > kPeersWithinUsualLimit || max_peers * options.workers > kWorkersWithinUsualLimit)
    RaiseDescriptorLimit();
  const Duration host_timeout = arguments_.Get("outage-limit")
                                    ? std::max<Duration>(options.outage_limit, node.heartbeat_ttl)
                                    : std::max<Duration>(2 * node.heartbeat_ttl, Duration{1});
  absl::StatusOr<JobStore> opened =
      JobStore::Open({.url = url.value_or(""),
                      .alone = max_peers == 1,
                      .first_node = !url,
                      .listen_host = arguments_.Text("host"),
                      .connect = connect,
                      .call = call_,
                      .job = JobFor(node.job, url),
                      .no_auth = no_auth,
                      .host = ShouldHost(command, url.value_or(""), options.is_host),
                      .min_nodes = node.min_peers,
                      .max_nodes = max_peers,
                      .host_timeout = host_timeout});
  if (!opened.ok()) return opened.status();
  job_store_ = *std::move(opened);
  store_ = job_store_->store();
  if (hosts_store() && !url) ShowJoinCommand(*job_store_, command, arguments_, from_home);
  return *store_;
}

void Invocation::SetReleaseCommand(LaunchOptions& options) const {
  // Nobody else needs a lone node's lease, and a host takes the store with it.
  if (hosts_store() || (job_store_ && !MasterUrl()) || MasterUrl() == "memory://") return;
  std::vector<std::string>& argv = options.release_command = {"/proc/self/exe", "release"};
  for (const std::string name :
       {"master", "endpoints", "cacert", "cert", "key", "insecure-transport", "tls-server-name"}) {
    if (const auto value = arguments_.Find(name)) argv.push_back("--" + name + "=" + *value);
  }
  argv.emplace_back("--");
  // A secret's file may have been a pipe, which can be read only once.
  if (job_store_ && !job_store_->token().empty())
    options.release_env["MUSTER_TOKEN"] = job_store_->token();
  if (etcd_user_.empty()) return;
  options.release_env = {{"ETCDCTL_USER", etcd_user_}, {"ETCDCTL_PASSWORD", etcd_password_}};
}

absl::Status Invocation::CauseOf(const absl::Status& error) const {
  const absl::Status host = job_store_ ? job_store_->host_status() : absl::OkStatus();
  return host.ok() || StopSignal() != 0 ? error : host;
}

void Invocation::CloseStore(int exit_code) {
  if (store_) store_->Close();
  if (!hosts_store()) return;
  // Long enough for nodes that started a little later to reach their own timeouts.
  constexpr Duration kGrace{3'000};
  CallOptions call = call_;
  if (call.timeout)
    call.timeout = exit_code == kExitTimedOut ? kGrace : std::max(*call.timeout, kGrace);
  const absl::Status drained = job_store_->Close(call);
  if (!drained.ok()) core::Log(LogLevel::kWarning, core::MessageOf(drained));
}

}  // namespace muster::cli
