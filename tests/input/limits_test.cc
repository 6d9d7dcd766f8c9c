// Each limit just under, just over and at ten times, under a cap on memory and time.
#include <zstd.h>

#include <cstdlib>
#include <functional>
#include <random>
#include <thread>

#include "cap.h"
#include "cli/muster_command.h"
#include "embedded/codec.h"
#include "http/raw_client.h"
#include "launch/config/settings.h"
#include "muster/errors.h"
#include "muster/memory_store.h"
#include "rendezvous/format/records.h"
#include "rendezvous/job_fixture.h"
#include "support/port.h"

namespace muster::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr std::size_t kKiB = 1 << 10;
constexpr std::size_t kMiB = 1 << 20;

template <class T>
std::vector<T> OverAndTenTimes(T limit) {
  return {limit + 1, 10 * limit};
}

std::string Noise(std::size_t bytes, int seed) {
  std::mt19937_64 random(seed);
  std::vector<std::uint64_t> words(bytes / 8);
  for (std::uint64_t& word : words) word = random();
  return {reinterpret_cast<const char*>(words.data()), bytes};
}

HttpStoreServer Serve(const MemoryStoreOptions& options = {}) {
  return HttpStoreServer::Start({.listen = "127.0.0.1:0", .store = options}).value();
}

TEST(Cap, StopsAnAllocationPastIt) {
  const Cap cap(64);
  void* volatile memory = std::malloc(128 * kMiB);
  EXPECT_EQ(memory == nullptr, !kSanitized);
  std::free(memory);
}

MUSTER_JOB_SUITE(Limits);

TEST_P(Limits, ARequest) {
  constexpr std::size_t kLimit = 1536 * kKiB;
  const Cap cap(256);
  // etcd counts its own framing too.
  const std::string under(kLimit - kKiB, 'v');
  ASSERT_THAT(store().Put("k", under), IsOk());
  for (const std::size_t bytes : OverAndTenTimes(kLimit)) {
    EXPECT_THAT(store().Put("k", std::string(bytes, 'x')),
                FailsAs(absl::IsInvalidArgument, "1572864"));
    EXPECT_THAT(store().Get(std::string(bytes, 'x')), FailsAs(absl::IsInvalidArgument, "limit"));
  }
  EXPECT_TRUE(store().Get("k").value().kv.value().value == under);
}

TEST_P(Limits, APeersValue) {
  const Cap cap(256);
  const std::string most = Noise(64 * kKiB, 1);
  TestNode& node = Add("a");
  for (const std::size_t bytes : OverAndTenTimes(most.size())) {
    EXPECT_THAT(node.Start({.value = std::string(bytes, 'v')}).Result(),
                FailsAs(absl::IsInvalidArgument, "64 KiB"));
  }
  EXPECT_TRUE(node.Start({.value = most}).Await().peers.at(0).value == most);
}

TEST_P(Limits, Names) {
  const Cap cap(256);
  const std::string longest(255, '\xff');  // Each byte takes three in a key.
  const auto refused = FailsAs(absl::IsInvalidArgument, "limit is 255");
  for (const std::size_t bytes : OverAndTenTimes(longest.size())) {
    const std::string name(bytes, 'n');
    EXPECT_THAT(Master::Create(store(), {.job = name}).status(), refused);
    EXPECT_THAT(Master::Create(store(), {.job = "j", .name = name}).status(), refused);
    EXPECT_THAT(GetJobStatus(store(), name), refused);
  }
  options_.job = longest;
  EXPECT_EQ(Sync({longest}), Names{longest});
  EXPECT_EQ(Status().peers.at(0).name, longest);
}

// One real node, and records that stand for the others.
class LargeJob : public ::testing::Test, protected JobFixture {
 protected:
  Store Connect() override { return MakeMemoryStore(); }

  absl::StatusOr<Round> Form(int size, const std::function<std::string(int)>& value_of) {
    SetSize(size);
    const LeaseId lease = store().GrantLease(10min).value().id;
    for (int i = 1; i < size; ++i) {
      const rendezvous::MemberRecord record{.incarnation = 1,
                                            .run = 1,
                                            .generation = 1,
                                            .settings = {size, size},
                                            .value = value_of(i)};
      const std::string key = kJobPrefix + "m/n" + std::to_string(i);
      store().Put(key, Encode(record), {.lease = lease}).value();
    }
    absl::StatusOr<Round> round =
        Add("n0").Start({.value = value_of(0), .call = {.timeout = 3 * kPatience}}).Result();
    Disconnect();
    return round;
  }
};

