// Running out of threads or descriptors is an error that names the limit.
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <iostream>
#include <string>
#include <thread>

#include "base/worker.h"
#include "cli/muster_command.h"
#include "input/cap.h"
#include "muster/connect.h"
#include "muster/memory_store.h"
#include "muster/session.h"
#include "support/etcd_cluster.h"
#include "support/eventually.h"

namespace muster::test {
namespace {

using ::testing::ExitedWithCode;

// From now on the process can start so many threads at most. Root has no such limit.
void LimitThreads(rlim_t count) {
  constexpr uid_t kNobody = 65534;
  rlimit limit{};
  getrlimit(RLIMIT_NPROC, &limit);
  limit.rlim_cur = count;
  CheckCall(setrlimit(RLIMIT_NPROC, &limit), "setrlimit");
  if (getuid() == 0) CheckCall(setuid(kNobody), "setuid");
}

// Each case changes its limits in a process of its own.
class OutOfThreads : public testing::Test {
 protected:
  OutOfThreads() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  [[noreturn]] static void ExitWith(const absl::Status& status) {
    std::cerr << status << '\n';
    _exit(absl::IsResourceExhausted(status) ? 0 : 1);
  }
};

TEST_F(OutOfThreads, NoClientOrServerStarts) {
  constexpr const char* kNamed = "ulimit -u is 0.*pids.max";
  for (const char* url : {"etcd://127.0.0.1:1", "http://127.0.0.1:1"}) {
    EXPECT_EXIT((LimitThreads(0), ExitWith(Connect(url).status())), ExitedWithCode(0), kNamed);
  }
  EXPECT_EXIT(
      (LimitThreads(0), ExitWith(HttpStoreServer::Start({.listen = "127.0.0.1:0"}).status())),
      ExitedWithCode(0), kNamed);
  EXPECT_EXIT((LimitThreads(0), _exit(MakeMemoryStore().Put("k", "v").ok() ? 1 : 0)),
              ExitedWithCode(0), kNamed);
}

TEST_F(OutOfThreads, WorkAsideFailsWithTheLimit) {
  const auto scenario = [] {
    LimitThreads(0);
    const core::Pending work = core::RunAside<int>(
        "aside", [] { return 1; }, [](const absl::StatusOr<int>& got) { ExitWith(got.status()); });
  };
  EXPECT_EXIT(scenario(), ExitedWithCode(0), "ulimit -u");
}

TEST_F(OutOfThreads, ALostLeaseIsToldAtOnceAndCallbacksComeLater) {
  const auto scenario = [] {
    const Store store = MakeMemoryStore();
    const Session session = Session::Create(store, {.ttl = std::chrono::seconds(1)}).value();
    rlimit before{};
    getrlimit(RLIMIT_NPROC, &before);
    LimitThreads(0);
    std::atomic<bool> called{false};
    store.GetAsync("k", {}, [&](const auto& /*result*/) { called = true; });
    store.RevokeLease(session.lease().id).IgnoreError();
    if (!Eventually([&] { return session.lost().stop_requested(); }) || called) _exit(1);
    LimitThreads(before.rlim_cur);
    _exit(Eventually([&] { return called.load(); }) ? 0 : 2);
  };
  EXPECT_EXIT(scenario(), ExitedWithCode(0), "callbacks must wait: .*ulimit -u");
}

// Raises `ulimit FLAG` by `step` until the command works. Till then it has to name that limit.
void ExpectNamedUntilEnough(const std::string& url, const std::string& flag, int step) {
  const auto run = [&](int limit, const std::string& words) {
    return Shell("ulimit " + flag + " " + std::to_string(limit) + " && exec $0 " + words);
  };
  int limit = step;
  // With less, the system cannot even load the program.
  for (RunResult loaded; (loaded = run(limit, "--version")).exit_code != 0; limit += step) {
    if (loaded.err.starts_with("muster: ")) break;
  }
  int refusals = 0;
  for (RunResult put; (put = run(limit, "--timeout 2 --master " + url + " put k v")).exit_code != 0;
       limit += step) {
    ASSERT_LT(put.exit_code, 128) << limit << put;
    ASSERT_THAT(put.err, testing::HasSubstr("ulimit " + flag + " is " + std::to_string(limit)));
    ++refusals;
  }
  EXPECT_GT(refusals, 0);
}

TEST(TightLimits, AreNamedByTheCommand) {
  const EtcdCluster etcd;
  const auto server = HttpStoreServer::Start({.listen = "127.0.0.1:0"}).value();
  for (const std::string& url : {etcd.url(), server.url()}) {
    SCOPED_TRACE(url);
    ExpectNamedUntilEnough(url, "-n", 1);
    // A sanitizer maps terabytes.
    if (!kSanitized) ExpectNamedUntilEnough(url, "-v", 12'000);
  }
}

}  // namespace
}  // namespace muster::test
