#include <csignal>

#include "fixture.h"
#include "muster/gloo_store.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using testing::ContainsRegex;
using testing::HasSubstr;

class Gloo : public WorkersTest {
 protected:
  static constexpr const char* kSteps = "300";

  Gloo() { setenv("GLOO_SOCKET_IFNAME", "lo", 1); }

  Process& StartAlone(const std::string& job, const std::string& size, const std::string& name) {
    return Start({EXAMPLES_GLOO_TRAIN_PATH, dir_ / job, kSteps, etcd_.url(), job, size, name});
  }

  // Kills the first of four nodes after a checkpoint. The others must end as a lone node does.
  void LoseOneOfFour(const std::function<Process&(const std::string&)>& start) {
    for (const char* name : {"a", "b", "c", "d"}) start(name);
    Process& undisturbed = StartAlone("undisturbed", "1", "a");
    ASSERT_TRUE(Eventually([&] { return !ReadFile(dir_ / "j").empty(); }));
    nodes_[0]->Signal(SIGKILL);
    ASSERT_EQ(undisturbed.Wait(), 0);
    const std::string weights = Lines(undisturbed.out()).back();
    const Words numbers = absl::StrSplit(weights, ' ');
    EXPECT_NEAR(std::stod(numbers.at(2)), -3, 0.01);
    for (int i = 1; i < 4; ++i) {
      EXPECT_EQ(nodes_[i]->Wait(), 0);
      EXPECT_THAT(nodes_[i]->out(), ContainsRegex("generation 1: rank . of 4, from step 0\n"));
      EXPECT_THAT(nodes_[i]->out(), ContainsRegex("generation 2: rank . of 3, from step [1-9]"));
      EXPECT_THAT(nodes_[i]->out(), HasSubstr(weights + "\n"));
    }
    EXPECT_EQ(Status().state, JobState::kCompleted);
    EXPECT_EQ(Status().restarts, 0);
  }
};

TEST_F(Gloo, GoesOnFromFourNodesToThreeInTheSameProcesses) {
  LoseOneOfFour([&](const std::string& name) -> Process& { return StartAlone("j", "3:4", name); });
}

TEST_F(Gloo, IsRestartedFromItsCheckpointByTheLauncher) {
  LoseOneOfFour([&](const std::string& name) -> Process& {
    return Join(name, "--nnodes 3:4 --ttl 3",
                std::string("exec " EXAMPLES_GLOO_TRAIN_PATH " j ") + kSteps);
  });
}

absl::Status ThrownBy(const std::function<void()>& call) {
  try {
    call();
  } catch (const GlooStore::Error& error) {
    return error.status();
  }
  return absl::OkStatus();
}

TEST_F(Gloo, TheStoreThrowsWhatWentWrong) {
  Node("a", "");
  Master master = Master::Create(store_, {.job = "other"}).value();
  const Round round = master.SyncPeers().value();
  for (auto [job, store] :
       {std::pair("j", GlooStore(Attach(0))), std::pair("other", GlooStore(master, round))}) {
    GlooStore& keys = store;
    const std::vector<char> bytes = {'a', '\0', '\n'};
    keys.set("k", bytes);
    keys.wait({"k"}, gloo::kNoTimeout);
    EXPECT_EQ(keys.get("k"), bytes);
    EXPECT_TRUE(absl::IsDeadlineExceeded(ThrownBy([&] { keys.wait({"k", "none"}, 50ms); })));
    OutputOf(test::Run({MUSTER_CLI_PATH, "restart", job, "--master", etcd_.url()}));
    EXPECT_TRUE(IsRoundOver(ThrownBy([&] { keys.get("none"); })));
  }
}

}  // namespace
}  // namespace muster::test
