// Choosing a store, TLS, login, failures to reach it, and health.
#include <gtest/gtest.h>

#include <csignal>

#include "muster_command.h"
#include "support/etcd_cluster.h"
#include "support/port.h"
#include "support/relay.h"
#include "support/temp_dir.h"

namespace muster::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

// Longer than Run waits, so a test fails if an error that should come at once is retried.
const Words kPatientGet = {"get", "k", "--timeout", "10m"};

TEST(Connection, FlagsComeBeforeVariablesAndMasterBeforeEndpoints) {
  const EtcdCluster etcd;
  for (const std::string dir : {"a", "b", "c", "d"}) {
    OutputOf(etcd.Etcdctl({"put", "/" + dir + "/k", dir}));
  }
  ProcessOptions options{.env = {{"ETCDCTL_ENDPOINTS", etcd.url() + "/a"}}};
  EXPECT_THAT(Muster({"get", "k"}, options), Prints("a\n"));
  options.env["MUSTER_MASTER"] = etcd.url() + "/b";
  EXPECT_THAT(Muster({"get", "k"}, options), Prints("b\n"));
  EXPECT_THAT(Muster({"get", "k", "--master", etcd.url() + "/c"}, options), Prints("c\n"));
  EXPECT_THAT(Muster({"get", "/d/k", "--endpoints", "http://" + etcd.endpoint()}, options),
              Prints("d\n"));
}

TEST(Connection, TlsAndClientCertificatesByFlagsOrVariables) {
  const EtcdCluster etcd({.client_certificates = true});
  const Certificates& files = etcd.certificates();
  const Words get = Concat(kPatientGet, {"--master", etcd.url()});
  EXPECT_THAT(Muster({"--master", etcd.url(), "--cacert", files.ca, "--cert", files.client_cert,
                      "--key", files.client_key, "put", "k", "v"}),
              Prints(""));
  ProcessOptions options{.env = {{"ETCDCTL_ENDPOINTS", "https://" + etcd.endpoint()},
                                 {"ETCDCTL_CACERT", files.ca},
                                 {"ETCDCTL_CERT", files.client_cert},
                                 {"ETCDCTL_KEY", files.client_key}}};
  EXPECT_THAT(Muster({"get", "k"}, options), Prints("v\n"));
  EXPECT_THAT(Muster(Concat(get, {"--tls-server-name", "etcd.test"}), options), Prints("v\n"));
  EXPECT_THAT(Muster(Concat(get, {"--tls-server-name", "other.test"}), options),
              Fails(77, "other.test"));
  options.env["ETCDCTL_CACERT"] = files.wrong_ca;
  EXPECT_THAT(Muster(Concat(get, {"--cacert", files.ca}), options), Prints("v\n"));
  EXPECT_THAT(Muster(Concat(get, {"--cacert", files.ca})), Fails(77, "certificate"));
  EXPECT_THAT(Muster(Concat(get, {"--cacert", files.ca + ".gone"})), Fails(2, "ca.pem.gone"));
}

TEST(Connection, LoginByFlagsOrVariables) {
  EtcdCluster etcd({.login = true});
  etcd.AddUser("ann", "pass:word", "/ann/");
  const auto run = [&](const Words& words, const ProcessOptions& options = {}) {
    return Muster(Concat({"--master", etcd.url()}, words), options);
  };
  const Words get = {"get", "/ann/k"};
  EXPECT_THAT(run({"put", "/ann/k", "v", "--user", "ann:pass:word"}), Prints(""));
  EXPECT_THAT(run(Concat(get, {"--user", "ann", "--password", "pass:word"})), Prints("v\n"));
  EXPECT_THAT(run(get, {.env = {{"ETCDCTL_USER", "ann:pass:word"}}}), Prints("v\n"));
  EXPECT_THAT(run(Concat(get, {"--user", "ann"}), {.env = {{"ETCDCTL_PASSWORD", "pass:word"}}}),
              Prints("v\n"));
  EXPECT_THAT(run({"put", "/bob/k", "v", "--user", "ann:pass:word"}), Fails(77, "denied"));
  EXPECT_THAT(run(get), Fails(77, "user"));
}

