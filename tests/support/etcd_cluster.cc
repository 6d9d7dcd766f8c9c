#include "support/etcd_cluster.h"

#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <sstream>
#include <stdexcept>

#include "support/etcd_programs.h"
#include "support/port.h"
#include "support/relay.h"
#include "support/socket.h"

namespace muster::test {
namespace {

std::optional<double> ReadMetric(const Port& port, std::string_view name, std::string_view label) {
  std::optional<double> sum;
  std::istringstream lines(HttpGet(port.address(), "/metrics").value_or(""));
  for (std::string line; std::getline(lines, line);) {
    if (line.substr(0, line.find_first_of("{ ")) == name && line.find(label) != std::string::npos) {
      sum = sum.value_or(0) + std::stod(line.substr(line.rfind(' ')));
    }
  }
  return sum;
}

}  // namespace

struct EtcdCluster::Member {
  std::string PeerUrl() const {
    return "http://" + (peer_relay ? peer_relay->endpoint() : peer_port.address());
  }

  void WaitHealthy() const {
    const auto healthy = [&] {
      return HttpGet(metrics_port.address(), "/health?exclude=NOSPACE").has_value();
    };
    if (!Eventually([&] { return !process->Running() || healthy(); }, 2 * kPatience) ||
        !process->Running()) {
      throw std::runtime_error("etcd " + name + " did not become healthy:\n" + process->err());
    }
  }

