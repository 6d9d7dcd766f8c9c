#include "muster/registry.h"

#include "fixture.h"
#include "support/port.h"

namespace muster::test {
namespace {

using absl::StatusCode;
using Instances = std::vector<ServiceInstance>;

class RegistryTest : public OnEachStore {
 protected:
  Registration Register(const std::string& address, const std::string& id) const {
    return Must(registry_.Register(address, {.id = id, .ttl = kLongTtl}));
  }
  bool ListBecomes(const Instances& expected) const {
    return Eventually([&] { return Must(registry_.List()) == expected; });
  }

  Registry registry_ = Must(Registry::Create(store_, "api"));
};
ON_EACH_STORE(RegistryTest);

TEST_P(RegistryTest, StoresTheIdUnderTheAddressOnALease) {
  Registration registration = Register("node1:80", "a");
  const KeyValue kv = Must(store_.Get("api/node1:80")).kv.value();
  EXPECT_EQ(kv.value, "a");
  EXPECT_EQ(Must(store_.TimeToLive(kv.lease)).lease.ttl, kLongTtl);
  EXPECT_TRUE(registration.registered());

  EXPECT_TRUE(registration.Close().ok());
  EXPECT_FALSE(registration.registered());
  EXPECT_EQ(Must(registry_.List()), Instances());
}

TEST_P(RegistryTest, ListsInKeyOrderAndSkipsKeysWithNoAddress) {
  const Registration own = Must(registry_.Register(" b:2\n"));
  for (const char* key : {"api/", "api/config", "api/a:", "api/a:0", "api/a:65536", "api/v2/a:1",
                          "api2/a:1", "api/[::1]:3", "api/10.0.0.1:1", "api/c:4"}) {
    Must(store_.Put(key, "other"));
  }
  const Instances expected = {
      {0, "other", "10.0.0.1:1"}, {1, "other", "[::1]:3"}, {2, "b:2", "b:2"}, {3, "other", "c:4"}};
  EXPECT_EQ(Must(registry_.List()), expected);
  EXPECT_EQ(Must(Must(Registry::Create(store_, "api/")).List()), expected);
}

TEST_P(RegistryTest, WorksInTheDefaultDirectory) {
  const Registry registry = Must(Registry::Create(store_.WithDirectory(), "./api"));
  const Registration registration = Must(registry.Register("a:1", {.id = "x"}));
  EXPECT_EQ(Must(store_.Get("/backends/api/a:1")).kv.value().value, "x");
  EXPECT_EQ(Must(registry.List()), (Instances{{0, "x", "a:1"}}));
}

TEST_P(RegistryTest, RefusesBadInputByQuotingIt) {
  for (const std::string address : {"", "host", "host:", ":80", "host:0", "host:65536", "host:-1",
                                    "host:8x", "a b:80", "a/b:80", "::1:80", "[x]:80"}) {
    EXPECT_THAT(registry_.Register(address).status(),
                IsError(StatusCode::kInvalidArgument, '"' + address + '"'));
  }
  EXPECT_THAT(Registry::Create(store_, "").status(),
              IsError(StatusCode::kInvalidArgument, "service name"));
  EXPECT_THAT(registry_.WaitFor(-1).status(), IsError(StatusCode::kInvalidArgument, "-1"));
}

TEST_P(RegistryTest, WaitsForACountAndSaysHowManyCame) {
  const Registration first = Register("a:1", "a");
  const absl::Status late = registry_.WaitFor(2, {.timeout = 1s}).status();
  EXPECT_THAT(
      late, IsError(StatusCode::kDeadlineExceeded, "2 instances of service \"api\", which has 1"));
  EXPECT_FALSE(IsUnreachable(late));

  auto waiter = InBackground([&] { return registry_.WaitFor(2, kPatiently); });
  const Registration second = Register("b:1", "b");
  EXPECT_EQ(Must(waiter.get()), (Instances{{0, "a", "a:1"}, {1, "b", "b:1"}}));
}

TEST_P(RegistryTest, SubscribersHearOfChangesOnly) {
  Calls<Instances> seen;
  const Subscription subscription =
      registry_.Subscribe([&](const auto& instances) { seen.Add(instances.value()); });
  ASSERT_TRUE(seen.LastBecomes({}));
  {
    const Registration registration = Register("a:1", "a");
    ASSERT_TRUE(seen.LastBecomes({{0, "a", "a:1"}}));
    Must(store_.Put("api/config", "no address"));
  }
  ASSERT_TRUE(seen.LastBecomes({}));
  EXPECT_EQ(seen.all().size(), 3);
}

TEST_P(RegistryTest, SlowSubscriberSkipsToTheLatest) {
  Calls<std::size_t> sizes;
  std::promise<void> go;
  const Subscription subscription =
      registry_.Subscribe([&, ready = go.get_future()](const auto& instances) {
        sizes.Add(instances.value().size());
        ready.wait_for(kPatience);
      });
  ASSERT_TRUE(sizes.LastBecomes(0));
  for (int port = 1; port <= 30; ++port) Must(store_.Put("api/a:" + std::to_string(port), ""));
  go.set_value();
  ASSERT_TRUE(sizes.LastBecomes(30));
  EXPECT_LT(sizes.all().size(), 31);
}

TEST_P(RegistryTest, CloseIsASubscribersLastCall) {
  Calls<StatusCode> codes;
  const Subscription subscription =
      registry_.Subscribe([&](const auto& instances) { codes.Add(instances.status().code()); });
  ASSERT_TRUE(codes.LastBecomes(StatusCode::kOk));
  store_.Close();
  EXPECT_THAT(codes.all(), testing::ElementsAre(StatusCode::kOk, StatusCode::kCancelled));
}

TEST_P(RegistryTest, ComesBackAfterItsLeaseOrKeyIsLost) {
  const Registration registration = Register("a:1", "a");
  ASSERT_TRUE(store_.RevokeLease(Must(store_.Get("api/a:1")).kv.value().lease).ok());
  ASSERT_TRUE(ListBecomes({{0, "a", "a:1"}}));
  EXPECT_EQ(Must(store_.Delete("api/a:1")).deleted, 1);
  ASSERT_TRUE(ListBecomes({{0, "a", "a:1"}}));
  EXPECT_TRUE(Eventually([&] { return registration.registered(); }));
}

TEST_P(RegistryTest, NewerRegistrationWinsAndTheOlderStandsBy) {
  Registration oldest = Register("a:1", "oldest");
  const Registration older = Register("a:1", "older");
  Registration newest = Register("a:1", "newest");
  ASSERT_TRUE(Eventually([&] { return !oldest.registered() && !older.registered(); }));
  ASSERT_TRUE(oldest.Close().ok());
  const KeyValue kv = Must(store_.Get("api/a:1")).kv.value();
  EXPECT_EQ(kv.value, "newest");
  EXPECT_EQ(kv.version, 3);

  ASSERT_TRUE(newest.Close().ok());
  EXPECT_TRUE(ListBecomes({{0, "older", "a:1"}}));
}

TEST(RegistryOnTheEmbeddedMaster, ServicesComeBackAfterItRestarts) {
  const Port port;
  std::optional<HttpStoreServer> master = Must(HttpStoreServer::Start({.listen = port.address()}));
  const std::string url = master->url();
  const auto connect = [&] { return Must(Registry::Create(Must(Connect(url)), "api")); };
  Calls<Instances> seen;
  const Subscription subscription =
      connect().Subscribe([&](const auto& instances) { seen.Add(instances.value()); });
  std::vector<Registration> services;
  Instances expected;
  const auto start = [&](const std::string& id) {
    services.push_back(Must(connect().Register(id + ":1", {.id = id, .ttl = kLongTtl})));
    expected.push_back({static_cast<int>(expected.size()), id, id + ":1"});
  };
  for (const char* id : {"a", "b", "c"}) start(id);
  ASSERT_TRUE(seen.LastBecomes(expected));

  master.reset();
  master = Must(HttpStoreServer::Start({.listen = port.address()}));
  start("d");
  EXPECT_EQ(Must(connect().WaitFor(4, kPatiently)), expected);
  EXPECT_TRUE(seen.LastBecomes(expected));
}

}  // namespace
}  // namespace muster::test