TEST(Secrets, APasswordInTheUsersNameIsNeverShown) {
  EtcdCluster etcd({.login = true});
  etcd.AddUser("ann", "right", "/ann/");
  const Words put = {"put", "/ann/k", "v", "--master", etcd.url(), "--log-level=debug"};
  const auto variables = [](const char* password) {
    return ProcessOptions{.env = {{"ETCDCTL_USER", "ann:hunter2"}, {"ETCDCTL_PASSWORD", password}}};
  };
  EXPECT_THAT(Muster(put, variables("right")), Prints(""));
  const TempDir dir;
  for (const RunResult& denied :
       {Muster(put, variables("hunter2")),
        Muster(Concat(put, {"--password=hunter2"}), variables("")),
        Muster(Concat(put, {"--user", "ann:hunter2", "--password", "hunter2"})),
        Muster(
            Concat(put, {"--user=ann:hunter2", "--password_file", dir.Write("p", "hunter2")}))}) {
    EXPECT_THAT(denied, Fails(77, "\"ann\""));
    EXPECT_THAT(denied.err, Not(HasSubstr("hunter2")));
  }
}

TEST(Secrets, NoneIsInAUsageErrorOrADryRun) {
  for (const Words& secret : {Words{"--password", "hunter2"}, Words{"--password=hunter2"},
                              Words{"--user", "a:hunter2"}, Words{"--user=a:hunter2"}}) {
    for (const Words& words :
         {secret, Concat({"get", "k", "--master=memory://"}, secret),
          Concat({"get", "k", "--timeout"}, secret),
          Concat({"sync", "--nnodes=1", "--job"}, secret),
          Concat(Concat({"run", "--job"}, secret), {"true"}),
          Concat(secret, {"run", "--dry-run", "--master=etcd://127.0.0.1:1", "true"})}) {
      const RunResult result = Muster(words, {.env = {{"MUSTER_TOKEN", "hunter2"}}});
      EXPECT_THAT(result.out + result.err, Not(HasSubstr("hunter2")));
      EXPECT_EQ(result.exit_code, words.back() == "true" && words[0] != "run" ? 0 : 2) << result;
    }
  }
}

TEST(Secrets, NoneIsInTheProcessListOrTheJobsRecord) {
  EtcdCluster etcd({.login = true});
  etcd.AddUser("ann", "hunter2", "/ann/");
  int jobs = 0;
  for (const Words& login :
       {Words{"--user", "ann", "--password", "hunter2"}, Words{"--user=ann", "--password=hunter2"},
        Words{"--user", "ann:hunter2"}, Words{"--user=ann:hunter2"}}) {
    const Process run(MusterArgv(Concat(
        Concat({"run", "--master", etcd.url() + "/ann", "--job", std::to_string(++jobs)}, login),
        {"sh", "-c", "echo started; sleep 600"})));
    ASSERT_TRUE(run.WaitForOut("started")) << run.err();
    EXPECT_THAT(OutputOf(test::Run({"cat", "/proc/" + std::to_string(run.pid()) + "/cmdline"})),
                AllOf(HasSubstr("*******"), HasSubstr("sleep 600"), Not(HasSubstr("hunter2"))));
    EXPECT_THAT(OutputOf(etcd.Etcdctl({"get", "", "--prefix"})),
                AllOf(HasSubstr("/ann/"), Not(HasSubstr("hunter2"))));
  }
}

TEST(Connection, FourWaysToFailHaveFourMessages) {
  const EtcdCluster etcd({.tls = true, .login = true});
  const Certificates& files = etcd.certificates();
  const Words get = Concat(kPatientGet, {"--master", etcd.url(), "--log-level=debug"});
  const Port unused;
  const std::vector<RunResult> results = {
      Muster(Concat(get, {"--cacert", files.wrong_ca, "--user", "root:hunter2"})),
      Muster(Concat(get, {"--cacert", files.ca, "--user", "root:hunter2"})),
      Muster(Concat(get, {"--user", "root:hunter2"})),
      Muster({"get", "k", "--endpoints", unused.address(), "--timeout", "2s"})};
  const Words causes = {"certificate", "password", "plain text", "refused"};
  const std::vector<int> codes = {77, 77, 2, 69};
  for (std::size_t i = 0; i < results.size(); ++i) {
    EXPECT_THAT(results[i], Fails(codes[i], causes[i]));
    EXPECT_THAT(results[i].err, Not(HasSubstr("hunter2")));
    for (std::size_t other = 0; other < causes.size(); ++other) {
      EXPECT_TRUE(other == i || results[i].err.find(causes[other]) == std::string::npos)
          << results[i];
    }
  }
}