  int index = 0;
  std::string name;
  Port client_port, peer_port, metrics_port;
  std::unique_ptr<Relay> peer_relay;
  std::unique_ptr<Process> process;
  bool running = false, frozen = false, isolated = false;
};

EtcdCluster::EtcdCluster(ClusterOptions options) : options_(std::move(options)) {
  options_.tls |= options_.client_certificates;
  if (options_.tls) certificates_ = MakeCertificates(dir_);
  if (size() == 1 && !options_.election_timeout) {
    options_.election_timeout = std::chrono::milliseconds{100};
  }
  for (int i = 0; i < size(); ++i) {
    Member& member = *members_.emplace_back(std::make_unique<Member>());
    member.index = i;
    member.name = "member" + std::to_string(i);
    if (options_.peer_relays) {
      member.peer_relay = std::make_unique<Relay>(member.peer_port.address());
    }
  }
  StartAll();
  if (options_.login) EnableLogin();
}

EtcdCluster::~EtcdCluster() = default;

std::string EtcdCluster::endpoint(int member) const {
  return members_.at(member)->client_port.address();
}

std::vector<std::string> EtcdCluster::endpoints() const {
  std::vector<std::string> all;
  all.reserve(members_.size());
  for (const auto& member : members_) all.push_back(member->client_port.address());
  return all;
}

std::string EtcdCluster::url() const { return "etcd://" + JoinWithCommas(endpoints()); }

// The flags that etcd and `etcdctl snapshot restore` share.
std::vector<std::string> EtcdCluster::IdentityFlags(const Member& member) const {
  std::vector<std::string> peers;
  peers.reserve(members_.size());
  for (const auto& peer : members_) peers.push_back(peer->name + "=" + peer->PeerUrl());
  return {"--name=" + member.name, "--data-dir=" + dir_ / member.name,
          "--initial-advertise-peer-urls=" + member.PeerUrl(),
          "--initial-cluster=" + JoinWithCommas(peers),
          "--initial-cluster-token=cluster" + std::to_string(incarnation_)};
}

std::vector<std::string> EtcdCluster::Command(const Member& member) const {
  const std::string client = (options_.tls ? "https://" : "http://") + member.client_port.address();
  std::vector<std::string> argv = {EtcdProgram(),
                                   "--listen-client-urls=" + client,
                                   "--advertise-client-urls=" + client,
                                   "--listen-peer-urls=http://" + member.peer_port.address(),
                                   "--listen-metrics-urls=http://" + member.metrics_port.address(),
                                   "--logger=zap",
                                   "--log-level=warn",
                                   "--bcrypt-cost=4"};
  const auto add = [&](const std::vector<std::string>& flags) {
    argv.insert(argv.end(), flags.begin(), flags.end());
  };
  add(IdentityFlags(member));
  if (const auto timeout = options_.election_timeout) {
    add({"--election-timeout=" + std::to_string(timeout->count()),
         "--heartbeat-interval=" + std::to_string(timeout->count() / 10)});
  }
  if (options_.tls) {
    add({"--cert-file=" + certificates_.server_cert, "--key-file=" + certificates_.server_key});
  }
  if (options_.client_certificates) {
    add({"--client-cert-auth", "--trusted-ca-file=" + certificates_.ca});
  }
  if (const auto ttl = options_.token_ttl) {
    add({"--auth-token-ttl=" + std::to_string(ttl->count())});
  }
  add(options_.flags);
  return argv;
}

void EtcdCluster::Launch(Member& member) {
  if (member.running) return;
  try {
    member.process = std::make_unique<Process>(Command(member));
  } catch (const std::system_error& error) {
    throw std::runtime_error(std::string(error.what()) +
                             "; run scripts/setup, or set MUSTER_TEST_ETCD to an etcd program");
  }
  member.running = true;
}

std::vector<EtcdCluster::Member*> EtcdCluster::MembersUp() const {
  std::vector<Member*> up;
  for (const auto& member : members_) {
    if (member->running && !member->frozen && !member->isolated) up.push_back(member.get());
  }
  return up;
}

void EtcdCluster::Kill(int member) {
  Member& target = *members_.at(member);
  target.process->Signal(SIGKILL);
  if (!target.process->Wait()) throw std::runtime_error("etcd survived SIGKILL");
  target.running = target.frozen = false;
}

void EtcdCluster::Stop(int member) {
  Thaw(member);
  Member& target = *members_.at(member);
  target.process->Signal(SIGTERM);
  if (!target.process->Wait()) throw std::runtime_error("etcd did not stop:\n" + Log(member));
  target.running = false;
}

void EtcdCluster::Start(int member) {
  Member& target = *members_.at(member);
  Launch(target);
  if (!target.isolated && MembersUp().size() > members_.size() / 2) target.WaitHealthy();
}

void EtcdCluster::Restart(int member) {
  Kill(member);
  Start(member);
}

void EtcdCluster::KillAll() {
  for (const auto& member : members_) member->process->Signal(SIGKILL);
  for (int i = 0; i < size(); ++i) Kill(i);
}

void EtcdCluster::StartAll() {
  for (const auto& member : members_) Launch(*member);
  WaitHealthy();
}

void EtcdCluster::Freeze(int member) {
  Member& target = *members_.at(member);
  if (!target.running || target.frozen) return;
  target.process->Signal(SIGSTOP);
  // The signal is asynchronous: until every thread has stopped, the member could still answer.
  siginfo_t info{};
  CheckCall(waitid(P_PID, target.process->pid(), &info, WSTOPPED | WEXITED | WNOWAIT), "waitid");
  target.frozen = true;
}

void EtcdCluster::Thaw(int member) {
  members_.at(member)->process->Signal(SIGCONT);
  members_.at(member)->frozen = false;
}

void EtcdCluster::Isolate(int member) {
  members_.at(member)->isolated = true;
  ApplyIsolation();
}

void EtcdCluster::Rejoin(int member) {
  members_.at(member)->isolated = false;
  ApplyIsolation();
}

// A member's own relay stops the calls to it. Its calls to others are known by a header that
// carries its URL.
void EtcdCluster::ApplyIsolation() {
  if (!options_.peer_relays) throw std::logic_error("isolation needs ClusterOptions::peer_relays");
  std::vector<std::string> urls;
  for (const auto& member : members_) {
    if (member->isolated) urls.push_back(member->PeerUrl());
  }
  for (const auto& member : members_) {
    member->peer_relay->Ban(urls);
    member->peer_relay->RefuseConnections(member->isolated);
    if (member->isolated) member->peer_relay->CutConnections();
  }
}

void EtcdCluster::WaitHealthy() {
  for (const Member* member : MembersUp()) member->WaitHealthy();
}

int EtcdCluster::Leader() {
  std::vector<int> leaders;
  const auto one_leads = [&] {
    leaders.clear();
    for (const Member* member : MembersUp()) {
      if (ReadMetric(member->metrics_port, "etcd_server_is_leader", "") == 1) {
        leaders.push_back(member->index);
      }
    }
    return leaders.size() == 1;
  };
  if (!Eventually(one_leads)) throw std::runtime_error("etcd elected no leader");
  return leaders[0];
}

int EtcdCluster::Follower() {
  const int leader = Leader();
  for (const Member* member : MembersUp()) {
    if (member->index != leader) return member->index;
  }
  throw std::logic_error("no follower is up");
}

void EtcdCluster::EraseData(ClusterId id) {
  KillAll();
  for (const auto& member : members_) std::filesystem::remove_all(dir_ / member->name);
  if (id == ClusterId::kNew) ++incarnation_;
}

void EtcdCluster::Wipe(ClusterId id) {
  EraseData(id);
  StartAll();
  if (options_.login) EnableLogin();
}

std::string EtcdCluster::SaveSnapshot() {
  std::string path = dir_ / ("snapshot" + std::to_string(++snapshots_));
  OutputOf(EtcdctlAt({endpoint(Leader())}, {"snapshot", "save", path}));
  return path;
}

void EtcdCluster::RestoreSnapshot(const std::string& path, ClusterId id) {
  EraseData(id);
  for (const auto& member : members_) {
    std::vector<std::string> args = IdentityFlags(*member);
    args.insert(args.begin(), {RestoreProgram(), "snapshot", "restore", path});
    OutputOf(Run(args));
  }
  StartAll();
}

void EtcdCluster::EnableLogin() {
  login_enabled_ = false;
  OutputOf(Etcdctl({"user", "add", std::string(kRootUser) + ":" + kRootPassword}));
  OutputOf(Etcdctl({"auth", "enable"}));  // This also creates and grants the root role.
  login_enabled_ = true;
}

void EtcdCluster::AddUser(const std::string& name, const std::string& password,
                          const std::string& prefix) {
  OutputOf(Etcdctl({"user", "add", name, "--new-user-password=" + password}));
  OutputOf(Etcdctl({"role", "add", name}));
  OutputOf(Etcdctl({"role", "grant-permission", name, "--prefix", "readwrite", prefix}));
  OutputOf(Etcdctl({"user", "grant-role", name, name}));
}

RunResult EtcdCluster::Etcdctl(const std::vector<std::string>& args,
                               const std::string& input) const {
  std::vector<std::string> up;
  for (const Member* member : MembersUp()) up.push_back(member->client_port.address());
  if (up.empty()) throw std::logic_error("no member is up to answer etcdctl");
  return EtcdctlAt(up, args, input);
}

RunResult EtcdCluster::EtcdctlAt(const std::vector<std::string>& endpoints,
                                 std::vector<std::string> args, const std::string& input) const {
  if (options_.tls) args.insert(args.begin(), "--cacert=" + certificates_.ca);
  if (options_.client_certificates) {
    args.insert(args.begin(),
                {"--cert=" + certificates_.client_cert, "--key=" + certificates_.client_key});
  }
  if (login_enabled_) {
    args.insert(args.begin(), std::string("--user=") + kRootUser + ":" + kRootPassword);
  }
  return RunEtcdctl(endpoints, args, {.input = input});
}

double EtcdCluster::Metric(std::string_view name, std::string_view label, int member) const {
  const std::optional<double> value = ReadMetric(members_.at(member)->metrics_port, name, label);
  if (!value) throw std::runtime_error("etcd gave no metric " + std::string(name));
  return *value;
}

std::string EtcdCluster::Log(int member) const { return members_.at(member)->process->err(); }

}  // namespace muster::test
