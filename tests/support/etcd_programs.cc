#include "support/etcd_programs.h"

#include <cstdlib>

namespace muster::test {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool IsProgram(const std::string& path) { return access(path.c_str(), X_OK) == 0; }

std::optional<std::string> BesideEtcd(const char* name) {
  const std::string server = EtcdProgram();
  const std::string beside = server.substr(0, server.rfind('/') + 1) + name;
  return IsProgram(beside) ? std::optional(beside) : std::nullopt;
}

}  // namespace

std::string EtcdProgram() {
  if (std::string chosen = Variable("MUSTER_TEST_ETCD"); !chosen.empty()) return chosen;
  std::string cache = Variable("XDG_CACHE_HOME");
  if (cache.empty()) cache = Variable("HOME") + "/.cache";
  const std::string unpacked = cache + "/muster/etcd/etcd";
  return IsProgram(unpacked) ? unpacked : "etcd";
}

std::string EtcdctlProgram() { return BesideEtcd("etcdctl").value_or("etcdctl"); }

std::string RestoreProgram() { return BesideEtcd("etcdutl").value_or(EtcdctlProgram()); }

RunResult RunEtcdctl(const std::vector<std::string>& endpoints,
                     const std::vector<std::string>& args, const ProcessOptions& options) {
  std::vector<std::string> argv = {EtcdctlProgram(), "--endpoints=" + JoinWithCommas(endpoints),
                                   "--dial-timeout=20s", "--command-timeout=30s"};
  argv.insert(argv.end(), args.begin(), args.end());
  return Run(argv, options);
}

std::string JoinWithCommas(const std::vector<std::string>& items) {
  std::string joined;
  for (const std::string& item : items) joined.append(joined.empty() ? "" : ",").append(item);
  return joined;
}

}  // namespace muster::test
