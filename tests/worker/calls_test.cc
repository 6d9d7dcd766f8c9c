#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <random>
#include <thread>

#include "base/fd.h"
#include "fixture.h"
#include "muster/errors.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::StartsWith;
using Values = absl::StatusOr<std::vector<std::string>>;

const CallOptions kPatient{.timeout = kPatience}, kBrief{.timeout = 50ms};

MATCHER_P2(Fails, code, text, "") {
  return arg.code() == code && std::string(arg.message()).find(text) != std::string::npos;
}
using enum absl::StatusCode;

// A worker in another language.
class Connection {
 public:
  explicit Connection(const std::string& path)
      : fd_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    const timeval limit{.tv_sec = 30, .tv_usec = 0};
    setsockopt(fd_.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    EXPECT_EQ(connect(fd_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  }
  void Send(const std::string& text) const { EXPECT_EQ(core::WriteAll(fd_.get(), text), 0); }
  std::string Ask(const std::string& line) const {
    Send(line + "\n");
    std::string reply;
    for (char c = 0; read(fd_.get(), &c, 1) == 1 && c != '\n';) reply += c;
    return reply;
  }

 private:
  core::Fd fd_;
};

class Calls : public WorkersTest {
 protected:
  // Ranks 0 and 1 are on the node a, and rank 2 is on b.
  std::vector<Worker> Three(const std::string& flags = "") {
    Node("a", "--nnodes 2 --nproc-per-node 2 " + flags);
    Node("b", "--nnodes 2 " + flags);
    return {Attach(0), Attach(1), Attach(2)};
  }

  static std::future<Values> Gathering(const Worker& worker, const std::string& value) {
    return std::async(std::launch::async, [=] { return worker.AllGather("x", value, kPatient); });
  }

  // The rank that the job blames for a hang. It does so once the workers are gone.
  int HungRank() const {
    std::optional<RestartCause> cause;
    EXPECT_TRUE(Eventually([&] {
      cause = Status().cause;
      return cause && cause->kind == RestartCause::Kind::kHang;
    }));
    return cause ? cause->rank : -1;
  }
};

TEST_F(Calls, AttachGivesTheWorkersPlace) {
  std::vector<std::string> places;
  for (const Worker& w : Three()) {
    places.push_back((std::ostringstream()
                      << w.job() << ' ' << w.node() << ' ' << w.generation() << ' ' << w.rank()
                      << '/' << w.world_size() << ' ' << w.local_rank())
                         .str());
  }
  EXPECT_THAT(places, ElementsAre("j a 1 0/3 0", "j a 1 1/3 1", "j b 1 2/3 0"));
}

TEST(Attach, SaysWhyThereIsNoLauncher) {
  unsetenv("MUSTER_SOCKET");
  EXPECT_THAT(Worker::Attach().status(), Fails(kNotFound, "muster run"));
  const TempDir dir;
  setenv("MUSTER_SOCKET", (dir / "none").c_str(), 1);
  EXPECT_THAT(Worker::Attach().status(), Fails(kUnavailable, "/none"));
  setenv("MUSTER_SOCKET", (dir / std::string(200, 'x')).c_str(), 1);
  EXPECT_THAT(Worker::Attach().status(), Fails(kInvalidArgument, "too long"));
}

TEST_F(Calls, KeysHoldAnyBytesForAllWorkers) {
  const auto w = Three();
  std::string bytes(64 << 10, '\0');
  for (int i = 0; i < 256; ++i) bytes[i] = static_cast<char>(i);
  const std::string key = bytes.substr(0, 255);
  EXPECT_EQ(w[2].Get(key).value(), std::nullopt);
  EXPECT_THAT(w[2].WaitFor("k", kBrief).status(), Fails(kDeadlineExceeded, "\"k\""));
  auto waiting = std::async(std::launch::async, [&] { return w[2].WaitFor(key, kPatient); });
  ASSERT_TRUE(w[0].Set(key, bytes).ok());
  EXPECT_TRUE(waiting.get().value() == bytes);
  ASSERT_TRUE(w[2].Set("empty", "").ok());
  EXPECT_EQ(w[1].Get("empty").value(), "");
  EXPECT_THAT(w[0].Set("k", bytes + "x"), Fails(kInvalidArgument, "64 KiB"));
  EXPECT_THAT(w[0].Set("", "v"), Fails(kInvalidArgument, "1 to 255"));
  EXPECT_THAT(w[0].Barrier(key + "x"), Fails(kInvalidArgument, "1 to 255"));
}

TEST_F(Calls, ATimeoutNamesWhoIsMissingAndTheNextCallResumes) {
  const auto w = Three();
  EXPECT_THAT(w[0].AllGather("x", "first", kBrief).status(),
              Fails(kDeadlineExceeded, "missing rank 1 on this node"));
  EXPECT_TRUE(Eventually([&] {
    return testing::Value(w[1].AllGather("x", "", kBrief).status(),
                          Fails(kDeadlineExceeded, "missing workers of b (rank 1)"));
  }));
  EXPECT_THAT(w[2].AllGather("x", "a b\n", kPatient).value(), ElementsAre("first", "", "a b\n"));
  // Rank 2 is a use ahead before the others have their results.
  auto ahead = Gathering(w[2], "2");
  EXPECT_THAT(Gathering(w[0], "again").get().value(), ElementsAre("first", "", "a b\n"));
  auto next = Gathering(w[0], "0");
  EXPECT_THAT(Gathering(w[1], "again").get().value(), ElementsAre("first", "", "a b\n"));
  EXPECT_THAT(Gathering(w[1], "1").get().value(), ElementsAre("0", "1", "2"));
  EXPECT_THAT(next.get().value(), ElementsAre("0", "1", "2"));
  EXPECT_THAT(ahead.get().value(), ElementsAre("0", "1", "2"));
}

TEST_F(Calls, TimeoutsThatRaceWithResultsNeverMixUses) {
  std::vector<std::jthread> threads;
  const auto until = std::chrono::steady_clock::now() + 2 * kPatience;
  for (const Worker& worker : Three()) {
    threads.emplace_back([worker, until] {
      std::mt19937 random(worker.rank());
      for (int use = 0; use < 100; ++use) {
        const std::string value = std::to_string(use);
        Values got;
        do {
          got = worker.AllGather("x", value, {.timeout = Duration(random() % 8)});
        } while (absl::IsDeadlineExceeded(got.status()) &&
                 std::chrono::steady_clock::now() < until);
        ASSERT_TRUE(got.ok()) << got.status();
        ASSERT_THAT(*got, ElementsAre(value, value, value));
      }
    });
  }
}

TEST_F(Calls, AStopEndsAWaitAndTheNextCallResumes) {
  const auto w = Three();
  std::stop_source stop;
  const CallOptions stoppable{.stop = stop.get_token()};
  ASSERT_FALSE(w[2].AllGather("x", "2", kBrief).ok());
  auto key = std::async(std::launch::async, [&] { return w[0].WaitFor("k", stoppable); });
  auto all = std::async(std::launch::async, [&] { return w[2].AllGather("x", "", stoppable); });
  EXPECT_EQ(all.wait_for(100ms), std::future_status::timeout);
  stop.request_stop();
  EXPECT_THAT(key.get().status(), Fails(kCancelled, "a stop"));
  EXPECT_THAT(all.get().status(), Fails(kCancelled, "a stop"));
  auto first = Gathering(w[0], "0");
  EXPECT_THAT(Gathering(w[1], "1").get().value(), ElementsAre("0", "1", "2"));
  EXPECT_THAT(Gathering(w[2], "again").get().value(), ElementsAre("0", "1", "2"));
}

TEST_F(Calls, AnAnswerThatComesAfterTheWorkerGaveUpIsNotLost) {
  Process& node = Node("a", "--nproc-per-node 2 --ttl 60");
  const Worker first = Attach(0), second = Attach(1);
  ASSERT_FALSE(second.AllGather("x", "1", kBrief).ok());
  node.Signal(SIGSTOP);
  auto set = std::async(std::launch::async, [&] { return second.Set("k", "v", kBrief); });
  const absl::Status frozen = first.AllGather("x", "0", {.timeout = 500ms}).status();
  EXPECT_THAT(frozen, Fails(kDeadlineExceeded, "the launcher does not answer"));
  EXPECT_TRUE(IsOutcomeUnknown(set.get()));
  node.Signal(SIGCONT);
  EXPECT_THAT(Gathering(second, "again").get().value(), ElementsAre("0", "1"));
  EXPECT_THAT(Gathering(first, "again").get().value(), ElementsAre("0", "1"));
}

TEST_F(Calls, AllWorkersHearThatValuesAreTooLarge) {
  const auto w = Three();
  for (const int extra : {1, 0}) {
    std::future<Values> all[] = {Gathering(w[0], std::string(30 << 10, 'x')),
                                 Gathering(w[1], std::string((30 << 10) + extra, 'y')),
                                 Gathering(w[2], "")};
    for (auto& one : all) {
      const absl::Status status = one.get().status();
      EXPECT_EQ(status.code(), extra == 0 ? kOk : kResourceExhausted) << status;
    }
  }
}

TEST_F(Calls, AJobsValuesHaveALimitToo) {
  constexpr int kNodes = 18;
  for (int i = 0; i < kNodes; ++i) Node(std::to_string(i), "--nnodes " + std::to_string(kNodes));
  std::vector<Worker> workers;
  for (int rank = 0; rank < kNodes; ++rank) workers.push_back(Attach(rank));
  std::vector<std::future<Values>> all;
  for (const Worker& worker : workers) all.push_back(Gathering(worker, std::string(60 << 10, 'x')));
  for (auto& one : all) EXPECT_THAT(one.get().status(), Fails(kResourceExhausted, "1 MiB"));
}

TEST_F(Calls, WaitsEndWithTheRound) {
  const auto w = Three();
  ASSERT_TRUE(w[0].Set("kept", "v").ok());
  auto key = std::async(std::launch::async, [&] { return w[1].WaitFor("k", kPatient); });
  auto for_a_worker = Gathering(w[0], ""), for_a_node = Gathering(w[2], "");
  OutputOf(test::Run({MUSTER_CLI_PATH, "restart", "j", "--master", etcd_.url()}));
  EXPECT_TRUE(IsRoundOver(key.get().status()));
  EXPECT_TRUE(IsRoundOver(for_a_worker.get().status()));
  EXPECT_TRUE(IsRoundOver(for_a_node.get().status()));
  EXPECT_TRUE(IsRoundOver(w[1].Barrier("x")));
  EXPECT_TRUE(IsRoundOver(w[1].Set("k", "v")));
  EXPECT_EQ(w[2].Get("kept").value(), "v");
}

TEST_F(Calls, WaitsEndWithTheLauncher) {
  Process& node = Node("a", "");
  const Worker worker = Attach(0);
  auto key = std::async(std::launch::async, [&] { return worker.WaitFor("k"); });
  node.Signal(SIGKILL);
  EXPECT_THAT(key.get().status(), Fails(kUnavailable, "launcher"));
}

TEST_F(Calls, ABarrierShowsWhichWorkerHangs) {
  const auto w = Three("--hang-timeout 2s --grace-period 100ms");
  auto first = Gathering(w[0], ""), last = Gathering(w[2], "");
  EXPECT_EQ(HungRank(), 1);
}

TEST_F(Calls, SoDoesAWorkerThatSaysThatItWaits) {
  const auto w = Three("--hang-timeout 2s --grace-period 100ms");
  for (const Worker& worker : w) ASSERT_TRUE(worker.ReportWaiting("all\nreduce").ok());
  ASSERT_TRUE(w[2].ReportProgress().ok());
  EXPECT_EQ(HungRank(), 2);
}

TEST_F(Calls, WaitsThatPassAreProgress) {
  const auto w = Three("--busy-timeout 1s");
  // Ranks 0 and 2 are nearly always in a barrier, for longer than one wait may last.
  for (int use = 0; use < 40; ++use) {
    auto first = Gathering(w[0], ""), last = Gathering(w[2], "");
    ASSERT_EQ(first.wait_for(100ms), std::future_status::timeout);
    ASSERT_TRUE(w[1].Barrier("x", kPatient).ok());
  }
  EXPECT_EQ(Status().generation, 1);
}

TEST_F(Calls, AMissedDeadlineIsAHang) {
  const auto w = Three("--grace-period 100ms");
  EXPECT_THAT(w[1].ReportProgress(0ms), Fails(kInvalidArgument, "above zero"));
  ASSERT_TRUE(w[0].ReportProgress(kForever).ok());
  ASSERT_TRUE(w[1].ReportProgress(100ms).ok());
  EXPECT_EQ(HungRank(), 1);
}

TEST_F(Calls, OtherLanguagesUseLines) {
  Node("a", "--grace-period 100ms");
  const Connection lines(SocketOf(0));
  EXPECT_EQ(lines.Ask("info -"), "ok j a 1 0 1 0");
  EXPECT_EQ(lines.Ask("get k -"), "ok");
  EXPECT_EQ(lines.Ask("set k a%20b%25 30s"), "ok");
  EXPECT_EQ(lines.Ask("wait k -"), "ok a%20b%25");
  EXPECT_EQ(lines.Ask("barrier b -"), "ok");
  EXPECT_EQ(lines.Ask("gather b 10.0.0.1:80 -"), "ok 10.0.0.1:80");
  EXPECT_THAT(lines.Ask("wait none 10ms"), StartsWith("error DEADLINE_EXCEEDED - waiting for"));
  EXPECT_THAT(lines.Ask("wait none -\nget k -"), StartsWith("error FAILED_PRECONDITION"));
  EXPECT_THAT(lines.Ask("cancel"), StartsWith("error CANCELLED"));
  for (const char* bad : {"set k cut-short", "get k soon", "get %4 -", "get %zz -", "get  -"}) {
    EXPECT_THAT(lines.Ask(bad), StartsWith("error INVALID_ARGUMENT")) << bad;
  }
  lines.Send("progress 100ms\n");
  EXPECT_EQ(HungRank(), 0);
}

TEST_F(Calls, WhatAWorkerLeavesUnfinishedHasALimit) {
  Node("a", "--nproc-per-node 2");
  const std::string path = SocketOf(0);
  const Worker worker = Attach(0);
  for (int i = 0; i < 1'024; ++i) {
    ASSERT_EQ(worker.Barrier(std::to_string(i), {.timeout = 0ms}).code(), kDeadlineExceeded);
  }
  EXPECT_THAT(worker.Barrier("more"), Fails(kFailedPrecondition, "1024 unfinished"));
  for (int i = 0; i < 256; ++i) Connection(path).Send("wait k -\n");
  EXPECT_TRUE(Eventually(
      [&] { return testing::Value(worker.Get("k").status(), Fails(kFailedPrecondition, "256")); }));
  ASSERT_TRUE(Attach(1).Set("k", "v").ok());
  EXPECT_TRUE(Eventually([&] { return worker.Get("k").ok(); }));
}

TEST_F(Calls, ALauncherNeedsNoThreadForEachOf512Workers) {
  Process& node = Join(
      "a", "--nproc-per-node 512 --hang-timeout 0",
      std::string("[ $RANK = 0 ] || exec " WORKER_GATHER_RANKS_PATH "; ") + kLend + "await go");
  const Worker first = Attach(0);
  EXPECT_EQ(first.AllGather("ranks", "0", {.timeout = 90s}).value().back(), "511");
  const std::filesystem::directory_iterator threads("/proc/" + std::to_string(node.pid()) +
                                                    "/task");
  EXPECT_LT(std::distance(threads, {}), 40);
  ASSERT_TRUE(first.Set("go", "").ok());
  Touch("go");
  EXPECT_EQ(node.Wait(), 0);
}

TEST(WorkerOnly, LinksNothingOfTheLauncherOrTheStore) {
  const std::string small = OutputOf(test::Run({"nm", "--demangle", WORKER_GATHER_RANKS_PATH}));
  const std::string whole = OutputOf(test::Run({"nm", "--demangle", MUSTER_CLI_PATH}));
  EXPECT_NE(small.find("muster::Worker::Attach"), std::string::npos);
  for (const char* name : {"muster::launch::WorkerGroup",
                           "muster::Master::", "muster::Store::", "grpc", "google::protobuf"}) {
    EXPECT_NE(whole.find(name), std::string::npos) << name << " has been renamed";
    EXPECT_EQ(small.find(name), std::string::npos) << name;
  }
}

}  // namespace
}  // namespace muster::test
