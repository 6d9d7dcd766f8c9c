#include "muster/parameter_servers.h"

#include <map>

#include "fixture.h"

namespace muster::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using Addresses = std::vector<std::string>;

Addresses AddressesOf(const absl::StatusOr<std::vector<ParameterServer>>& servers) {
  if (!servers.ok()) return {absl::StatusCodeToString(servers.status().code())};
  Addresses addresses;
  for (const ParameterServer& server : *servers) {
    EXPECT_EQ(server.index, std::ssize(addresses));
    addresses.push_back(server.address);
  }
  return addresses;
}

class ParameterServersTest : public OnEachStore {
 protected:
  void Put(const std::string& key, const std::string& value) { Must(store_.Put(key, value)); }

  ParameterServers servers_{store_};
};
ON_EACH_STORE(ParameterServersTest);

TEST_P(ParameterServersTest, WaitsForTheCount) {
  EXPECT_THAT(servers_.WaitForCount({.timeout = 300ms}).status(),
              IsError(StatusCode::kDeadlineExceeded, "/ps_desired"));
  auto count = InBackground([&] { return servers_.WaitForCount(kPatiently); });
  auto claim = InBackground([&] { return servers_.Claim("a:1", kHold); });
  Put("/ps_desired", " 3\r\n");
  EXPECT_EQ(Must(count.get()), 3);
  EXPECT_EQ(Must(claim.get()).index(), 0);
}

TEST_P(ParameterServersTest, BadCountIsQuoted) {
  for (const std::string count :
       {"", "0", "-2", "two", "2.5", "1 2", "0x2", "32769", "4294967298"}) {
    Put("/ps_desired", count);
    const auto quoted = IsError(StatusCode::kInvalidArgument, '"' + count + '"');
    EXPECT_THAT(servers_.WaitForCount(kPatiently).status(), quoted);
    EXPECT_THAT(servers_.WaitForAll(kPatiently).status(), quoted);
    EXPECT_THAT(servers_.Claim("a:1", kHold).status(), quoted);
  }
}

TEST_P(ParameterServersTest, BadAddressIsQuoted) {
  Put("/ps_desired", "2");
  Put("/ps/1", "nowhere");
  EXPECT_THAT(servers_.WaitForAll(kPatiently).status(),
              IsError(StatusCode::kInvalidArgument, "\"/ps/1\": \"nowhere\""));
  EXPECT_THAT(servers_.Claim("a:b").status(), IsError(StatusCode::kInvalidArgument, "\"a:b\""));
}

TEST_P(ParameterServersTest, ListsByNumberAndNeverWithAHole) {
  Put("/ps_desired", "12");
  Addresses expected;
  for (int i = 0; i < 12; ++i) {
    expected.push_back("ps" + std::to_string(i) + ":1");
    if (i != 2) Put("/ps/" + std::to_string(i), "\t" + expected.back() + "\n");
  }
  for (const char* stray : {"/ps/02", "/ps/12", "/ps/x", "/ps2"}) Put(stray, "stray");
  EXPECT_THAT(servers_.WaitForAll({.timeout = 1s}).status(),
              IsError(StatusCode::kDeadlineExceeded, "1 of 12 parameter servers (index 2)"));

  auto all = InBackground([&] { return servers_.WaitForAll(kPatiently); });
  const IndexClaim claim = Must(servers_.Claim("ps2:1", kHold));
  EXPECT_EQ(claim.index(), 2);
  EXPECT_EQ(AddressesOf(all.get()), expected);
}

TEST_P(ParameterServersTest, ClaimsTheLowestFreeIndexOnItsLease) {
  Put("/ps_desired", "3");
  IndexClaim first = Must(servers_.Claim("a:1", kHold));
  const IndexClaim second = Must(servers_.Claim("b:1", kHold));
  EXPECT_EQ(second.key(), "/ps/1");
  EXPECT_EQ(Must(store_.Get("/ps/1")).kv.value().lease, second.lease().id);
  ASSERT_TRUE(first.Release().ok());
  const IndexClaim third = Must(servers_.Claim("c:1", kHold));
  EXPECT_EQ(third.index(), 0);

  EXPECT_TRUE(Must(store_.Commit({.when = {third.fence()}})).succeeded);
  Put("/ps/0", "d:1");
  EXPECT_FALSE(Must(store_.Commit({.when = {third.fence()}})).succeeded);
  ASSERT_TRUE(Eventually([&] { return third.lost().stop_requested(); }));
  EXPECT_THAT(third.why_lost(), IsError(StatusCode::kAborted, "was replaced"));
}

