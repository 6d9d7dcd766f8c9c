// etcdctl's variables.
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "etcd/endpoints.h"
#include "muster/etcd_client.h"

namespace muster {
namespace {

std::string Variable(const char* name) {
  const char* found = std::getenv(absl::StrCat("ETCDCTL_", name).c_str());
  std::string value = found == nullptr ? "" : found;
  // Values often come from files, and keep the end of their line.
  while (value.ends_with('\n') || value.ends_with('\r')) value.pop_back();
  return value;
}

void FillIfEmpty(std::string& field, const char* name) {
  if (field.empty()) field = Variable(name);
}

absl::StatusOr<bool> Switch(const char* name, bool otherwise) {
  const std::string text = Variable(name);
  bool value = otherwise;
  if (text.empty() || absl::SimpleAtob(absl::StripAsciiWhitespace(text), &value)) return value;
  return absl::InvalidArgumentError(
      absl::StrCat("ETCDCTL_", name, " is ", core::Quote(text), ", not true or false"));
}

// Whoever has TLS settings is never sent to a plain-text member by the DNS.
absl::Status FillSrvNames(EtcdOptions& options) {
  const std::string domain = Variable("DISCOVERY_SRV");
  if (domain.empty()) return absl::OkStatus();
  const absl::StatusOr<bool> insecure = Switch("INSECURE_DISCOVERY", true);
  if (!insecure.ok()) return insecure.status();
  if (!*insecure) {
    options.tls = options.tls.value_or(TlsOptions());
    if (options.tls->server_name.empty()) options.tls->server_name = domain;
  }
  const std::string name = Variable("DISCOVERY_SRV_NAME");
  const std::string rest = absl::StrCat(name.empty() ? "" : "-", name, "._tcp.", domain);
  options.endpoints = {"https://_etcd-client-ssl" + rest};
  if (!options.tls) options.endpoints.push_back("http://_etcd-client" + rest);
  return core::WithContext(etcd::ParseEndpoints(options.endpoints, false).status(),
                           "ETCDCTL_DISCOVERY_SRV");
}

absl::Status FillEndpoints(EtcdOptions& options) {
  if (!options.endpoints.empty()) return absl::OkStatus();
  std::string endpoints = Variable("ENDPOINTS");
  if (endpoints.empty()) return FillSrvNames(options);
  options.endpoints.push_back(std::move(endpoints));
  return core::WithContext(etcd::ParseEndpoints(options.endpoints, false).status(),
                           "ETCDCTL_ENDPOINTS");
}

absl::Status FillTls(EtcdOptions& options) {
  const absl::StatusOr<bool> plain = Switch("INSECURE_TRANSPORT", true);
  if (!plain.ok()) return plain.status();
  const absl::StatusOr<bool> unverified = Switch("INSECURE_SKIP_TLS_VERIFY", false);
  if (!unverified.ok()) return unverified.status();
  if (*unverified) {
    return absl::InvalidArgumentError(
        "ETCDCTL_INSECURE_SKIP_TLS_VERIFY is not supported: name the CA in ETCDCTL_CACERT");
  }
  TlsOptions tls = options.tls.value_or(TlsOptions());
  FillIfEmpty(tls.ca_file, "CACERT");
  FillIfEmpty(tls.cert_file, "CERT");
  FillIfEmpty(tls.key_file, "KEY");
  if (!*plain || !tls.ca_file.empty() || !tls.cert_file.empty() || !tls.key_file.empty()) {
    options.tls = std::move(tls);
  }
  return absl::OkStatus();
}

void FillLogin(EtcdOptions& options) {
  FillIfEmpty(options.password, "PASSWORD");
  if (!options.user.empty()) return;
  options.user = Variable("USER");
  // Even if there is a password already: errors show the name.
  const std::size_t colon = options.user.find(':');
  if (colon == std::string::npos) return;
  if (options.password.empty()) options.password = options.user.substr(colon + 1);
  options.user.resize(colon);
}

}  // namespace

absl::StatusOr<EtcdOptions> EtcdOptionsFromEnvironment(EtcdOptions options) {
  const absl::Status tls = FillTls(options);
  if (absl::Status status = FillEndpoints(options); !status.ok()) return status;
  if (!tls.ok()) return tls;
  FillLogin(options);
  return options;
}

}  // namespace muster
