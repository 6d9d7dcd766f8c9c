// Holds stay exclusive across a restart of the master.
#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "machines.h"
#include "muster/connect.h"
#include "muster/election.h"
#include "muster/lock.h"
#include "muster/master.h"
#include "muster/parameter_servers.h"
#include "muster/session.h"
#include "support/port.h"
#include "support/relay.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

const HoldOptions kShortHold{.ttl = 2s, .call = {.timeout = kPatience}};

class Restart : public ::testing::Test {
 protected:
  void SetUp() override {
    Serve();
    ASSERT_TRUE(Direct().GrantLease(1h).ok());  // In case an earlier test had this port.
  }
  // The one before is killed.
  void Serve() {
    server_.emplace(MusterArgv({"serve", "--listen", port_.address()}));
    UrlOf(*server_);
  }
  Store Direct() const { return Connect(port_.address()).value(); }
  absl::Status GrantAtOnce() const {
    return Direct().WithRetry(RetryPolicy::Fixed(1, 0ms)).GrantLease(1h).status();
  }
  int Markers() const {
    int count = 0;
    for (const char* folder : {"/dev/shm", "/tmp"}) {
      for (const auto& entry : std::filesystem::directory_iterator(folder)) {
        count += entry.path().string().ends_with(std::to_string(port_.number()) + "_127.0.0.1");
      }
    }
    return count;
  }
  void ExpectExclusive(const std::function<std::shared_ptr<Hold>(const Store&)>& take) {
    const std::shared_ptr<Hold> old = take(cut_off_);
    relay_.Stall();
    Serve();
    const std::shared_ptr<Hold> next = take(Direct());
    EXPECT_NE(old->state(), Hold::State::kAlive);
    EXPECT_EQ(next->state(), Hold::State::kAlive);
  }

  Port port_;
  std::optional<Process> server_;
  Relay relay_{port_.address()};
  Store cut_off_ = Connect(relay_.endpoint()).value();
};

TEST_F(Restart, ALockIsGivenOnlyOnceItsOldHolderIsInDoubt) {
  ExpectExclusive([](const Store& store) {
    return std::make_shared<Hold>(Lock::Create(store, "l")->Acquire(kShortHold).value());
  });
}

TEST_F(Restart, SoIsALeadership) {
  ExpectExclusive([](const Store& store) {
    return std::make_shared<Leadership>(
        Election::Create(store, "e")->Campaign("me", kShortHold).value());
  });
}

TEST_F(Restart, SoIsAnIndex) {
  ExpectExclusive([](const Store& store) {
    EXPECT_TRUE(store.Put("/ps_desired", "1").ok());
    return std::make_shared<IndexClaim>(ParameterServers(store).Claim("a:1", kShortHold).value());
  });
}

TEST_F(Restart, ARankWaitsForTheOldNodesLeaseAndNotForTheJobsRecord) {
  const auto node = [](const Store& store) {
    return Master::Create(store, {.job = "j", .min_peers = 1, .heartbeat_ttl = 2s}).value();
  };
  Master old = node(cut_off_);
  const auto asked = std::chrono::steady_clock::now();
  ASSERT_EQ(old.SyncPeers({.call = kShortHold.call}).value().rank, 0);
  relay_.Stall();
  Serve();
  EXPECT_EQ(node(Direct()).SyncPeers({.call = kShortHold.call}).value().rank, 0);
  EXPECT_GE(std::chrono::steady_clock::now(), asked + 2s)
      << "the old node trusts its lease so long";
  relay_.Heal();
}

TEST_F(Restart, RefreshesCountAndASecondRestartForgetsNothing) {
  const Session old = Session::Create(cut_off_, {.ttl = 2s}).value();
  // Outlasts what the grant alone would vouch for.
  const LeaseId timer = Direct().GrantLease(4s).value().id;
  const Store store = Direct();
  ASSERT_TRUE(Eventually([&] { return !store.TimeToLive(timer).ok(); }));
  relay_.Stall();
  Serve();
  Serve();
  ASSERT_TRUE(Direct().GrantLease(1h, {.call = kShortHold.call}).ok());
  EXPECT_NE(old.state(), Session::State::kAlive);
}

TEST_F(Restart, CallersAreToldWhyAndAllButLeasesIsServed) {
  ASSERT_TRUE(cut_off_.GrantLease(20s).ok());
  server_->Signal(SIGTERM);
  ASSERT_EQ(server_->Wait(), 0);
  Serve();
  EXPECT_TRUE(Direct().Put("k", "v").ok());
  EXPECT_THAT(GrantAtOnce().ToString(),
              HasSubstr("was restarted, and grants no lease for another"));
  EXPECT_THAT(Muster({"lock", "l", "--master", port_.address(), "--timeout=1s", "--", "echo"}),
              Fails(69, "was restarted"));
  const auto elsewhere =
      HttpStoreServer::Start({.listen = "127.0.0.2:" + std::to_string(port_.number())}).value();
  EXPECT_TRUE(Connect(elsewhere.url())->WithRetry(RetryPolicy::Fixed(1, 0ms)).GrantLease(1h).ok());
}

TEST_F(Restart, WithNoHolderNothingIsLeftAndNobodyWaits) {
  Hold hold = Lock::Create(cut_off_, "l")->Acquire().value();
  EXPECT_GT(Markers(), 0);
  ASSERT_TRUE(hold.Release().ok());
  const Store closing = Direct();
  ASSERT_TRUE(closing.GrantLease(60s).ok());
  closing.Close();
  EXPECT_EQ(
      Muster({"run", "--master", port_.address(), "--job=j", "--retention=1m", "true"}).exit_code,
      0);
  EXPECT_TRUE(Eventually([&] { return Markers() == 0; }));
  Serve();
  EXPECT_EQ(GrantAtOnce(), absl::OkStatus());
}

}  // namespace
}  // namespace muster::test
