// PyTorch's TCPStore on the master's port, by the bytes that PyTorch sends.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <list>
#include <optional>

#include "muster/connect.h"
#include "raw_client.h"
#include "support/port.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

enum TorchCall : char {
  kSet = 1,
  kCompareSet,
  kGet,
  kAdd,
  kCheck,
  kWait,
  kCount,
  kDelete,
  kAppend,
  kGetMany,
  kSetMany,
  kCancelWait,
  kPing,
  kPush,
  kPop,
  kQueueLength,
  kList,
  kBarrier,
};

std::string Part(std::int64_t number) { return {reinterpret_cast<const char*>(&number), 8}; }
std::string Part(const std::string& text) { return Part(std::ssize(text)) + text; }
template <class... Arguments>
std::string Parts(const Arguments&... arguments) {
  return (""s + ... + Part(arguments));
}

const std::string kYes = "\0"s, kNo = "\1"s;

class TorchClient : public RawClient {
 public:
  explicit TorchClient(const std::string& url, bool before_2_2 = false)
      : RawClient(url), old_(before_2_2) {
    if (!old_) Send("\0\xce\xf7\x85\x3c"s);
  }

  template <class... Arguments>
  const TorchClient& Call(TorchCall call, const Arguments&... arguments) const {
    Send(static_cast<char>(call - (old_ ? 1 : 0)) + Parts(arguments...));
    return *this;
  }
  ::testing::AssertionResult Gets(const std::string& reply) const {
    const std::string got = Read(reply.size());
    return ::testing::AssertionResult(got == reply) << ::testing::PrintToString(got.substr(0, 99));
  }

 private:
  bool old_;
};

class TorchStore : public ::testing::Test {
 protected:
  JobStore Node(const std::string& job) const {
    return JobStore::Open({.url = url_, .connect = {.token = "t"}, .job = job, .host = false})
        .value();
  }
  bool IsServed() const {
    const TorchClient client(url_);
    client.Call(kCount).Send("\r\n\r\n");  // If it is read as HTTP, it ends here.
    return client.Read(4) != "HTTP";
  }

  const HttpStoreServer server_ =
      HttpStoreServer::Start({.listen = "127.0.0.1:0", .token = "t", .request_timeout = 1s})
          .value();
  const std::string url_ = server_.url();
  JobStore node_ = Node("j");
};

TEST_F(TorchStore, AnswersEachCallAsPyTorchsServerDoes) {
  ASSERT_TRUE(node_.BeginGeneration(1).value());
  const TorchClient client(url_);
  client.Send(static_cast<char>(kPing) + "1234"s);
  EXPECT_TRUE(client.Gets("1234"));
  EXPECT_TRUE(
      client.Call(kSet, "a", "1").Call(kAppend, "a", "0").Call(kGet, "a").Gets(Parts("10")));
  EXPECT_TRUE(client.Call(kAdd, "a", -15).Gets(Parts(-5)));
  EXPECT_TRUE(client.Call(kCompareSet, "b", "x", "y").Gets(Parts("x")));
  EXPECT_TRUE(client.Call(kCheck, 2, "a", "b").Gets(kNo));
  EXPECT_TRUE(client.Call(kCompareSet, "b", "", "y").Gets(Parts("y")));
  EXPECT_TRUE(client.Call(kCompareSet, "b", "x", "z").Gets(Parts("y")));
  EXPECT_TRUE(client.Call(kCheck, 2, "a", "b").Gets(kYes));
  const std::string large(8 << 20, 'x');
  client.Call(kSetMany, 2, "c", large, "d", "");
  EXPECT_TRUE(client.Call(kGetMany, 3, "d", "c", "a").Gets(Parts("", large, "-5")));
  EXPECT_TRUE(client.Call(kDelete, "c").Call(kDelete, "c").Call(kCount).Gets(Parts(1, 0, 3)));
  EXPECT_TRUE(client.Call(kList).Gets(Parts(3, "a", "b", "d")));
  EXPECT_TRUE(
      client.Call(kPush, "q", "1").Call(kPush, "q", "2").Call(kQueueLength, "q").Gets(Parts(2)));
  EXPECT_TRUE(
      client.Call(kPop, "q").Call(kPop, "q").Call(kPop, "q").Gets(Parts(2, "1", 1, "2", 0)));
}

TEST_F(TorchStore, WaitsEndWhenAllTheirKeysAreThereOrAreCancelled) {
  ASSERT_TRUE(node_.BeginGeneration(1).value());
  const TorchClient waiter(url_), other(url_);
  waiter.Call(kWait, 3, "a", "b", "a");
  EXPECT_TRUE(other.Call(kAdd, "a", 1).Gets(Parts(1)));
  EXPECT_TRUE(waiter.Call(kCancelWait).Gets(kNo));
  waiter.Call(kWait, 2, "a", "b");
  TorchClient(url_).Call(kSet, "b", "from one that leaves at once");
  EXPECT_TRUE(waiter.Gets(kYes));

  EXPECT_TRUE(waiter.Call(kBarrier, "all", 2).Call(kGet, "all").Gets(Parts("1")));
  EXPECT_TRUE(other.Call(kBarrier, "all", 2).Gets(kYes));
  EXPECT_TRUE(waiter.Gets(kYes));
}