TEST(Connection, GrpcIsSilentUnlessAsked) {
  const EtcdCluster etcd({.tls = true});
  const Words get = {"get", "k", "--master", etcd.url(), "--cacert", etcd.certificates().wrong_ca};
  EXPECT_THAT(Muster(get).err, Not(ContainsRegex("\\.cc:[0-9]+\\]")));
  EXPECT_THAT(Muster(get, {.env = {{"GRPC_VERBOSITY", "debug"}}}).err,
              ContainsRegex("\\.cc:[0-9]+\\]"));
}

TEST(Connection, EveryCommandExitsWith69WhenNothingAnswers) {
  const Port unused;
  for (const Words& words : {Words{"get", "k"}, Words{"put", "k", "v"}, Words{"del", "k"},
                             Words{"cas", "k", "v", "--absent"}, Words{"watch", "k"}}) {
    EXPECT_THAT(
        Muster(Concat(words, {"--endpoints", unused.address(), "--timeout=1s", "--log-level=off"})),
        Fails(69, unused.address()))
        << words[0];
  }
}

TEST(Connection, EtcdctlsTimeoutFlagsWork) {
  const Port unused;
  Relay silent(unused.address());
  silent.Stall();
  EXPECT_THAT(Muster({"get", "k", "--endpoints", silent.endpoint(), "--command-timeout=2s",
                      "--dial-timeout=100ms"}),
              Fails(69, "retrying"));
}

TEST(Connection, ASignalEndsTheRetries) {
  const Port unused;
  Process get(MusterArgv(Concat(kPatientGet, {"--endpoints", unused.address()})));
  ASSERT_TRUE(get.WaitForErr(unused.address()));
  get.Signal(SIGINT);
  EXPECT_EQ(get.Wait(), 128 + SIGINT);
}

TEST(Connection, ALostReplyIsSettled) {
  const EtcdCluster etcd;
  Relay relay(etcd.endpoint());
  relay.DropNextReply("the-value");
  EXPECT_THAT(Muster({"cas", "k", "the-value", "--absent", "--endpoints", relay.endpoint()}),
              Prints(""));
  EXPECT_EQ(relay.stats().replies_dropped, 1);
  EXPECT_THAT(Muster({"get", "k", "--json", "--master", etcd.url()}).out,
              HasSubstr(R"("version":1})"));
}

TEST(Connection, AWriteThatCannotBeSettledExitsWith75) {
  EtcdCluster etcd({.login = true});
  // This user may not write receipts, so nothing can tell what became of a write.
  etcd.AddUser("ann", "secret", "/ann/");
  Relay relay(etcd.endpoint());
  relay.DropNextReply("the-value");
  EXPECT_THAT(
      Muster({"put", "/ann/k", "the-value", "--user=ann:secret", "--endpoints", relay.endpoint()}),
      Fails(75, "unknown"));
}

TEST(Health, ReportsEachEndpointOrWhyItFailed) {
  EtcdCluster etcd({.members = 3});
  const Words health = {"health", "--master", etcd.url()};
  EXPECT_THAT(OutputOf(Muster(health)),
              ContainsRegex("^ENDPOINT.*ALARMS\n(127.0.0.1:[0-9]+ +healthy +[0-9a-f]+ +[0-9a-f]+ "
                            "+3\\.[0-9.]+ +[0-9.]+ms +none\n){3}$"));

  const int leader = etcd.Leader(), follower = etcd.Follower();
  etcd.Kill(follower);
  const RunResult partial = Muster(Concat(health, {"--json"}));
  EXPECT_EQ(partial.exit_code, 1);
  EXPECT_THAT(
      partial.out,
      AllOf(ContainsRegex(etcd.endpoint(leader) + R"(","healthy":true[^}]*"is_leader":true)"),
            ContainsRegex(etcd.endpoint(follower) + R"(","healthy":false[^}]*refused)")));

  etcd.KillAll();
  const RunResult down = Muster(health);
  EXPECT_EQ(down.exit_code, 69);
  EXPECT_THAT(down.out, ContainsRegex(etcd.endpoint(leader) + " +failed .*refused"));
}

TEST(Health, ReportsAFullDatabase) {
  EtcdCluster etcd({.flags = {"--quota-backend-bytes=100000"}});
  EXPECT_THAT(etcd.Etcdctl({"put", "k"}, std::string(200'000, 'x')).err, HasSubstr("space"));
  etcd.Restart();
  const RunResult result = Muster({"health", "--master", etcd.url()});
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.out, ContainsRegex("unhealthy .* NOSPACE\n"));
}

}  // namespace
}  // namespace muster::test
