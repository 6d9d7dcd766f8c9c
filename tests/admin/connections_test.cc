#include <cstdlib>

#include "dns_server.h"
#include "fixture.h"
#include "muster/connect.h"
#include "muster/counters.h"

namespace muster::test {
namespace {

const std::string kPlainName = "_etcd-client._tcp.muster.test";

std::string ByName(const std::string& endpoint) {
  return "localhost" + endpoint.substr(endpoint.find(':'));
}

Strings EndpointsIn(const std::vector<EndpointStatus>& statuses) {
  Strings endpoints;
  for (const EndpointStatus& status : statuses) endpoints.push_back(status.endpoint);
  return endpoints;
}

class Srv : public ::testing::Test {
 protected:
  ~Srv() override {
    for (const char* name :
         {"DISCOVERY_SRV", "DISCOVERY_SRV_NAME", "INSECURE_DISCOVERY", "CACERT"}) {
      unsetenv(("ETCDCTL_"s + name).c_str());
    }
  }

  DnsServer dns_;
};

TEST_F(Srv, RecordsGiveTheEndpointsAndAreReadAgainWhenThoseFail) {
  const EtcdCluster cluster;
  Relay old_place(cluster.endpoint());
  const Port dead;
  dns_.Set(kPlainName, {ByName(dead.address()), ByName(old_place.endpoint())});
  const Store store = Must(Connect("etcd://" + kPlainName + "/team"));
  Must(store.Put("k", "v"));
  EXPECT_EQ(store.state().endpoint, ByName(old_place.endpoint()));

  dns_.Set(kPlainName, {ByName(cluster.endpoint())});
  old_place.RefuseConnections();
  old_place.CutConnections();
  EXPECT_EQ(ValueOf(store, "k"), "v");
  EXPECT_EQ(store.state().endpoint, ByName(cluster.endpoint()));
  EXPECT_EQ(ValueOf(ClientOf(cluster.endpoints()), "/team/k"), "v");
}

TEST_F(Srv, MissingAndMalformedRecordsAreNamed) {
  const auto error = [] {
    return ErrorOf(ClientOf({kPlainName}, {.retry = RetryPolicy::Fixed(1, 0ms)}).Get("k"));
  };
  EXPECT_THAT(error(), HasSubstr(kPlainName + ": the name has no SRV record"));
  dns_.Set(kPlainName, {":1", "localhost:0", "a,b:1", "a/b:1"});
  EXPECT_THAT(error(), HasSubstr("no SRV record"));
  const Port dead;
  dns_.Set(kPlainName, {ByName(dead.address())});
  for (const std::size_t cut : {1, 12, 20, 28}) {
    dns_.Truncate(cut);
    EXPECT_THAT(error(), HasSubstr("no SRV record")) << cut;
  }
}

TEST_F(Srv, EtcdctlsVariablesFindTheMembersAndHealthAsksEach) {
  const EtcdCluster cluster;
  const Relay second(cluster.endpoint());
  const Strings targets = {ByName(cluster.endpoint()), ByName(second.endpoint())};
  dns_.Set("_etcd-client-blue._tcp.muster.test", targets);
  setenv("ETCDCTL_DISCOVERY_SRV", "muster.test", 1);
  setenv("ETCDCTL_DISCOVERY_SRV_NAME", "blue", 1);
  const auto client = Must(RetryingEtcdClient::Create(Must(EtcdOptionsFromEnvironment())));
  EXPECT_EQ(EndpointsIn(Must(client.Health())), targets);
  EXPECT_THAT(client.Put("k", "v"), Succeeds());
}

TEST_F(Srv, TlsSettingsRuleOutPlainText) {
  const EtcdCluster cluster({.tls = true});
  dns_.Set("_etcd-client-ssl._tcp.etcd.test", {ByName(cluster.endpoint())});
  setenv("ETCDCTL_DISCOVERY_SRV", "etcd.test", 1);
  setenv("ETCDCTL_CACERT", cluster.certificates().ca.c_str(), 1);
  setenv("ETCDCTL_INSECURE_DISCOVERY", "false", 1);
  const EtcdOptions options = Must(EtcdOptionsFromEnvironment());
  EXPECT_THAT(options.endpoints, ElementsAre("https://_etcd-client-ssl._tcp.etcd.test"));
  EXPECT_EQ(options.tls.value().server_name, "etcd.test");
  EXPECT_THAT(Must(RetryingEtcdClient::Create(options)).Put("k", "v"), Succeeds());
}

TEST(Following, OneEndpointLeadsToTheOthersOnlyIfAsked) {
  EtcdCluster cluster({.members = 3});
  const int seed = cluster.Follower();
  const auto follower = ClientOf({cluster.endpoint(seed)}, {.follow_members = 100ms});
  const auto plain = ClientOf({cluster.endpoint(seed)});
  Must(follower.Put("k", "v"));
  Must(plain.Get("k"));
  const auto known = [&] { return EndpointsIn(Must(follower.Health())); };
  ASSERT_TRUE(Eventually([&] { return known().size() == 3; }));

  cluster.Kill(seed);
  EXPECT_EQ(ValueOf(follower, "k"), "v");
  EXPECT_TRUE(IsUnreachable(plain.Get("k", {.call = {.timeout = 300ms}}).status()));
  EXPECT_THAT(known(), ::testing::UnorderedElementsAreArray(cluster.endpoints()));
}

TEST(Following, AddsAMemberOnceItVotesAndDropsItOnceRemoved) {
  const EtcdCluster cluster({.election_timeout = 1s});
  const auto client = ClientOf(cluster.endpoints(), {.follow_members = 50ms});
  const EtcdAdmin admin(client);
  const MemberInfo first = Must(admin.ListMembers()).at(0);
  Newcomer newcomer;
  const std::uint64_t id = Must(admin.AddLearner({newcomer.peer_url()})).id;
  newcomer.Start(first);
  ASSERT_TRUE(Must(admin.Status(newcomer.endpoint())).learner);
  const auto known = [&] { return EndpointsIn(Must(client.Health())); };
  EXPECT_EQ(known(), cluster.endpoints());
  ASSERT_TRUE(Eventually([&] { return admin.PromoteMember(id).ok(); }));
  EXPECT_TRUE(Eventually([&] {
    return known() == Strings{cluster.endpoint(), newcomer.endpoint()};
  }));
  ASSERT_THAT(admin.RemoveMember(id), Succeeds());
  EXPECT_TRUE(Eventually([&] { return known() == cluster.endpoints(); }));
}

TEST(Following, NeverLeadsFromTlsToPlainText) {
  const Port plain, secure;
  const EtcdCluster cluster({.flags = {"--advertise-client-urls=http://" + plain.address() +
                                       ",https://" + secure.address()},
                             .tls = true});
  const auto client = ClientOf(
      cluster.endpoints(), {.tls = TlsOptions{cluster.certificates().ca}, .follow_members = 50ms});
  Must(client.Get("k"));
  ASSERT_TRUE(Eventually([&] { return Must(client.Health()).size() > 1; }));
  EXPECT_THAT(EndpointsIn(Must(client.Health())),
              ElementsAre(cluster.endpoint(), secure.address()));
}

TEST(Dialling, Ipv4AndIpv6AddressesAndAListWithSemicolons) {
  const Port port, dead;
  const std::string v6 = "http://[::1]:" + std::to_string(port.number());
  const std::string v4 = "http://" + port.address();
  const EtcdCluster cluster({.flags = {"--listen-client-urls=" + v4 + "," + v6}});
  Must(ClientOf({v4}).Put("k", "v"));
  EXPECT_EQ(ValueOf(ClientOf({v6}), "k"), "v");
  EXPECT_EQ(ValueOf(ClientOf({dead.address() + ";" + v6}), "k"), "v");
}

TEST(ChannelArguments, ReachGrpcAndReplaceMustersOwn) {
  const EtcdCluster cluster;
  const std::string large(10'000, 'x');
  Must(ClientOf(cluster.endpoints()).Put("large", large));
  const auto client = ClientOf(cluster.endpoints(),
                               {.channel_arguments = {{"grpc.max_receive_message_length", "2000"},
                                                      {"grpc.max_send_message_length", "2000"}}});
  Must(client.Put("small", "v"));
  EXPECT_THAT(client.Get("large"), FailsWith(absl::IsResourceExhausted, "max_receive_message"));
  EXPECT_THAT(client.Put("other", large), FailsWith(absl::IsInvalidArgument, "larger than max"));
  // The write applies, and only its reply is refused.
  const auto replaced = client.Put("large", "new", {.previous = true});
  EXPECT_TRUE(replaced.ok() || IsOutcomeUnknown(replaced.status())) << replaced.status();
  EXPECT_EQ(ValueOf(client, "large"), "new");

  Relay relay(cluster.endpoint());
  relay.Ban({"my-program/1"});
  const EtcdOptions named{.retry = RetryPolicy::Fixed(1, 0ms),
                          .channel_arguments = {{"grpc.primary_user_agent", "my-program/1"}}};
  EXPECT_TRUE(IsUnreachable(ClientOf({relay.endpoint()}, named).Get("k").status()));
  EXPECT_THAT(ClientOf({relay.endpoint()}).Get("k"), Succeeds());
}

TEST(ChannelArguments, AndOtherOptionsAreChecked) {
  const auto made = [](EtcdOptions options) {
    options.endpoints = {"127.0.0.1:1"};
    return RetryingEtcdClient::Create(std::move(options)).status();
  };
  EXPECT_THAT(made({.channel_arguments = {{"keepalive_time_ms", "1"}}}),
              FailsWith(absl::IsInvalidArgument, "begin with \"grpc.\""));
  EXPECT_THAT(made({.channel_arguments = {{"grpc.enable_retries", "1"}}}),
              FailsWith(absl::IsInvalidArgument, "twice"));
  EXPECT_THAT(made({.follow_members = -1s}), FailsWith(absl::IsInvalidArgument, "negative"));
}

TEST(ClientOnly, WorksOnBothSidesOfAnEarlyFork) {
  const EtcdCluster cluster;
  EXPECT_EQ(OutputOf(test::Run({ADMIN_CLIENT_ONLY_PATH, cluster.endpoint()})), "child 1 1\n");
}

TEST(ClientOnly, LinksNothingOfTheLauncherTheRendezvousOrHttp) {
  const std::string small = OutputOf(test::Run({"nm", "--demangle", ADMIN_CLIENT_ONLY_PATH}));
  const std::string whole = OutputOf(test::Run({"nm", "--demangle", MUSTER_CLI_PATH}));
  EXPECT_NE(small.find("muster::RetryingEtcdClient::Create"), std::string::npos);
  for (const char* name : {"muster::launch::", "muster::Container::", "muster::Master::",
                           "muster::rendezvous::", "muster::http::", "muster::embedded::"}) {
    EXPECT_NE(whole.find(name), std::string::npos) << name << " has been renamed";
    EXPECT_EQ(small.find(name), std::string::npos) << name;
  }
}

using Counting = RelayedEtcd;

TEST_F(Counting, CallsAttemptsAndUnknownOutcomesByOperation) {
  Must(client_.Put("k", "1"));
  Must(client_.WithPrefix("k").Get("x"));
  relay_.DropNextReply("again");
  Must(client_.Get("again"));
  relay_.DropNextReply("lost");
  EXPECT_TRUE(
      IsOutcomeUnknown(client_.Put("k", "lost", {.delivery = Delivery::kAtMostOnce}).status()));
  EXPECT_FALSE(client_.Put("", "no key").ok());
  Must(client_.CurrentRevision());
  const LeaseId lease = Must(client_.GrantLease(60s)).id;
  relay_.Stall();
  EXPECT_TRUE(IsOutcomeUnknown(client_.RevokeLease(lease, {.timeout = 300ms})));
  relay_.Heal();
  client_.Close();

  const Counters counters = ReadCounters(client_);
  const OperationCounters& get = counters.operations.at("Get");
  EXPECT_THAT((std::vector{get.calls, get.failures, get.latency.count}), ElementsAre(2, 0, 2));
  EXPECT_GE(get.attempts, 3);
  const OperationCounters& put = counters.operations.at("Put");
  EXPECT_THAT((std::vector{put.calls, put.failures, put.unknown_outcomes}), ElementsAre(3, 2, 1));
  EXPECT_EQ(counters.operations.at("CurrentRevision").calls, 1);
  const OperationCounters& revoke = counters.operations.at("Revoke");
  EXPECT_EQ(revoke.unknown_outcomes, 1);
  EXPECT_GE(revoke.latency.max, 300ms);
  EXPECT_THAT(ReadCounters(direct_).operations, IsEmpty());
}

TEST_F(Counting, ReconnectionsAndWatchResumptions) {
  Watcher watcher = client_.Watch(KeyRange::Key("k"));
  NextUpdate(watcher);
  for (int cuts = 0; cuts < 3; ++cuts) {
    const Counters counters = ReadCounters(client_);
    EXPECT_EQ(counters.reconnections, cuts);
    EXPECT_EQ(counters.watch_resumptions, cuts);
    relay_.CutConnections();
    Must(direct_.Put("k", "v"));
    NextEvents(watcher, 1);
  }
}

TEST(Latency, QuantilesAreTheBoundsOfTheirBuckets) {
  LatencyHistogram histogram;
  EXPECT_EQ(histogram.Quantile(0.5), 0ns);
  for (int i = 0; i < 98; ++i) histogram.Add(100us);
  histogram.Add(3ms);
  histogram.Add(24h);
  EXPECT_EQ(histogram.Quantile(0), 128us);
  EXPECT_EQ(histogram.Quantile(0.5), 128us);
  EXPECT_EQ(histogram.Quantile(0.985), 4096us);
  EXPECT_EQ(histogram.Quantile(1), 24h);
  EXPECT_EQ(histogram.sum, 24h + 12800us);
  EXPECT_EQ(histogram.buckets.back(), 1);
}

}  // namespace
}  // namespace muster::test
