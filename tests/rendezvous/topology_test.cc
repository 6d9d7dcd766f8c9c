// Ranks that follow the network.
#include "job_fixture.h"
#include "muster/memory_store.h"

namespace muster::test {
namespace {

using ::testing::ElementsAre;

class Topology : public ::testing::Test, protected JobFixture {
 protected:
  Store Connect() override { return MakeMemoryStore(); }
  void TearDown() override { Disconnect(); }

  void Arrive(const std::map<std::string, std::string>& paths) {
    for (const auto& [name, path] : paths) {
      options_.topology = path;
      Add(name).Start();
    }
  }
};

TEST_F(Topology, NeighboursGetAdjacentRanks) {
  SetSize(5);
  Arrive({{"a", "s2/r1"}, {"b", "s1/r10"}, {"c", "s2/r1"}, {"d", "s1/r2"}, {"e", "s1/r10"}});
  EXPECT_THAT(Await({"a", "b", "c", "d", "e"}), ElementsAre("d", "b", "e", "a", "c"));
}

TEST_F(Topology, TheNearestSpareFillsAHole) {
  SetSize(2);
  Arrive({{"a", "s1/r1"}, {"b", "s2/r2"}});
  Await({"a", "b"});
  Arrive({{"far", "s1/r2"}, {"near", "s2/r1"}});
  AwaitWaiting({"far", "near"});
  Arrive({{"nearest", "s2/r2"}});
  AwaitWaiting({"far", "near", "nearest"});
  Kill("b");
  node("a").Start();
  EXPECT_THAT(Await({"a", "nearest"}), ElementsAre("a", "nearest"));
}

TEST_F(Topology, TheSizeStaysAMultiple) {
  SetSize(2, 4);
  options_.node_multiple = 2;
  Sync({"a", "b", "c", "d"});
  Kill("b");
  options_.last_call = 0s;
  for (const char* name : {"a", "c", "d"}) node(name).Start();
  EXPECT_EQ(Await({"c", "d"}).size(), 2);  // The pair that is whole.
  AwaitWaiting({"a"});
  Add("e").Start();
  EXPECT_EQ(node("c").NextChange().reason, Reason::kPeerWaiting);
  for (const char* name : {"c", "d"}) node(name).Start();
  EXPECT_EQ(Await({"a", "c", "d", "e"}).size(), 4);
}

TEST_F(Topology, ASizeThatHoldsNoMultipleIsRefused) {
  EXPECT_THAT(Master::Create(store(), {.job = "j", .min_peers = 3, .node_multiple = 2}),
              FailsAs(absl::IsInvalidArgument, "multiple"));
}

}  // namespace
}  // namespace muster::test
