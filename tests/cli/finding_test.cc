// `wait`, and how it and its like find a job.
#include <gtest/gtest.h>

#include <csignal>
#include <optional>

#include "cli/muster_command.h"
#include "muster/http_server.h"
#include "support/port.h"
#include "support/temp_dir.h"

namespace muster::test {
namespace {

using ::testing::HasSubstr;
using Variables = std::map<std::string, std::string>;

class Finding : public ::testing::Test {
 protected:
  ProcessOptions With(Variables env = {}) const {
    env.emplace("MUSTER_MASTER", server_.url());
    return {.env = env};
  }
  RunResult Do(const Words& words, const Variables& env = {}) const {
    return Muster(words, With(env));
  }

  HttpStoreServer server_ = HttpStoreServer::Start({.listen = "127.0.0.1:0"}).value();
};

TEST_F(Finding, WaitExitsWithTheJobsCode) {
  const TempDir dir;
  Process early(MusterArgv({"wait", "bad", "--timeout=5m"}), With());
  Process node(MusterArgv({"run", "--job=bad", "--max-restarts=0", "sh", "-c",
                           "echo up; until [ -e $0 ]; do sleep 0.02; done; echo why >&2; exit 7",
                           dir / "go"}),
               With());
  ASSERT_TRUE(node.WaitForOut("up"));
  EXPECT_THAT(Do({"wait", "bad", "--timeout=500ms"}), Fails(124, "has not ended"));
  dir.Write("go", "");
  EXPECT_EQ(early.Wait(), 7);
  EXPECT_THAT(Do({"wait", "bad"}), Fails(7, "| why"));

  OutputOf(Do({"run", "--job=good", "true"}));
  EXPECT_THAT(Do({"wait", "good"}), Prints(""));
  EXPECT_THAT(Do({"wait", "absent"}), Fails(1, "absent"));
}

TEST_F(Finding, WaitExitsWith1IfTheJobIsStopped) {
  Process node(MusterArgv({"run", "--job=j", "sh", "-c", "echo up; exec sleep 600"}), With());
  ASSERT_TRUE(node.WaitForOut("up"));
  Process waiter(MusterArgv({"wait", "j"}), With());
  OutputOf(Do({"stop", "j"}));
  EXPECT_EQ(waiter.Wait(), 1);
}

TEST_F(Finding, WaitExitsWith1IfAllNodesHaveLeft) {
  Process node(MusterArgv({"run", "--job=j", "sh", "-c", "echo up; exec sleep 600"}), With());
  ASSERT_TRUE(node.WaitForOut("up"));
  Process waiter(MusterArgv({"wait", "j"}), With());
  ASSERT_TRUE(waiter.WaitForErr("waiting for"));
  node.Signal(SIGTERM);
  EXPECT_EQ(waiter.Wait(), 1);
  EXPECT_THAT(OutputOf(Do({"status", "j", "--json"})), HasSubstr(R"("state":"abandoned")"));
}

TEST_F(Finding, ANewSubmissionInheritsNoRestartsAndNoFailure) {
  const Words run = {"run", "--job=j", "--max-restarts=1", "sh", "-c"};
  for (const int code : {3, 4}) {
    Words argv = run;
    argv.push_back("echo $TORCHELASTIC_RESTART_COUNT; exit " + std::to_string(code));
    EXPECT_EQ(Do(argv).out, "[rank 0] 0\n[rank 0] 1\n");
    EXPECT_THAT(Do({"wait", "j"}), Fails(code, "no restart left"));
  }
}

TEST(Wait, FollowsAJobThroughARestartOfTheServerUnlessItStaysAway) {
  const TempDir dir;
  const Port port;
  const ProcessOptions env{.env = {{"MUSTER_MASTER", "http://" + port.address()}}};
  std::optional<Process> server(std::in_place, MusterArgv({"serve", "--listen", port.address()}));
  const auto run = [&](const char* job) {
    return MusterArgv({"run", "--job", job, "--ttl=2", "sh", "-c",
                       "echo up; until [ -e $0 ]; do sleep 0.02; done", dir / "go"});
  };
  Process stays(run("stays"), env), dies(run("dies"), env);
  ASSERT_TRUE(stays.WaitForOut("up") && dies.WaitForOut("up"));
  Process patient(MusterArgv({"wait", "stays"}), env);
  Process hasty(MusterArgv({"wait", "dies", "--outage-limit=3s"}), env);
  ASSERT_TRUE(patient.WaitForErr("waiting for") && hasty.WaitForErr("waiting for"));
  server->Signal(SIGKILL);
  server->Wait();
  dies.Signal(SIGKILL);
  server.emplace(MusterArgv({"serve", "--listen", port.address()}));
  ASSERT_TRUE(stays.WaitForErr("generation 2"));
  dir.Write("go", "");
  EXPECT_EQ(patient.Wait(), 0);
  EXPECT_EQ(hasty.Wait(), 69);
}

TEST_F(Finding, WithNoIdTheCandidatesAreListed) {
  EXPECT_THAT(Do({"status"}), Fails(2, "has no job"));
  for (const char* job : {"a", "b"}) OutputOf(Do({"run", "--job", job, "true"}));
  for (const char* command : {"status", "wait", "stop", "restart"}) {
    EXPECT_THAT(Do({command}), Fails(2, "\n  a\n  b\n"));
  }
}

TEST_F(Finding, TheStoreAndTheJobComeFromTorchrunsVariables) {
  const ProcessOptions torchrun{
      .env = {{"PET_RDZV_ENDPOINT", server_.url()}, {"PET_RDZV_ID", "j"}}};
  Process node(MusterArgv({"run", "sh", "-c", "echo up $MUSTER_GENERATION; exec sleep 600"}),
               torchrun);
  ASSERT_TRUE(node.WaitForOut("up 1"));
  EXPECT_THAT(OutputOf(Muster({"status"}, torchrun)), HasSubstr("running"));
  EXPECT_THAT(Muster({"restart"}, torchrun), Prints(""));
  ASSERT_TRUE(node.WaitForOut("up 2"));
  EXPECT_THAT(Muster({"stop"}, torchrun), Prints(""));
  EXPECT_THAT(Muster({"wait"}, torchrun), Fails(1, "stopped"));
}

TEST_F(Finding, ABatchScriptFindsTheJobOfItsOwnStep) {
  const auto step = [&](const char* job, const char* id, const char* code) {
    Do({"run", "--max-restarts=0", "sh", "-c", "exit $0", code},
       {{"SLURM_JOB_ID", job}, {"SLURM_STEP_ID", id}});
  };
  step("7", "0", "3");
  step("71", "0", "4");
  EXPECT_THAT(Do({"wait"}, {{"SLURM_JOB_ID", "7"}}), Fails(3, "slurm-7.0"));
  EXPECT_THAT(Do({"wait"}, {{"SLURM_JOB_ID", "7"}, {"SLURM_RESTART_COUNT", "1"}}),
              Fails(2, "JOB is missing"));
  step("7", "1", "0");
  const RunResult two = Do({"wait"}, {{"SLURM_JOB_ID", "7"}});
  EXPECT_THAT(two, Fails(2, "slurm-7.1"));
  EXPECT_THAT(two.err, ::testing::Not(HasSubstr("slurm-71")));
}

TEST(Ttl, TheLauncherSaysThatItsDefaultHasGrown) {
  EXPECT_THAT(Muster({"run", "--dry-run", "--nnodes=10000"}).err, HasSubstr("the TTL is 1m"));
  EXPECT_EQ(Muster({"run", "--dry-run", "--nnodes=1000"}).err, "");
}

}  // namespace
}  // namespace muster::test
