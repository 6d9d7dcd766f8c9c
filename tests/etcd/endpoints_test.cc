#include "etcd/endpoints.h"

#include <cstdlib>

#include "fixtures.h"
#include "support/port.h"

namespace muster::test {
namespace {

std::string Parsed(const Strings& texts, bool tls = false) {
  const auto list = etcd::ParseEndpoints(texts, tls);
  if (!list.ok()) return ErrorOf(list);
  std::string result;
  for (const auto& endpoint : list->endpoints) {
    result += endpoint.Name() + (endpoint.tls ? "+tls " : " ");
  }
  return result + "/" + list->directory;
}

TEST(Endpoints, AsPeopleTypeThem) {
  EXPECT_EQ(Parsed({"a:1", "b:2"}), "a:1 b:2 /");
  EXPECT_EQ(Parsed({" a:1 , b:2,\r\n"}), "a:1 b:2 /");
  EXPECT_EQ(Parsed({"a:1 b:2,a:1"}), "a:1 b:2 /");
  EXPECT_EQ(Parsed({"h1:2379;h2:2379"}), "h1:2379 h2:2379 /");
  EXPECT_EQ(Parsed({";http://a/; https://b;;unix:/c;"}), "a:2379 b:2379+tls unix:/c /");
  EXPECT_EQ(Parsed({"etcd://a/d;etcd://b/d"}), "a:2379 b:2379 /d");
  EXPECT_THAT(Parsed({"etcd://a;b/d;e"}), HasSubstr("stray semicolon"));
  EXPECT_EQ(Parsed({"HTTP://Node-1.Example/"}), "node-1.example:2379 /");
  EXPECT_EQ(Parsed({"etcd://[::1],ETCD://[FE80::1%eth0]:7"}), "[::1]:2379 [fe80::1%eth0]:7 /");
  EXPECT_EQ(Parsed({"[FE80::1%enP2s0]"}), "[fe80::1%enP2s0]:2379 /");
  EXPECT_EQ(Parsed({"etcd://a,b:65535/Team/x/"}), "a:2379 b:65535 /Team/x");
  EXPECT_EQ(Parsed({"etcd://a/d,etcd://b/d"}), "a:2379 b:2379 /d");
  EXPECT_EQ(Parsed({"https://a,b"}), "a:2379+tls b:2379 /");
  EXPECT_EQ(Parsed({"http://a,b,etcd://c"}, true), "a:2379 b:2379+tls c:2379+tls /");
  EXPECT_EQ(Parsed({"unix:a,unix://b,unixs:///c"}), "unix:a unix:b unix:/c+tls /");
}

TEST(Endpoints, AnErrorQuotesTheBadPart) {
  for (const char* port : {"0", "65536", "23x9", "-1", "+1", "", "99999999999999999999"}) {
    EXPECT_THAT(Parsed({"good:1,bad:"s + port}), HasSubstr("the port \""s + port + "\""));
  }
  EXPECT_THAT(Parsed({}), HasSubstr("empty"));
  EXPECT_THAT(Parsed({" , "}), HasSubstr("empty: \" , \""));
  EXPECT_THAT(Parsed({"etcd://"}), HasSubstr("no host"));
  EXPECT_THAT(Parsed({"::1"}), HasSubstr("brackets"));
  EXPECT_THAT(Parsed({"[::1"}), HasSubstr("not closed"));
  EXPECT_THAT(Parsed({"[a]:1"}), HasSubstr("\"a\" is no IPv6"));
  EXPECT_THAT(Parsed({"127.0.0.256"}), HasSubstr("\"127.0.0.256\" is no host"));
  EXPECT_THAT(Parsed({"a|b"}), HasSubstr("\"a|b\""));
  EXPECT_THAT(Parsed({"a;me:hunter2;x@b"}), AllOf(HasSubstr("'@'"), Not(HasSubstr("hunter2"))));
  EXPECT_THAT(Parsed({"_etcd-client._tcp.a:2379"}), HasSubstr("SRV records give the port"));
  EXPECT_THAT(Parsed({"zk://a"}), HasSubstr("scheme \"zk\""));
  EXPECT_THAT(Parsed({"a/x,b/y"}), HasSubstr("another directory"));
  EXPECT_THAT(Parsed({"etcd://a/my team"}), HasSubstr("after the last endpoint"));
  EXPECT_THAT(Parsed({"a/team;b/team"}), HasSubstr("semicolon"));
  for (const char* list :
       {"a:1?password=hunter2", "a/d#hunter2", "unix:/a?hunter2", "a:x,b?hunter2"}) {
    EXPECT_THAT(Parsed({list}), AllOf(HasSubstr("or query"), Not(HasSubstr("hunter2"))));
  }
  EXPECT_EQ(Parsed({"unix:/run/etcd@1"}), "unix:/run/etcd%401 /");
  for (const char* list : {"unix://me:hunter2@a", "etcd://me:hunter2@a", "unixuser:hunter2@a",
                           "unix:/a,me:hunter2,@b"}) {
    EXPECT_THAT(Parsed({list}), AllOf(HasSubstr("'@'"), Not(HasSubstr("hunter2"))));
  }
}

TEST(Endpoints, ANameConnectsAndDeadEntriesArePassedOver) {
  const Port port;
  const std::string ipv6 = "[::1]:" + std::to_string(port.number());
  const EtcdCluster cluster;
  const std::string named = "LOCALHOST" + cluster.endpoint().substr(cluster.endpoint().find(':'));
  Must(ClientOf({" http://" + named + "/, "}).Put("k", "v"));
  EXPECT_EQ(ValueOf(ClientOf({ipv6, "unix:/no/such/socket", cluster.endpoint()}), "k"), "v");
}

TEST(Environment, FillsOnlyWhatIsEmpty) {
  setenv("ETCDCTL_ENDPOINTS", "a:1,b:2\r\n", 1);
  setenv("ETCDCTL_CACERT", "ca.pem", 1);
  setenv("ETCDCTL_USER", "me:pass:word", 1);
  EtcdOptions options = Must(EtcdOptionsFromEnvironment());
  EXPECT_THAT(options.endpoints, ElementsAre("a:1,b:2"));
  EXPECT_EQ(options.tls.value().ca_file, "ca.pem");
  EXPECT_EQ(options.user + " " + options.password, "me pass:word");

  setenv("ETCDCTL_PASSWORD", "other", 1);
  options = Must(EtcdOptionsFromEnvironment({.endpoints = {"c"}}));
  EXPECT_THAT(options.endpoints, ElementsAre("c"));
  EXPECT_EQ(options.user + " " + options.password, "me other");

  setenv("ETCDCTL_INSECURE_SKIP_TLS_VERIFY", "true", 1);
  EXPECT_THAT(ErrorOf(EtcdOptionsFromEnvironment()), HasSubstr("SKIP_TLS_VERIFY"));
  setenv("ETCDCTL_ENDPOINTS", "a:x", 1);
  EXPECT_THAT(ErrorOf(EtcdOptionsFromEnvironment()), HasSubstr("ETCDCTL_ENDPOINTS: bad endpoint"));
  for (const char* name : {"ENDPOINTS", "CACERT", "USER", "PASSWORD", "INSECURE_SKIP_TLS_VERIFY"}) {
    unsetenv(("ETCDCTL_"s + name).c_str());
  }
}

}  // namespace
}  // namespace muster::test
