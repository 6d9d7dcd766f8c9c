#include <future>

#include "fixtures.h"
#include "support/port.h"
#include "support/temp_dir.h"

namespace muster::test {
namespace {

// "At once" is shown without a clock: the error is final, not one of time running out.
std::string ImmediateError(const std::string& endpoint, const EtcdOptions& options) {
  const auto result = ClientOf({endpoint}, options).Get("k");
  EXPECT_FALSE(IsUnreachable(result.status())) << result.status();
  return ErrorOf(result);
}

EtcdOptions AsRoot() { return {.user = kRootUser, .password = kRootPassword}; }

double Logins(const EtcdCluster& cluster) {
  return cluster.Metric("grpc_server_started_total", R"(grpc_method="Authenticate")");
}

// Simple tokens lapse when idle, so there is nothing to poll without keeping them alive. A lease of
// the cluster's own serves as the clock.
void LetTokensLapse(const EtcdCluster& cluster) {
  const std::string granted = OutputOf(cluster.Etcdctl({"lease", "grant", "5"}));
  const std::string id = granted.substr(6, 16);
  ASSERT_TRUE(Eventually([&] {
    return cluster.Metric("etcd_debugging_server_lease_expired_total") > 0 &&
           cluster.Etcdctl({"lease", "timetolive", id}).out.find("expired") != std::string::npos;
  }));
}

TEST(Tls, WorksAndEachMistakeHasItsOwnMessage) {
  const EtcdCluster cluster({.tls = true});
  const Certificates& files = cluster.certificates();
  const std::string endpoint = cluster.endpoint();
  Must(ClientOf({endpoint}, {.tls = TlsOptions{files.ca}}).Put("k", "v"));
  const TlsOptions named{.ca_file = files.ca, .server_name = "etcd.test"};
  EXPECT_EQ(ValueOf(ClientOf({"https://" + endpoint}, {.tls = named}), "k"), "v");

  EXPECT_THAT(ImmediateError(endpoint, {.tls = TlsOptions{files.wrong_ca}}),
              HasSubstr("not signed by the CA"));
  EXPECT_THAT(ImmediateError("https://" + endpoint, {}), HasSubstr("not signed by the CA"));
  EXPECT_THAT(ImmediateError(endpoint, {}), HasSubstr("expects TLS"));
  EXPECT_THAT(ImmediateError("localhost" + endpoint.substr(endpoint.find(':')), {}),
              HasSubstr("expects TLS"));
  EXPECT_THAT(ImmediateError(endpoint, {.tls = TlsOptions{files.ca, "", "", "other.test"}}),
              HasSubstr("not for \"other.test\""));
  const EtcdCluster second({.tls = true});
  const Port down;
  EXPECT_THAT(ImmediateError(endpoint + "," + second.endpoint() + "," + down.address(), {}),
              HasSubstr("expects TLS"));
  const EtcdCluster plain;
  EXPECT_THAT(ImmediateError("https://" + plain.endpoint(), {}), HasSubstr("speaks plain text"));
}

TEST(Tls, ClientCertificates) {
  const EtcdCluster cluster({.client_certificates = true, .login = true});
  const Certificates& files = cluster.certificates();
  const TempDir dir;
  const auto with_crlf = [&](const char* name, const std::string& path) {
    std::string text;
    for (const char c : ReadFile(path)) text += c == '\n' ? "\r\n" : std::string(1, c);
    return dir.Write(name, text + "\r\n");
  };
  const TlsOptions tls{with_crlf("ca", files.ca), with_crlf("cert", files.client_cert),
                       with_crlf("key", files.client_key)};
  Must(ClientOf(cluster.endpoints(), {.tls = tls}).Put("k", "v"));

  EXPECT_THAT(ImmediateError(cluster.endpoint(), {.tls = TlsOptions{files.ca}}),
              HasSubstr("demands a client certificate"));
  const TlsOptions stranger{files.ca, files.stranger_cert, files.stranger_key};
  EXPECT_THAT(ImmediateError(cluster.endpoint(), {.tls = stranger}),
              HasSubstr("refused the client certificate"));
  EXPECT_THAT(ImmediateError(cluster.endpoint(), {}), HasSubstr("expects TLS"));
}

TEST(Tls, RenewedFilesAreUsedOnTheNextConnectionOnceTheyAreWhole) {
  const EtcdCluster cluster({.client_certificates = true});
  const Certificates& files = cluster.certificates();
  Relay relay(cluster.endpoint());
  const TempDir dir;
  const auto install = [&](const char* name, const std::string& path) {
    return dir.Write(name, ReadFile(path));
  };
  const TlsOptions tls{install("ca", files.ca), install("cert", files.client_cert),
                       install("key", files.client_key)};
  const RetryingEtcdClient client = ClientOf({relay.endpoint()}, {.tls = tls});
  const auto reconnects_to = [&](const std::string& error) {
    relay.CutConnections();
    return Eventually([&] {
      return ErrorOf(client.Get("k", {.call = {.timeout = 1s}})).find(error) != std::string::npos;
    });
  };
  Must(client.Put("k", "v"));

  const LogCapture log;
  install("cert", files.stranger_cert);  // Its key has not come yet.
  relay.CutConnections();
  EXPECT_EQ(ValueOf(client, "k"), "v");
  EXPECT_TRUE(Eventually([&] { return log.Count("does not belong") == 1; }));
  install("key", files.stranger_key);
  EXPECT_TRUE(reconnects_to("refused the client certificate"));

  install("cert", files.client_cert);
  install("key", files.client_key);
  EXPECT_EQ(ValueOf(client, "k"), "v");
  install("ca", files.wrong_ca);
  EXPECT_TRUE(reconnects_to("not signed by the CA"));
  dir.Write("ca", ReadFile(files.ca).substr(0, 100));
  EXPECT_TRUE(Eventually([&] { return log.Count("holds no PEM certificate") == 1; }));
  install("ca", files.ca);
  EXPECT_EQ(ValueOf(client, "k"), "v");
}

TEST(Tls, ABadFileIsNamedBeforeAnythingIsDialled) {
  const TempDir dir;
  const Certificates files = MakeCertificates(dir);
  const auto error = [](const TlsOptions& tls) {
    return ErrorOf(RetryingEtcdClient::Create({.endpoints = {"127.0.0.1"}, .tls = tls}));
  };
  EXPECT_THAT(error({dir / "none"}), AllOf(HasSubstr("none"), HasSubstr("No such file")));
  EXPECT_THAT(error({dir.path()}), HasSubstr("Is a directory"));
  EXPECT_THAT(error({dir.Write("empty", "")}), HasSubstr("no PEM certificate"));
  EXPECT_THAT(error({files.ca, files.client_cert}), HasSubstr("both"));
  EXPECT_THAT(error({files.ca, files.client_cert, files.ca}), HasSubstr("no unencrypted PEM key"));
  EXPECT_THAT(error({files.ca, files.client_cert, files.stranger_key}), HasSubstr("not belong"));
}

TEST(Login, AWrongOrMissingPasswordFailsAtOnceAndIsNeverShown) {
  const EtcdCluster cluster({.login = true});
  const LogCapture log;
  EXPECT_THAT(ImmediateError(cluster.endpoint(), {.user = kRootUser, .password = "hunter2"}),
              AllOf(HasSubstr("invalid user ID or password"), HasSubstr("as \"root\""),
                    Not(HasSubstr("hunter2"))));
  EXPECT_THAT(ImmediateError(cluster.endpoint(), {}), HasSubstr("no user was given"));
  Watcher watcher = ClientOf(cluster.endpoints()).Watch(KeyRange::Key("k"));
  EXPECT_FALSE(absl::IsDeadlineExceeded(watcher.Next({.timeout = kPatience}).status()));
  EXPECT_EQ(log.Count("hunter2"), 0);
}

TEST(Login, IsSkippedWhereTheClusterHasNone) {
  const EtcdCluster cluster;
  Must(ClientOf(cluster.endpoints(), AsRoot()).Put("k", "v"));
}

TEST(Login, AllThreadsShareOneNewLoginWhenTheTokenLapses) {
  const EtcdCluster cluster({.login = true, .token_ttl = 2s});
  const RetryingEtcdClient client = ClientOf(cluster.endpoints(), AsRoot());
  Must(client.Get("k"));
  LetTokensLapse(cluster);
  const double before = Logins(cluster);
  std::vector<std::future<std::string>> reads;
  for (int i = 0; i < 16; ++i) {
    reads.push_back(std::async(std::launch::async, [&] { return ValueOf(client, "k"); }));
  }
  for (auto& read : reads) EXPECT_EQ(read.get(), "(absent)");
  EXPECT_EQ(Logins(cluster), before + 1);
}

TEST(Login, ASecondWatchAfterTheTokenLapsedReopensTheStream) {
  const EtcdCluster cluster({.login = true, .token_ttl = 2s});
  const RetryingEtcdClient client = ClientOf(cluster.endpoints(), AsRoot());
  Watcher first = client.Watch(KeyRange::Key("k"));
  NextUpdate(first);
  LetTokensLapse(cluster);
  OutputOf(cluster.Etcdctl({"put", "k", "1"}));
  Watcher second = client.Watch(KeyRange::Key("k"));
  NextUpdate(second);
  Must(client.Put("k", "2"));
  EXPECT_THAT(NextEvents(first, 2), ElementsAre("k=1", "k=2"));
  EXPECT_THAT(NextEvents(second, 1), ElementsAre("k=2"));
}

TEST(Login, AnOutageIsUnreachableAndRecoveryIsAutomatic) {
  EtcdCluster cluster({.login = true, .token_ttl = 2s});
  const RetryingEtcdClient client = ClientOf(cluster.endpoints(), AsRoot());
  const Session session = Must(Session::Create(client, {.ttl = 3s}));
  cluster.Kill();
  ASSERT_TRUE(Eventually([&] { return session.state() == Session::State::kInDoubt; }));
  const auto down = client.Get("k", {.call = {.timeout = 1s}});
  EXPECT_TRUE(IsUnreachable(down.status()));
  EXPECT_THAT(ErrorOf(down), AllOf(HasSubstr("refused"), Not(HasSubstr("password"))));
  cluster.Start();
  Must(client.Put("k", "v"));
  EXPECT_TRUE(Eventually([&] { return session.state() == Session::State::kAlive; }));
}

TEST(Login, AUserLimitedToAPrefix) {
  EtcdCluster cluster({.login = true});
  cluster.AddUser("team", "secret", "/team/");
  Relay relay(cluster.endpoint());
  const EtcdOptions team{.user = "team", .password = "secret"};
  const LogCapture log;

  // With the directory, the receipts are within the user's reach.
  const RetryingEtcdClient inside = ClientOf({"etcd://" + relay.endpoint() + "/team"}, team);
  relay.DropNextReply("first");
  EXPECT_TRUE(Must(inside.CompareAndSwap("k", std::nullopt, "first")).swapped);
  EXPECT_EQ(Must(inside.GetPrefix("")).count, 1);
  EXPECT_EQ(log.Count("at most once"), 0);

  const RetryingEtcdClient outside = ClientOf({relay.endpoint()}, team);
  Must(outside.Put("/team/k", "second"));
  relay.DropNextReply("third");
  EXPECT_TRUE(IsOutcomeUnknown(outside.Put("/team/k", "third").status()));
  EXPECT_EQ(Must(inside.Get("k")).kv.value().version, 3);
  EXPECT_EQ(log.Count("at most once"), 1);

  EXPECT_TRUE(absl::IsPermissionDenied(outside.Put("/other", "").status()));
  Watcher allowed = outside.Watch(KeyRange::Key("/team/k"));
  NextUpdate(allowed);
  Watcher denied = outside.Watch(KeyRange::Key("/other"));
  EXPECT_TRUE(absl::IsPermissionDenied(denied.Next({.timeout = kPatience}).status()));
  Must(inside.Put("k", "fourth"));
  EXPECT_THAT(NextEvents(allowed, 1), ElementsAre("/team/k=fourth"));

  // A receipt must not carry a forbidden step past the server's check.
  const RetryingEtcdClient guarded = ClientOf(
      {relay.endpoint()}, {.user = "team", .password = "secret", .receipt_prefix = "/team/r/"});
  const Txn forbidden{{Condition::Absent("/team/k")}, {}, {Op::Put("/other", "")}};
  EXPECT_TRUE(absl::IsPermissionDenied(guarded.Commit(forbidden).status()));
  EXPECT_EQ(log.Count("at most once"), 1);
}

}  // namespace
}  // namespace muster::test