TEST_F(LargeJob, Peers) {
  const Cap cap(256);
  for (const int size : OverAndTenTimes(32'768)) {
    const std::string text = std::to_string(size);
    const auto refused = FailsAs(absl::IsInvalidArgument, "32768");
    EXPECT_THAT(Master::Create(store(), {.job = "j", .max_peers = size}).status(), refused);
    EXPECT_THAT(ParseJobSize("1:" + text), refused);
    EXPECT_THAT(launch::ExpandHostList("n[1-" + text + "]"),
                FailsAs(absl::IsInvalidArgument, "32,768"));
  }
  EXPECT_EQ(launch::ExpandHostList("n[1-32768]").value().back(), "n32768");
  const Round round = Form(32'768, [](int) { return ""; }).value();
  EXPECT_EQ(round.size, 32'768);
  EXPECT_EQ(round.peers.back().name, "n32767");
}

TEST_F(LargeJob, ACompressedRoster) {
  const Cap cap(256);
  const auto noise = [](int node) { return Noise(64 * kKiB, node); };
  EXPECT_TRUE(Form(23, noise).value().peers.back().value == noise(22));
  for (const int size : {24, 240}) {
    EXPECT_THAT(Form(size, noise), FailsAs(absl::IsResourceExhausted, "1.5 MiB"));
  }
}

TEST_F(LargeJob, AnInflatedRoster) {
  const Cap cap(1024, 60);
  const auto plain = [](int) { return std::string(64 * kKiB, 'v'); };
  EXPECT_TRUE(Form(1023, plain).value().peers.back().value == plain(0));
  EXPECT_THAT(Form(1024, plain), FailsAs(absl::IsResourceExhausted, "64 MiB"));
}

// So many mebibytes of zeros in Zstandard, whose frames can be repeated.
std::string CompressedZeros(std::size_t mebibytes) {
  const std::string zeros(kMiB, '\0');
  std::string frame(kKiB, '\0');
  frame.resize(ZSTD_compress(frame.data(), frame.size(), zeros.data(), zeros.size(), 1));
  std::string packed;
  while (mebibytes-- > 0) packed += frame;
  return packed;
}

TEST_F(LargeJob, AStoredRosterIsNotInflatedPastTheLimit) {
  Sync({"a"});
  const std::string key = kJobPrefix + "roster/0000000000000000001";
  const std::string damaged = key + "\" is damaged: it ";
  const std::string bomb = CompressedZeros(640);
  const Cap cap(96);
  const auto status_with = [&](std::size_t stated, const std::string& packed) {
    store().Put(key, rendezvous::Writer().Number(stated).Text(packed).Frame('R', 2)).value();
    return GetJobStatus(store(), "job");
  };
  for (const std::size_t stated : OverAndTenTimes(64 * kMiB)) {
    EXPECT_THAT(status_with(stated, bomb),
                FailsAs(absl::IsDataLoss, damaged + "would inflate past its limit of 64 MiB"));
  }
  EXPECT_THAT(status_with(64 * kMiB, bomb), FailsAs(absl::IsDataLoss, damaged + "does not"));
  EXPECT_THAT(status_with(64 * kMiB, "x"), FailsAs(absl::IsDataLoss, damaged + "does not"));
}

TEST(CommandLimits, ARequestsLimitCanBeSet) {
  const HttpStoreServer server = Serve();
  const auto put = [&](std::size_t bytes) {
    return Muster({"put", "k", "-", "--max-request-bytes=1000", "--master", server.url()},
                  {.input = std::string(bytes, 'v')});
  };
  EXPECT_THAT(put(999), Prints(""));
  for (const int bytes : OverAndTenTimes(1000)) EXPECT_THAT(put(bytes), Fails(2, "limit of 1000"));
  const Cap cap(256);
  EXPECT_THAT(Shell("$0 put k - --master " + server.url() + " </dev/zero"), Fails(2, "1572864"));
}

TEST(HttpLimits, ABody) {
  const HttpStoreServer server = Serve();
  const Cap cap(128);
  EXPECT_EQ(Ask(server.url(), "PUT /k", std::string(2 * kMiB, 'x')), "200 ");
  for (const std::size_t bytes : OverAndTenTimes(2 * kMiB)) {
    for (const char* request : {"PUT /k", "POST /.muster/v1/commit"}) {
      EXPECT_THAT(Ask(server.url(), request, std::string(bytes, 'y')),
                  AllOf(StartsWith("413 "), HasSubstr("2 MiB")));
    }
  }
  EXPECT_TRUE(Ask(server.url(), "GET /k") ==
              "200 {\"/k\": \"" + std::string(2 * kMiB, 'x') + "\"}");
}

// muster writes JSON and never parses it, so no depth can exhaust a stack.
TEST(HttpLimits, NestedJsonIsOnlyText) {
  const HttpStoreServer server = Serve();
  const Cap cap(256);
  for (const int depth : {32, 33, 320, 500'000}) {
    const std::string json = std::string(depth, '[') + std::string(depth, ']');
    ASSERT_EQ(Ask(server.url(), "PUT /k", json), "200 ");
    EXPECT_TRUE(Ask(server.url(), "GET /k") == "200 {\"/k\": \"" + json + "\"}");
    ASSERT_THAT(Muster({"put", "k", "-", "--master", server.url()}, {.input = json}), Prints(""));
    EXPECT_TRUE(Muster({"get", "k", "--json", "--master", server.url()})
                    .out.starts_with(R"([{"key":"k","value":")" + json + '"'));
  }
}

// With MUSTER_TEST_FULL_SIZE set it tries the real gibibyte, which takes a minute.
TEST(HttpLimits, TheMastersStore) {
  const bool full_size = std::getenv("MUSTER_TEST_FULL_SIZE") != nullptr;
  ASSERT_EQ(MemoryStoreOptions().max_bytes, 1024 * kMiB);
  const std::size_t mebibytes = full_size ? 1024 : 16;
  const HttpStoreServer server = Serve({.max_bytes = mebibytes * kMiB});
  const Store store = Connect(server.url()).value();
  const std::string value(kMiB - 256, 'v');  // A key's bookkeeping takes most of the rest.
  {
    const Cap cap(mebibytes + 96, full_size ? 120 : 20);
    for (std::size_t i = 0; i < 10 * mebibytes; ++i) {
      const auto put = store.Put(std::to_string(i), value);
      if (i < mebibytes) {
        ASSERT_THAT(put, IsOk());
      } else {
        ASSERT_THAT(put, FailsAs(absl::IsResourceExhausted, std::to_string(mebibytes * kMiB)));
      }
    }
    EXPECT_THAT(Ask(server.url(), "PUT /k", value), StartsWith("507 "));
    ASSERT_THAT(store.Delete("0"), IsOk());
    EXPECT_THAT(store.Put("again", value), IsOk());
  }
  // All that it holds fits into a reply.
  EXPECT_EQ(store.WithRetry({.attempt_timeout = kPatience}).GetPrefix("").value().kvs.size(),
            mebibytes);
}

TEST(HttpLimits, WatchesInAPoll) {
  const HttpStoreServer server = Serve();
  const Cap cap(128);
  const auto poll = [&](std::size_t watches) {
    std::string body;
    embedded::Encode(embedded::CallHeader{}, body);
    embedded::Encode(embedded::PollCall{std::vector<embedded::WatchPosition>(watches)}, body);
    return Ask(server.url(), "POST /.muster/v1/poll", body).substr(0, 3);
  };
  EXPECT_EQ(poll(65'536), "200");
  EXPECT_EQ(poll(65'537), "400");
}

// Answers each request with the same bytes, and keeps the connection open.
class CannedServer {
 public:
  explicit CannedServer(std::string reply)
      : thread_([this, reply = std::move(reply)](const std::stop_token& stop) {
          std::vector<Descriptor> callers;
          while (!stop.stop_requested()) {
            pollfd waiting{.fd = listener_.get(), .events = POLLIN, .revents = 0};
            if (poll(&waiting, 1, 20) <= 0) continue;
            const int caller = callers.emplace_back(accept(waiting.fd, nullptr, nullptr)).get();
            char request[4096];
            if (recv(caller, request, sizeof request, 0) <= 0) continue;
            send(caller, reply.data(), reply.size(), MSG_NOSIGNAL);
          }
        }) {}

  Store Connect() const { return muster::Connect(port_.address()).value(); }

 private:
  Port port_;
  Descriptor listener_ = TryListen(port_.number());
  std::jthread thread_;
};

std::string ReplyHead(std::size_t bytes, const std::string& server = "muster") {
  return "HTTP/1.1 200 OK\r\nServer: " + server +
         "\r\nConnection: close\r\nContent-Length: " + std::to_string(bytes) + "\r\n\r\n";
}

TEST(HttpLimits, AReplyIsRefusedByItsHead) {
  const Cap cap(128);
  const CallOptions once{.retry = RetryPolicy::Fixed(1, 0s)};
  for (const std::size_t bytes : OverAndTenTimes(1024 * kMiB)) {
    const CannedServer server(ReplyHead(bytes));
    EXPECT_THAT(server.Connect().Get("k"), FailsAs(absl::IsFailedPrecondition, "limit is 1 GiB"));
    EXPECT_THAT(server.Connect().Put("k", "v"), FailsAs(IsOutcomeUnknown, "limit is 1 GiB"));
  }
  // At the limit it waits for the body, and sets no memory aside for it.
  EXPECT_THAT(CannedServer(ReplyHead(1024 * kMiB)).Connect().Get("k", {.call = {.timeout = 300ms}}),
              FailsAs(absl::IsDeadlineExceeded, ""));
  EXPECT_THAT(CannedServer(ReplyHead(kMiB, "files")).Connect().Get("k", {.call = once}),
              FailsAs(absl::IsInvalidArgument, "not a muster master: it answered HTTP 200"));
}

TEST(HttpReplies, ThatDoNotFitTheRequestAreErrors) {
  const auto reply = [](const auto& answer) {
    std::string body;
    embedded::Encode(embedded::AnswerHeader{.epoch = 1}, body);
    embedded::Encode(answer, body);
    return ReplyHead(body.size()) + body;
  };
  EXPECT_THAT(CannedServer(reply(TxnResult{.succeeded = true})).Connect().Put("k", "v"),
              FailsAs(IsOutcomeUnknown, "cannot read the answer"));
  for (const auto ttl : {0s, -1s, std::chrono::seconds::max()}) {
    EXPECT_THAT(CannedServer(reply(Lease{LeaseId{1}, ttl})).Connect().RefreshLease(LeaseId{1}),
                FailsAs(absl::IsInternal, "cannot read the answer"));
  }
}

}  // namespace
}  // namespace muster::test
