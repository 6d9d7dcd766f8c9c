#include "cli/invocation.h"

#include <cstdlib>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/text.h"
#include "muster/connect.h"
#include "muster/log.h"

namespace muster::cli {
namespace {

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
EtcdOptions SecurityFlags(const Arguments& arguments) {
  EtcdOptions options{.user = arguments.Text("user"), .password = arguments.Text("password")};
  const std::size_t colon = options.user.find(':');
  if (options.password.empty() && colon != std::string::npos) {
    options.password = options.user.substr(colon + 1);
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

}  // namespace

absl::StatusOr<Invocation> Invocation::Create(Arguments arguments, std::stop_token stop) {
  if (arguments.Find("master") && arguments.Find("endpoints")) {
    return absl::InvalidArgumentError("give --master or --endpoints, not both");
  }
  const auto timeout = arguments.FindDuration("timeout");
  if (!timeout.ok()) return timeout.status();
  const auto limit = arguments.FindInteger("max-request-bytes", 1, std::numeric_limits<int>::max());
  if (!limit.ok()) return limit.status();
  const auto level = ParseLogLevel(arguments.Find("log-level").value_or("info"));
  if (!level.ok()) return level.status();
  SetLogLevel(*level);

  Invocation invocation;
  invocation.arguments_ = std::move(arguments);
  invocation.call_ = {.timeout = *timeout, .stop = std::move(stop)};
  if (*limit) invocation.max_request_bytes_ = **limit;
  return invocation;
}

std::optional<std::string> Invocation::MasterUrl() const {
  if (arguments_.Find("master") || arguments_.Find("endpoints")) return arguments_.Find("master");
  const char* variable = std::getenv("MUSTER_MASTER");
  if (variable == nullptr || *variable == '\0') return std::nullopt;
  return variable;
}

absl::StatusOr<Store> Invocation::OpenStore() {
  if (store_) return *store_;
  const std::optional<std::string> url = MasterUrl();
  if (!url || NamesEtcd(*url)) return OpenEtcd();
  absl::StatusOr<Store> store = Connect(*url);
  if (store.ok()) store_ = *store;
  return store;
}

absl::StatusOr<RetryingEtcdClient> Invocation::OpenEtcd() {
  if (etcd_) return *etcd_;
  std::optional<std::string> endpoints = MasterUrl();
  if (endpoints && !NamesEtcd(*endpoints)) {
    return absl::InvalidArgumentError("this command needs a master that begins with etcd://");
  }
  if (!endpoints) endpoints = arguments_.Find("endpoints");

  EtcdOptions flags = SecurityFlags(arguments_);
  flags.max_request_bytes = max_request_bytes_;
  if (endpoints) flags.endpoints = {*endpoints};
  const absl::StatusOr<EtcdOptions> options = EtcdOptionsFromEnvironment(std::move(flags));
  if (!options.ok()) return options.status();
  if (options->endpoints.empty()) {
    return absl::InvalidArgumentError(
        "no store is named: give --master etcd://HOST:2379, or set MUSTER_MASTER");
  }
  absl::StatusOr<RetryingEtcdClient> client = RetryingEtcdClient::Create(*options);
  if (client.ok()) store_ = etcd_ = *client;
  return client;
}

void Invocation::CloseStore() {
  if (store_) store_->Close();
}

}  // namespace muster::cli
