// Many callers, watches, sessions and clients. Speed and memory are for bench/.
#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include "fixtures.h"

namespace muster::test {
namespace {

using Load = RelayedEtcd;

// gRPC's own threads come and go, so only muster's are counted.
int OwnThreads() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    count += name.starts_with("muster-") ? 1 : 0;
  }
  return count;
}

TEST_F(Load, WatchesAndSessionsAddNoThreads) {
  std::vector<Watcher> watchers;
  std::vector<Session> sessions;
  const auto grow_to = [&](std::size_t count) {
    while (watchers.size() < count) {
      NextUpdate(watchers.emplace_back(direct_.Watch(KeyRange::Key("k"))));
      sessions.push_back(Must(Session::Create(direct_, {.ttl = 10min})));
    }
    return OwnThreads();
  };
  const int few = grow_to(1);
  EXPECT_GT(few, 0);
  EXPECT_EQ(grow_to(300), few);
}

TEST_F(Load, ClientsShareFourThreadsButNotTheirFates) {
  std::vector<RetryingEtcdClient> clients;
  for (int i = 0; i < 20; ++i) {
    Must(clients.emplace_back(ClientOf(cluster_.endpoints())).Put("k", "v"));
  }
  EXPECT_EQ(OwnThreads(), 4);
  relay_.Stall();
  client_.PutAsync("stuck", "", {}, nullptr);
  for (; !clients.empty(); clients.pop_back()) {
    for (const Store& client : clients) EXPECT_EQ(ValueOf(client, "k"), "v");
    clients.back().Close();
  }
}

TEST_F(Load, EachCallerGetsItsOwnAnswersAsTheCrowdThinsOut) {
  std::vector<std::jthread> callers;
  for (int caller = 1; caller <= 16; ++caller) {
    callers.emplace_back([this, caller, key = "k" + std::to_string(caller)] {
      for (int i = 0; i < 2 * caller * caller; ++i) {
        const Revision revision = Must(direct_.Put(key, std::to_string(i))).revision;
        const KeyValue kv = Must(direct_.Get(key)).kv.value();
        ASSERT_EQ(kv.value, std::to_string(i));
        ASSERT_EQ(kv.mod_revision, revision);
      }
    });
  }
}

// After such a run, the caller and not the I/O thread was the last to attend to the network.
TEST_F(Load, NothingIsLeftUnattendedAfterARunOfCalls) {
  const auto run = [&] {
    for (int i = 0; i < 50; ++i) Must(client_.Get("k"));
  };
  run();
  std::promise<absl::Status> async;
  client_.GetAsync("k", {}, [&](const auto& result) { async.set_value(result.status()); });
  EXPECT_EQ(async.get_future().get(), absl::OkStatus());

  run();
  relay_.Stall();
  EXPECT_TRUE(IsUnreachable(client_.Get("k", {.call = {.timeout = 50ms}}).status()));
  relay_.Heal();

  run();
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  EXPECT_FALSE(sigismember(&blocked, SIGINT));
  relay_.RefuseConnections();
  relay_.CutConnections();
  EXPECT_TRUE(Eventually([&] { return client_.state().phase != Phase::kConnected; }));
}

TEST_F(Load, AScanThatStopsEarlyFetchesLittle) {
  const std::string value(100'000, 'v');
  for (int i = 0; i < 300; ++i) Must(direct_.Put("k" + std::to_string(i), value));
  const auto sent = [&] { return cluster_.Metric("etcd_network_client_grpc_sent_bytes_total"); };
  const double before = sent();
  int seen = 0;
  Must(direct_.Scan(KeyRange::Prefix("k"), [&](const KeyValue&) { return ++seen < 50; }));
  EXPECT_LT(sent() - before, 10e6);  // Of 30 MB.
}

}  // namespace
}  // namespace muster::test