TEST_F(TorchStore, ServesOlderPyTorchAndLeavesItsSilentConnectionAlone) {
  ASSERT_TRUE(node_.BeginGeneration(1).value());
  const TorchClient silent(url_, /*before_2_2=*/true), client(url_, /*before_2_2=*/true);
  EXPECT_TRUE(
      client.Call(kSet, "a", "1").Call(kAppend, "a", "2").Call(kGet, "a").Gets(Parts("12")));
  EXPECT_TRUE(client.Call(kAppend, "a").Gets(Parts(1))) << "up to 2.0 that number deletes";
  const RawClient later(url_);
  later.Send("GET /");
  ASSERT_THAT(later.Read(), ::testing::HasSubstr(" 408 "));
  EXPECT_TRUE(silent.Call(kCount).Gets(Parts(0)));
}

TEST_F(TorchStore, EachGenerationBeginsEmptyAndOnlyItsFirstNodeEmptiesIt) {
  const JobStore second = Node("j");
  ASSERT_TRUE(node_.BeginGeneration(1).value());
  const TorchClient old(url_);
  EXPECT_TRUE(old.Call(kAdd, "n", 1).Gets(Parts(1)));
  ASSERT_TRUE(second.BeginGeneration(1).value());
  EXPECT_TRUE(old.Call(kAdd, "n", 1).Gets(Parts(2)));

  ASSERT_TRUE(second.BeginGeneration(2).value());
  EXPECT_EQ(old.Read(), "");
  const TorchClient fresh(url_);
  EXPECT_TRUE(fresh.Call(kAdd, "n", 1).Gets(Parts(1)));
  ASSERT_TRUE(node_.BeginGeneration(1).ok()) << "a call that was held up";
  EXPECT_TRUE(fresh.Call(kAdd, "n", 1).Gets(Parts(2)));
}

TEST_F(TorchStore, ServesOneJobAtATimeAndOnlyWhileItAsks) {
  EXPECT_FALSE(IsServed());
  const JobStore stranger =
      JobStore::Open({.url = url_, .connect = {.token = "x"}, .job = "j", .host = false}).value();
  EXPECT_TRUE(absl::IsUnauthenticated(stranger.BeginGeneration(1).status()));
  EXPECT_FALSE(IsServed());

  JobStore other = Node("other"), others_second = Node("other");
  ASSERT_TRUE(node_.BeginGeneration(5).value());
  EXPECT_TRUE(TorchClient(url_).Call(kAdd, "n", 1).Gets(Parts(1)));
  EXPECT_FALSE(other.BeginGeneration(1).value());
  ASSERT_TRUE(node_.Close().ok());
  EXPECT_FALSE(others_second.BeginGeneration(1).value()) << "as the first was told";
  EXPECT_FALSE(IsServed());
  EXPECT_TRUE(other.BeginGeneration(2).value());
  EXPECT_TRUE(TorchClient(url_).Call(kCount).Gets(Parts(0)));
}

TEST_F(TorchStore, ReachesNoneOfMustersKeysAndKeepsNoHostAlive) {
  ASSERT_TRUE(node_.store().Put("ours", "v").ok());
  ASSERT_TRUE(node_.BeginGeneration(1).value());
  const TorchClient client(url_);
  EXPECT_TRUE(client.Call(kSet, "ours", "theirs").Call(kCount).Gets(Parts(1)));
  EXPECT_EQ(node_.store().GetPrefix("").value().kvs.at(0).value, "v");
  EXPECT_THAT(Ask(url_, "GET /"), ::testing::StartsWith("401 "));
  ASSERT_TRUE(node_.Close().ok());
  EXPECT_TRUE(server_.Drain({.timeout = 0s}).ok());
}

TEST_F(TorchStore, BadRequestsCloseOnlyTheirOwnConnection) {
  ASSERT_TRUE(node_.BeginGeneration(1).value());
  const TorchClient good(url_);
  EXPECT_TRUE(good.Call(kSet, "text", "x").Call(kAdd, "most", INT64_MAX).Gets(Parts(INT64_MAX)));
  EXPECT_EQ(TorchClient(url_).Call(kSet, "k", (8 << 20) + 1).Read(), "");
  EXPECT_EQ(TorchClient(url_).Call(kGet, -1).Read(), "");
  EXPECT_EQ(TorchClient(url_).Call(kWait, 1 << 30).Read(), "");
  EXPECT_EQ(TorchClient(url_).Call(kAdd, "text", 1).Read(), "");
  EXPECT_EQ(TorchClient(url_).Call(kAdd, "most", 1).Read(), "");
  EXPECT_EQ(TorchClient(url_).Call(static_cast<TorchCall>(kBarrier + 1)).Read(), "");
  EXPECT_TRUE(good.Call(kCount).Gets(Parts(2)));
}

}  // namespace
}  // namespace muster::test