TEST_P(ParameterServersTest, SpareWaitsUntilTheCountGrows) {
  Put("/ps_desired", "1");
  const IndexClaim only = Must(servers_.Claim("a:1", kHold));
  EXPECT_THAT(servers_.Claim("b:1", {.call = {.timeout = 300ms}}).status(),
              IsError(StatusCode::kDeadlineExceeded, "parameter server ind"));
  auto spare = InBackground([&] { return servers_.Claim("b:1", kHold); });
  Put("/ps_desired", "2");
  EXPECT_EQ(Must(spare.get()).index(), 1);
}

TEST_P(ParameterServersTest, WorksInADirectory) {
  const ParameterServers servers(store_.WithDirectory("job"));
  Put("/job/ps_desired", "1");
  const IndexClaim claim = Must(servers.Claim("a:1", kHold));
  EXPECT_TRUE(Must(store_.Get("/job/ps/0")).kv);
  EXPECT_THAT(AddressesOf(servers.WaitForAll(kPatiently)), ElementsAre("a:1"));
}

TEST_P(ParameterServersTest, SubscriberSeesRestartsAndOutlivesABadCount) {
  Calls<Addresses> seen;
  const Subscription subscription =
      servers_.Subscribe([&](const auto& servers) { seen.Add(AddressesOf(servers)); });
  Put("/ps_desired", "one");
  ASSERT_TRUE(seen.LastBecomes({"INVALID_ARGUMENT"}));
  Put("/ps_desired", "1");
  IndexClaim claim = Must(servers_.Claim("a:1", kHold));
  ASSERT_TRUE(seen.LastBecomes({"a:1"}));
  ASSERT_TRUE(claim.Release().ok());
  claim = Must(servers_.Claim("a:1", kHold));
  ASSERT_TRUE(Eventually([&] { return seen.all().size() >= 3; }));
  EXPECT_EQ(seen.all(), (std::vector<Addresses>{{"INVALID_ARGUMENT"}, {"a:1"}, {"a:1"}}));
}

TEST_P(ParameterServersTest, ThirtyTwoRaceForSixteenAndASpareReplacesAKilledOne) {
  constexpr int kServers = 32, kIndices = 16, kVictim = 5;
  const auto address = [](int server) { return "ps" + std::to_string(server) + ":1"; };
  Calls<Addresses> seen;
  const Subscription client =
      servers_.Subscribe([&](const auto& servers) { seen.Add(AddressesOf(servers)); });

  std::stop_source stop;
  std::vector<Store> connections;
  std::map<int, std::future<absl::StatusOr<IndexClaim>>> waiting;
  for (int server = 0; server < kServers; ++server) {
    connections.push_back(server_.Connect());
    waiting[server] = InBackground([&, server, connection = connections.back()] {
      return ParameterServers(connection)
          .Claim(address(server),
                 {.ttl = 5s, .call = {.timeout = 2 * kPatience, .stop = stop.get_token()}});
    });
  }
  Put("/ps_desired", std::to_string(kIndices));

  std::vector<IndexClaim> claims;
  std::vector<int> owners(kIndices, -1);
  Addresses expected(kIndices);
  const auto claims_reach = [&](int count) {
    return Eventually([&] {
      std::erase_if(waiting, [&](const auto& entry) {
        if (!Ready(entry.second)) return false;
        claims.push_back(Must(waiting[entry.first].get()));
        const int index = claims.back().index();
        EXPECT_EQ(std::exchange(owners.at(index), entry.first), -1) << "taken twice: " << index;
        expected[index] = address(entry.first);
        return true;
      });
      return std::ssize(claims) == count;
    });
  };
  ASSERT_TRUE(claims_reach(kIndices));
  EXPECT_TRUE(seen.LastBecomes(expected));
  const Addresses before = expected;

  // As in a crash, nothing is revoked: the lease has to run out.
  connections[std::exchange(owners[kVictim], -1)].Close();
  ASSERT_TRUE(claims_reach(kIndices + 1));
  EXPECT_EQ(claims.back().index(), kVictim);
  EXPECT_TRUE(seen.LastBecomes(expected));
  EXPECT_THAT(seen.all(), ElementsAre(before, expected));

  stop.request_stop();
  EXPECT_EQ(waiting.size(), kServers - kIndices - 1);
  for (auto& [server, spare] : waiting) EXPECT_TRUE(absl::IsCancelled(spare.get().status()));
}

}  // namespace
}  // namespace muster::test
