// Keys, barriers and all-gathers within a round.
#include <atomic>
#include <random>

#include "job_fixture.h"

namespace muster::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

MUSTER_JOB_SUITE(Collectives);

TEST_P(Collectives, ANameIsUsedAgainAndNobodyPassesEarly) {
  SetSize(4);
  const Names names = Sync({"a", "b", "c", "d"});
  std::atomic<int> arrivals = 0;
  std::vector<std::future<void>> members;
  for (const std::string& name : names) {
    members.push_back(InBackground([&, &self = node(name)] {
      for (int step = 1; step <= 10; ++step) {
        ++arrivals;
        ASSERT_THAT(self.master.Barrier(self.round, "step", kPatient), IsOk());
        EXPECT_GE(arrivals, 4 * step);
        const std::string n = std::to_string(step);
        EXPECT_THAT(
            self.master.AllGather(self.round, "a/b", self.master.name() + n, kPatient).value(),
            ElementsAre("a" + n, "b" + n, "c" + n, "d" + n));
      }
    }));
  }
  for (auto& member : members) member.get();
  EXPECT_EQ(Keys("data/").size(), 2) << "only each name's last result is kept";
}

TEST_P(Collectives, ATimeoutNamesWhoIsMissingAndTheWaitCanBeResumed) {
  SetSize(3);
  Sync({"a", "b", "c"});
  const auto barrier = [&](const char* name, Duration limit) {
    return node(name).master.Barrier(node(name).round, "ready", {.timeout = limit});
  };
  EXPECT_THAT(barrier("a", 1s),
              FailsAs(absl::IsDeadlineExceeded, "1/3, missing b (rank 1), c (rank 2)"));
  EXPECT_THAT(barrier("c", 1s), FailsAs(absl::IsDeadlineExceeded, "2/3, missing b (rank 1)"));
  for (const char* name : {"b", "c", "a"}) EXPECT_THAT(barrier(name, kPatience), IsOk());
}

TEST_P(Collectives, ABadRetryPolicyIsRefusedAndTheRoundGoesOn) {
  SetSize(1);
  Sync({"a"});
  TestNode& a = node("a");
  const CallOptions bad{.retry = RetryPolicy{.jitter = 2}};
  EXPECT_THAT(a.master.Barrier(a.round, "ready", bad), FailsAs(absl::IsInvalidArgument, "jitter"));
  EXPECT_THAT(a.master.SyncPeers({.call = bad}), FailsAs(absl::IsInvalidArgument, "jitter"));
  EXPECT_THAT(a.master.Barrier(a.round, "ready", kPatient), IsOk());
}

TEST_P(Collectives, WaitsEndWithTheRound) {
  SetSize(3);
  Sync({"a", "b", "c"});
  TestNode& a = node("a");
  TestNode& b = node("b");
  auto gather = InBackground([&] { return a.master.AllGather(a.round, "x", "", kPatient); });
  auto key = InBackground([&] { return b.master.WaitFor(b.round, "never", kPatient); });
  ASSERT_TRUE(Eventually([&] { return !Keys("data/").empty(); }));
  Kill("c");
  EXPECT_THAT(gather.get(), FailsAs(IsRoundOver, "lost c"));
  EXPECT_THAT(key.get(), FailsAs(IsRoundOver, "lost c"));
  EXPECT_THAT(b.master.Barrier(b.round, "later"), FailsAs(IsRoundOver, "lost c"));
}

TEST_P(Collectives, WhatAPeerDidBeforeItLeftStillCounts) {
  SetSize(2);
  Sync({"a", "b"});
  TestNode& a = node("a");
  TestNode& b = node("b");
  EXPECT_THAT(b.master.Barrier(b.round, "end", {.timeout = 10ms}),
              FailsAs(absl::IsDeadlineExceeded, "missing a"));
  ASSERT_THAT(a.master.Set(a.round, "id", "42"), IsOk());
  ASSERT_THAT(a.master.Barrier(a.round, "end", kPatient), IsOk());
  ASSERT_THAT(a.master.Leave(), IsOk());
  b.NextChange();
  EXPECT_THAT(b.master.Barrier(b.round, "end"), IsOk());
  EXPECT_EQ(b.master.WaitFor(b.round, "id").value(), "42");
  EXPECT_EQ(b.master.Get(b.round, "id").value(), "42");
  EXPECT_THAT(b.master.Get(b.round, "other"), FailsAs(IsRoundOver, "a left"));
}

TEST_P(Collectives, KeysBelongToOneGeneration) {
  SetSize(2);
  Sync({"a", "b"});
  TestNode& a = node("a");
  TestNode& b = node("b");
  const std::string id("\0nccl\xff", 6);
  EXPECT_EQ(b.master.Get(b.round, "id").value(), std::nullopt);
  auto waiting = InBackground([&] { return b.master.WaitFor(b.round, "id", kPatient); });
  ASSERT_THAT(a.master.Set(a.round, "id", id), IsOk());
  EXPECT_EQ(waiting.get().value(), id);

  Sync({"a", "b"});
  EXPECT_THAT(b.master.WaitFor(b.round, "id", {.timeout = 100ms}),
              FailsAs(absl::IsDeadlineExceeded, "waiting for the key \"id\""));
  EXPECT_THAT(Keys("data/"), IsEmpty());
}

TEST_P(Collectives, EveryMemberHearsThatAGatherIsTooLarge) {
  SetSize(26);
  Names names;
  for (int i = 0; i < 26; ++i) names.push_back(std::to_string(i));
  Sync(names);
  std::mt19937 random(1);
  std::vector<std::future<absl::Status>> results;
  for (const std::string& name : names) {
    std::string noise(64 << 10, '\0');
    for (char& byte : noise) byte = static_cast<char>(random());
    results.push_back(InBackground([&self = node(name), noise] {
      return self.master.AllGather(self.round, "x", noise, kPatient).status();
    }));
  }
  for (auto& result : results) {
    EXPECT_THAT(result.get(), FailsAs(absl::IsResourceExhausted, "1.5 MiB"));
  }
  EXPECT_THAT(node("0").master.Barrier(node("0").round, ""),
              FailsAs(absl::IsInvalidArgument, "empty"));
}

}  // namespace
}  // namespace muster::test
