// Results that are too large to hold, or to cut into pieces.
#include <gtest/gtest.h>

#include <sstream>

#include "muster/connect.h"
#include "muster/http_server.h"
#include "support/etcd_cluster.h"

namespace muster::test {
namespace {

void Fill(const Store& store, int keys, std::size_t value_bytes, std::size_t per_commit) {
  Txn txn;
  for (int i = 0; i < keys; ++i) {
    txn.then.push_back(Op::Put("big/" + std::to_string(i), std::string(value_bytes, 'v')));
    if (txn.then.size() < per_commit && i + 1 < keys) continue;
    store.Commit(std::exchange(txn, {}), {.delivery = Delivery::kAtLeastOnce}).value();
  }
}

// How many bytes `muster get --prefix` prints, and its peak resident set.
struct Printed {
  std::int64_t bytes = 0, peak_mb = 0;
};

Printed GetPrefix(const std::string& url) {
  const std::string script = R"(
import os, subprocess, sys
get = subprocess.Popen(sys.argv[1], shell=True, stdout=subprocess.PIPE)
size = sum(len(piece) for piece in iter(lambda: get.stdout.read(1 << 20), b""))
_, status, usage = os.wait4(get.pid, 0)
print(size, usage.ru_maxrss // 1024)
sys.exit(status != 0))";
  std::istringstream out(OutputOf(
      Run({"python3", "-c", script, "exec " MUSTER_CLI_PATH " get big/ --prefix --master " + url},
          {.env = {{"ASAN_OPTIONS", "quarantine_size_mb=0"}}})));
  Printed printed;
  out >> printed.bytes >> printed.peak_mb;
  return printed;
}

// Holding the values even once would take 150 MB more for the second prefix than for the first.
void ExpectBoundedMemory(const Store& store, const std::string& url) {
  constexpr int kValueBytes = 500'000;
  Fill(store, 100, kValueBytes, 1);
  const Printed some = GetPrefix(url);
  Fill(store, 400, kValueBytes, 1);
  const Printed all = GetPrefix(url);
  EXPECT_EQ(all.bytes, 400 * (kValueBytes + 1));
  EXPECT_LT(all.peak_mb - some.peak_mb, 75);
}

TEST(LargeResults, GetPrintsAPrefixOfEtcdInBoundedMemory) {
  const EtcdCluster cluster;
  ExpectBoundedMemory(Connect(cluster.url()).value(), cluster.url());
}

TEST(LargeResults, GetPrintsAPrefixOfTheEmbeddedMasterInBoundedMemory) {
  const HttpStoreServer server = HttpStoreServer::Start({.listen = "127.0.0.1:0"}).value();
  ExpectBoundedMemory(Connect(server.url()).value(), server.url());
}

// etcd takes a minute to cut 100,000 small events into fragments. Its count of messages shows
// whether it did, without a clock.
TEST(LargeResults, ALargeDeleteReachesAWatchInOneMessage) {
  constexpr int kKeys = 10'000;
  const EtcdCluster cluster({.flags = {"--max-request-bytes=20000"}});  // Fragments are cut by it.
  const Store store = Connect(cluster.url()).value().WithPrefix(std::string(80, 'p'));
  Fill(store, kKeys, 1, 125);
  Watcher watcher = store.Watch(KeyRange::Prefix("big/"), {.from_now = true});
  watcher.Next({.timeout = kPatience}).value();
  store.DeletePrefix("big/").value();
  EXPECT_EQ(watcher.Next({.timeout = kPatience}).value().events.size(), kKeys);
  const auto sent = [&] {
    return cluster.Metric("grpc_server_msg_sent_total", R"(grpc_method="Watch")");
  };
  ASSERT_TRUE(Eventually([&] { return sent() >= 2; }));
  EXPECT_EQ(sent(), 2) << "one says that the watch was created";
}

}  // namespace
}  // namespace muster::test
