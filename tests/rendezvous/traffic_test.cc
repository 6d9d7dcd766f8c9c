// What a job costs its store. Times are for bench/.
#include "job_fixture.h"
#include "muster/etcd_client.h"
#include "muster/testing/simulated_store.h"
#include "support/etcd_cluster.h"

namespace muster::test {
namespace {

class Traffic : public ::testing::Test, protected JobFixture {
 protected:
  static constexpr int kNodes = 128;

  Store Connect() override {
    return RetryingEtcdClient::Create({.endpoints = etcd_.endpoints()}).value();
  }
  void TearDown() override { Disconnect(); }

  void Form(bool rank_only) {
    SetSize(kNodes);
    Names names;
    for (int i = 0; i < kNodes; ++i) {
      names.push_back("n" + std::to_string(i));
      Add(names.back()).Start({.value = std::string(195, 'v'), .rank_only = rank_only});
    }
    for (const std::string& name : names) {
      EXPECT_EQ(std::ssize(node(name).Await().peers), rank_only ? 0 : kNodes);
    }
  }
  double PerNode(const char* metric) const { return etcd_.Metric(metric) / kNodes; }

  EtcdCluster etcd_;
};

TEST_F(Traffic, ARankCostsFewRequestsAndBytes) {
  Form(/*rank_only=*/true);
  EXPECT_LT(PerNode("grpc_server_msg_received_total"), 5);
  EXPECT_LT(PerNode("etcd_network_client_grpc_sent_bytes_total"), 2'000);
}

TEST_F(Traffic, ARosterCostsNoFurtherRequest) {
  Form(/*rank_only=*/false);
  EXPECT_LT(PerNode("grpc_server_msg_received_total"), 5);
}

TEST(NewJob, CostsALateNodeFourRequestsAndTheSeal) {
  const SimulatedStore sim;
  const auto join = [](const Store& store, const char* name) {
    auto node = std::make_unique<TestNode>(store, MasterOptions{"j", name, /*min_peers=*/2});
    node->Start({.rank_only = true});
    return node;
  };
  const SimulatedClient early = sim.Connect(), late = sim.Connect();
  const auto first = join(early, "a");
  ASSERT_THAT(sim.WaitUntilParked(), IsOk());
  EXPECT_EQ(join(late, "b")->Await().rank, 1);
  EXPECT_EQ(late.network().traffic().requests, 4);
  EXPECT_EQ(late.network().traffic().events, 2);  // The keys that a seal puts.
}

TEST(IdleMember, SendsOneRequestForEachThirdOfItsTtl) {
  const SimulatedStore sim;
  const SimulatedClient store = sim.Connect();
  Master master = Master::Create(store, {.job = "j", .heartbeat_ttl = 9s}).value();
  ASSERT_THAT(master.SyncPeers(), IsOk());
  sim.Advance(1s);
  const std::int64_t before = store.network().traffic().requests;
  sim.Advance(90s);
  EXPECT_EQ(store.network().traffic().requests - before, 30);
}

}  // namespace
}  // namespace muster::test
