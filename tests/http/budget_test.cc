// The master's memory stays bounded, whatever its clients ask for or fail to read.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <list>

#include "machines.h"
#include "muster/connect.h"
#include "raw_client.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

constexpr std::size_t kMebibyte = 1 << 20;

void FillPrefix(const Store& store, int mebibytes) {
  for (int i = 0; i < mebibytes; ++i) {
    ASSERT_TRUE(store.Put("big/" + std::to_string(i), std::string(kMebibyte, 'x')).ok());
  }
}

std::size_t PeakMebibytes(const Process& process) {
  const std::string status = ReadFile("/proc/" + std::to_string(process.pid()) + "/status");
  return std::stoul(status.substr(status.find("VmHWM:") + 6)) / 1024;
}

TEST(Budget, ManyLargeReadsAtOnceAllSucceedInBoundedMemory) {
  const Process server(MusterArgv({"serve", "--listen", "127.0.0.1:0"}));
  const std::string url = UrlOf(server);
  FillPrefix(Connect(url).value(), 32);
  std::list<std::future<std::size_t>> reads;
  for (int i = 0; i < 24; ++i) {
    reads.push_back(std::async(std::launch::async,
                               [&] { return Connect(url)->GetPrefix("big/").value().kvs.size(); }));
  }
  for (auto& read : reads) EXPECT_EQ(read.get(), 32);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  EXPECT_LT(PeakMebibytes(server), 450) << "24 replies at once would take 768 MiB";
#endif
}

TEST(Budget, HeartbeatsPassAClientThatReadsNothingAndOthersFollowOnceItIsDropped) {
  const HttpStoreServer server =
      HttpStoreServer::Start(
          {.listen = "127.0.0.1:0", .request_timeout = 1h, .max_bytes_in_flight = kMebibyte})
          .value();
  const Store store = Connect(server.url()).value();
  const LeaseId lease = store.GrantLease(600s).value().id;
  for (int i = 0; i < 12; ++i) {
    Ask(server.url(), "PUT /big/" + std::to_string(i), std::string(2 * kMebibyte, 'x'));
  }
  const RawClient deaf(server.url());
  deaf.Send("GET /big HTTP/1.0\r\n\r\n");
  ASSERT_TRUE(deaf.HasInput());
  EXPECT_TRUE(store.RefreshLease(lease).ok());
  EXPECT_THAT(Ask(server.url(), "GET /healthy"), HasSubstr("200"));

  const RawClient slow(server.url());
  slow.Send("GET /big HTTP/1.0\r\n\r\n");
  EXPECT_TRUE(store.Put("k", "v").ok());
  EXPECT_LT(deaf.Read().size(), 24 * kMebibyte);
}

TEST(Budget, StalledUploadsNeitherFillTheMemoryNorKeepOthersOut) {
  const Process server(MusterArgv({"serve", "--listen", "127.0.0.1:0"}));
  const std::string url = UrlOf(server);
  const std::string most =
      "PUT /k HTTP/1.1\r\nContent-Length: 2097152\r\n\r\n" + std::string(2 * kMebibyte - 1, 'x');
  std::list<RawClient> stalled;
  for (int i = 0; i < 300; ++i) stalled.emplace_back(url).Send(most, MSG_DONTWAIT);
  const Store store = Connect(url).value();
  EXPECT_TRUE(store.Put("small", "v").ok());
  EXPECT_TRUE(store.Put("large", std::string(kMebibyte, 'x')).ok());
  EXPECT_THAT(stalled.front().Read(), HasSubstr("Retry-After"));
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  EXPECT_LT(PeakMebibytes(server), 250) << "all of them would take 600 MiB";
#endif
}

TEST(Budget, WatchersThatOneLargeChangeWakesAllGetIt) {
  const HttpStoreServer server =
      HttpStoreServer::Start({.listen = "127.0.0.1:0", .max_bytes_in_flight = 2}).value();
  std::list<Watcher> watchers;
  for (int i = 0; i < 8; ++i) {
    ASSERT_TRUE(
        watchers.emplace_back(Connect(server.url())->Watch(KeyRange::Prefix("big/"))).Next().ok());
  }
  FillPrefix(Connect(server.url()).value(), 4);
  for (Watcher& watcher : watchers) {
    std::size_t events = 0;
    while (events < 4) events += watcher.Next({.timeout = kPatience}).value().events.size();
    EXPECT_EQ(events, 4);
  }
}

}  // namespace
}  // namespace muster::test
