// Threads, closing, callbacks and fork.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <future>

#include "fixtures.h"

namespace muster::test {
namespace {

using Lifetime = RelayedEtcd;

std::ptrdiff_t Entries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

TEST_F(Lifetime, DestroyingEverythingInAnOutageIsCleanAThousandTimes) {
  Must(direct_.Get("start gRPC's own threads"));
  const std::ptrdiff_t descriptors = Entries("/proc/self/fd");
  const LogCapture quiet;
  for (int i = 0; i < 1'000; ++i) {
    relay_.Heal();
    int completions = 0;  // On the stack, so that a late callback trips a sanitizer.
    {
      const RetryingEtcdClient client = ClientOf({relay_.endpoint()});
      const Session session = Must(Session::Create(client));
      if (i % 2 == 0) {
        relay_.Stall();
      } else {
        relay_.RefuseConnections();
        relay_.CutConnections();
      }
      const Subscription watch = client.Subscribe(KeyRange::Key("k"), {}, [](const auto&) {});
      client.PutAsync("k", "v", {}, [&](const absl::StatusOr<WriteResult>& result) {
        EXPECT_TRUE(absl::IsCancelled(result.status())) << result.status();
        ++completions;
      });
    }
    ASSERT_EQ(completions, 1);
  }
  relay_.Heal();
  EXPECT_TRUE(Eventually([&] { return Entries("/proc/self/fd") < descriptors + 20; }));
}

TEST_F(Lifetime, ACallbackMayReadAddAWatchOutstayTheTtlAndCancelItself) {
  const Session session = Must(Session::Create(client_, {.ttl = 5s}));
  std::promise<Subscription*> self;
  std::promise<std::string> seen;
  Subscription subscription =
      client_.Subscribe(KeyRange::Key("k"), {}, [&](const absl::StatusOr<WatchUpdate>&) {
        Watcher inner = client_.Watch(KeyRange::Key("marker"));
        NextUpdate(inner);
        Must(client_.Put("marker", "", {.lease = Must(client_.GrantLease(6s)).id}));
        NextEvents(inner, 2);
        Must(client_.Put("k", "v"));
        self.get_future().get()->Cancel();
        seen.set_value(ValueOf(client_, "k"));  // A second call would throw here.
      });
  self.set_value(&subscription);
  EXPECT_EQ(seen.get_future().get(), "v");
  EXPECT_EQ(session.state(), Session::State::kAlive);
  client_.Close();
}

TEST_F(Lifetime, ACallbackMayDropTheLastHandle) {
  for (int i = 0; i < 20; ++i) {
    std::promise<void> released;
    const auto done = std::make_shared<std::atomic<bool>>(false);
    auto client = std::make_shared<RetryingEtcdClient>(ClientOf(cluster_.endpoints()));
    client->GetAsync("k", {}, [client, done, gate = released.get_future()](const auto&) mutable {
      gate.wait();
      client.reset();
      *done = true;
    });
    client.reset();
    released.set_value();
    ASSERT_TRUE(Eventually([&] { return done->load(); }));
  }
}

TEST_F(Lifetime, LossIsSignalledWhileACallbackBlocks) {
  const Session session = Must(Session::Create(client_, {.ttl = 2s}));
  std::promise<void> go;
  client_.GetAsync("k", {}, [gate = go.get_future()](const auto&) { gate.wait(); });
  ASSERT_EQ(direct_.RevokeLease(session.lease().id), absl::OkStatus());
  EXPECT_TRUE(Eventually([&] { return session.lost().stop_requested(); }));
  go.set_value();
}

TEST_F(Lifetime, CloseSkipsTheUpdatesThatASlowCallbackHasNotHad) {
  Recorder<bool> calls;
  const Subscription slow = client_.Subscribe(KeyRange::Key("k"), {}, [&](const auto& update) {
    calls.Add(update.ok());
    EXPECT_TRUE(Eventually([&] { return client_.state().phase == Phase::kClosed; }));
  });
  Watcher witness = client_.Watch(KeyRange::Key("k"));
  NextUpdate(witness);
  ASSERT_TRUE(calls.WaitForSize(1));
  for (int i = 0; i < 5; ++i) Must(direct_.Put("k", "v"));
  NextEvents(witness, 5);
  client_.Close();
  EXPECT_THAT(calls.items(), ElementsAre(true, false));
}

TEST_F(Lifetime, ASessionsOwnTokenDoesNotStopItsClose) {
  Session session = Must(Session::Create(client_));
  EXPECT_EQ(session.Close({.stop = session.lost()}), absl::OkStatus());
  EXPECT_TRUE(IsLeaseLost(direct_.TimeToLive(session.lease().id).status()));
}

TEST_F(Lifetime, AMovedFromHandleStillWorks) {
  const Store other = std::move(client_);
  EXPECT_EQ(ValueOf(client_, "k"), "(absent)");  // NOLINT(bugprone-use-after-move)
}

TEST_F(Lifetime, CloseEndsBlockedCallsOnOtherThreads) {
  Must(client_.Put("k", "v"));
  relay_.Stall();
  auto get = std::async(std::launch::async, [&] { return client_.Get("k").status(); });
  auto watch = std::async(std::launch::async,
                          [&] { return client_.Watch(KeyRange::Key("k")).Next().status(); });
  client_.WithPrefix("view").Close();
  EXPECT_TRUE(absl::IsCancelled(get.get()));
  EXPECT_TRUE(absl::IsCancelled(watch.get()));
  EXPECT_EQ(client_.state().phase, Phase::kClosed);
}

TEST_F(Lifetime, UseInAForkedChildIsAnErrorNotAHang) {
  auto session = std::make_unique<Session>(Must(Session::Create(client_)));
  auto watcher = std::make_unique<Watcher>(client_.Watch(KeyRange::Key("k")));
  auto client = std::make_unique<RetryingEtcdClient>(ClientOf(cluster_.endpoints()));
  Must(client->Put("k", "v"));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const auto refused = [](const absl::Status& status) {
      return status.message().find("forked child") != std::string::npos;
    };
    bool ok = refused(client->Get("k").status()) && refused(client->Put("k", "").status()) &&
              refused(watcher->Next().status()) && refused(session->Close()) &&
              refused(client->Watch(KeyRange::Key("k")).Next().status()) &&
              refused(RetryingEtcdClient::Create({.endpoints = {"127.0.0.1"}}).status());
    client->GetAsync("k", {}, [&](const auto& result) { ok = ok && refused(result.status()); });
    client->Close();
    session.reset();
    watcher.reset();
    client.reset();
    _exit(ok ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(ValueOf(*client, "k"), "v");
}

}  // namespace
}  // namespace muster::test
