#include "cli/command.h"

namespace muster::cli {

std::map<std::string, Command>& Commands() {
  static std::map<std::string, Command> commands;
  return commands;
}

std::vector<Option> SharedOptions() {
  return {
      {"master", "URL", "etcd://host:2379,...[/dir], or host:port (or MUSTER_MASTER)"},
      {"endpoints", "LIST", "etcd's endpoints, instead of --master (or ETCDCTL_ENDPOINTS)"},
      {"timeout", "D", "The longest to wait: 30, 30s, 500ms or 1m30s"},
      {"command-timeout", "D", "etcdctl's name for --timeout"},
      {"dial-timeout", "D", "The longest that one attempt waits for etcd; 5s by default"},
      {"cacert", "FILE", "Use TLS, and trust this authority (or ETCDCTL_CACERT)"},
      {"cert", "FILE", "The client's certificate (or ETCDCTL_CERT)"},
      {"key", "FILE", "The certificate's key (or ETCDCTL_KEY)"},
      {"insecure-transport", "", "With =false, use TLS and trust the system's authorities"},
      {"tls-server-name", "NAME", "The name to verify, if not the endpoint's host"},
      {"user", "NAME[:PASSWORD]", "Log in to etcd (or ETCDCTL_USER)"},
      {"password", "PASSWORD", "The user's password (or, more safely, ETCDCTL_PASSWORD)"},
      {"password-file", "FILE", "Read the password from a file (or MUSTER_PASSWORD_FILE)"},
      {"token-file", "FILE", "The embedded master's token (or MUSTER_TOKEN, MUSTER_TOKEN_FILE)"},
      {"token", "V"},  // Or it would be short for --token-file, whose errors show the value.
      {"no-auth", "", "Host the embedded master with no token, open to all who reach it"},
      {"max-request-bytes", "N", "etcd's limit on a request, if it is not 1.5 MiB"},
      {"log-level", "LEVEL", "debug, info (the default), warning, error or off"},
  };
}

}  // namespace muster::cli
