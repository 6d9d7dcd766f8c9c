// The loop attends to the network however its callers behave.
#include "io/loop.h"

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <thread>

#include "support/eventually.h"

namespace muster::core {
namespace {

class CountingPoller final : public Loop::Poller {
 public:
  explicit CountingPoller(std::atomic<int>& polls) : polls_(polls) {}

  void Wait(TimePoint /*until*/) override {
    ++polls_;
    std::this_thread::yield();
  }
  void Dispatch() override {}
  void Wake() override {}
  bool Quiet() const override { return true; }

 private:
  std::atomic<int>& polls_;
};

TEST(Loop, ALoneCallerWhoseCallsEndAtOnceStillPolls) {
  std::atomic<int> polls{0};
  const auto loop = Loop::Create(std::make_unique<CountingPoller>(polls));
  const auto request = [&] {
    Latch done;
    loop->Request([&] { done.Open(); }, done);
  };
  // Until the loop's own thread has stopped polling, having lent the poller.
  ASSERT_TRUE(test::Eventually([&] {
    const int before = polls;
    for (int i = 0; i < 1'000; ++i) request();
    return polls - before == 1'000;
  }));
}

TEST(Loop, EndlessPostsDoNotKeepItFromPolling) {
  std::atomic<int> polls{0};
  std::atomic<bool> stop{false}, stopped{false};
  const auto loop = Loop::Create(std::make_unique<CountingPoller>(polls));
  std::atomic<int> polls_at_start{-1};
  std::function<void()> again = [&] {
    if (polls_at_start < 0) polls_at_start = polls.load();
    stopped = stop.load();
    if (!stopped) loop->Post(again);
  };
  loop->Post(again);
  EXPECT_TRUE(test::Eventually([&] { return polls_at_start >= 0 && polls > polls_at_start + 3; }));
  stop = true;
  EXPECT_TRUE(test::Eventually([&] { return stopped.load(); }));
  loop->Run([] {});
}

}  // namespace
}  // namespace muster::core
