#include "muster/container.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "processes.h"
#include "support/process.h"

namespace muster {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;
using test::AwaitPid;
using test::Eventually;
using test::IsAlive;
using test::ReadFile;
using testing::HasSubstr;
using testing::Not;

class ContainerTest : public testing::Test {
 protected:
  // It runs in the test's folder, with stdout in "out" unless the spec says otherwise.
  Container Make(ContainerSpec spec) {
    if (spec.working_dir.empty()) spec.working_dir = dir_.path();
    if (spec.stdout_path.empty()) spec.stdout_path = dir_ / "out";
    return Container::Create(std::move(spec)).value();
  }
  Container Started(ContainerSpec spec) {
    Container container = Make(std::move(spec));
    EXPECT_EQ(container.Start(), absl::OkStatus());
    return container;
  }
  std::string OutputOf(ContainerSpec spec) {
    spec.append_logs = false;
    EXPECT_TRUE(Started(std::move(spec)).Wait()->ok());
    return ReadFile(dir_ / "out");
  }

  test::TempDir dir_;
};

// Its child leaves the group, ignores TERM, and is ready once "child" has its id.
constexpr const char* kStubbornChild =
    R"(setsid sh -c 'trap "" TERM; echo $$ > child; exec sleep 600' & wait)";

TEST_F(ContainerTest, GoesThroughItsStatesAndStartsAgain) {
  Container container =
      Make({.shell_line = "until [ -s code ]; do sleep 0.01; done; exit $(cat code)"});
  EXPECT_EQ(container.state(), ContainerState::kNotStarted);
  EXPECT_EQ(container.Wait().status().code(), StatusCode::kFailedPrecondition);
  ASSERT_TRUE(container.Start().ok());
  EXPECT_EQ(container.state(), ContainerState::kRunning);
  EXPECT_EQ(container.Poll(), std::nullopt);
  EXPECT_EQ(container.Start().code(), StatusCode::kFailedPrecondition);
  dir_.Write("code", "7");
  EXPECT_EQ(*container.Wait(), ExitStatus{.code = 7});
  EXPECT_EQ(container.state(), ContainerState::kFailed);

  dir_.Write("code", "0");
  ASSERT_TRUE(container.Start().ok());
  EXPECT_TRUE(container.Wait()->ok());
  EXPECT_EQ(container.state(), ContainerState::kCompleted);
}

TEST_F(ContainerTest, ReportsASignal) {
  ExitStatus told;
  Container container =
      Started({.argv = {"sleep", "600"}, .on_exit = [&](ExitStatus status) { told = status; }});
  EXPECT_EQ(container.Signal(-1).code(), StatusCode::kInvalidArgument);
  ASSERT_TRUE(container.Signal(SIGUSR1).ok());
  EXPECT_EQ(*container.Wait(), (ExitStatus{.code = 138, .signal = SIGUSR1}));
  EXPECT_EQ(ToString(told), "signal 10 (SIGUSR1)");
  EXPECT_EQ(container.Signal(SIGUSR1).code(), StatusCode::kFailedPrecondition);
}

TEST_F(ContainerTest, NoShellSeesArgv) {
  EXPECT_EQ(OutputOf({.argv = {"printf", "%s|", "$HOME", "a b", "*", "; true"}}),
            "$HOME|a b|*|; true|");
  EXPECT_EQ(OutputOf({.shell_line = "echo $((6 * 7)); pwd"}), "42\n" + dir_.path() + "\n");
}

TEST_F(ContainerTest, InheritsAndUpdatesVariables) {
  setenv("KEPT", "kept", 1);
  setenv("GONE", "gone", 1);
  EXPECT_EQ(OutputOf({.argv = {"env"}, .env = {{"A", "1"}}, .inherit_env = false}), "A=1\n");
  EXPECT_EQ(OutputOf({.shell_line = "echo $KEPT $GONE", .env = {{"GONE", "new"}}}), "kept new\n");

  Container container = Make({.shell_line = "echo $KEPT ${GONE-unset} $A", .append_logs = false});
  EXPECT_TRUE(container.UpdateEnv({{"A", "1"}, {"GONE", std::nullopt}}).ok());
  EXPECT_EQ(container.UpdateEnv({{"A", "2"}, {"B=C", "3"}}).code(), StatusCode::kInvalidArgument);
  ASSERT_TRUE(container.Start().ok() && container.Wait().ok());
  EXPECT_EQ(ReadFile(dir_ / "out"), "kept unset 1\n");
}

TEST_F(ContainerTest, RefusesBadSpecsWithoutShowingValues) {
  const std::string nul("secret\0", 7);
  const std::pair<ContainerSpec, std::string> cases[] = {
      {{}, "needs argv"},
      {{.argv = {"a"}, .shell_line = "b"}, "not both"},
      {{.argv = {""}}, "name is empty"},
      {{.argv = {"a", nul}}, "argument 1 contains a NUL"},
      {{.argv = {"a"}, .env = {{"", "secret"}}}, "name is empty"},
      {{.argv = {"a"}, .env = {{"A=secret", ""}}}, "\"A\" has \"=\""},
      {{.argv = {"a"}, .env = {{"A", nul}}}, "\"A\" contains a NUL"},
      {{.argv = {"a"}, .env = {{"A", std::string(128 << 10, 'x')}}}, "128 KiB"},
      {{.argv = {"a"}, .grace_period = -1s}, "negative"},
  };
  for (const auto& [spec, text] : cases) {
    const absl::Status status = Container::Create(spec).status();
    EXPECT_EQ(status.code(), StatusCode::kInvalidArgument);
    EXPECT_THAT(status.ToString(), testing::AllOf(HasSubstr(text), Not(HasSubstr("secret"))));
  }
}

TEST_F(ContainerTest, SaysWhyAProgramCannotStart) {
  dir_.Write("plain", "true\n");
  chmod(dir_.Write("headless", "true\n").c_str(), 0755);
  chmod(dir_.Write("orphan", "#!/no/such/interpreter\n").c_str(), 0755);
  const std::pair<ContainerSpec, std::string> cases[] = {
      {{.argv = {"no-such-program"}}, "NOT_FOUND: cannot start \"no-such-program\": it is not in"},
      {{.argv = {"true"}, .env = {{"PATH", dir_.path()}}}, "not in PATH"},
      {{.argv = {"./plain"}}, "is not executable"},
      {{.argv = {"./headless"}}, "has no #! line"},
      {{.argv = {"./orphan"}}, "interpreter is missing"},
      {{.argv = {"/"}}, "is a folder"},
      {{.argv = {"true"}, .working_dir = dir_ / "nowhere"}, "nowhere\": No such file"},
      {{.argv = {"true"}, .stdout_path = dir_ / "plain/log"}, "plain\": Not a directory"},
  };
  for (const auto& [spec, text] : cases) {
    Container container = Make(spec);
    EXPECT_THAT(container.Start().ToString(), HasSubstr(text));
    EXPECT_EQ(container.state(), ContainerState::kNotStarted);
  }
}

TEST_F(ContainerTest, WritesOneFileOrTwo) {
  const std::string line = "echo a; echo b >&2; echo c";
  const std::string one = dir_ / "new/folders/one", out = dir_ / "x/out", err = dir_ / "y/err";
  for (int i = 0; i < 2; ++i) {
    ContainerSpec same{.shell_line = line, .stdout_path = one, .stderr_path = one};
    same.append_logs = false;
    ASSERT_TRUE(Started(same).Wait().ok());
    ASSERT_TRUE(Started({.shell_line = line, .stdout_path = out, .stderr_path = err}).Wait().ok());
  }
  EXPECT_EQ(ReadFile(one), "a\nb\nc\n");
  EXPECT_EQ(ReadFile(out), "a\nc\na\nc\n");
  EXPECT_EQ(ReadFile(err), "b\nb\n");
}

TEST_F(ContainerTest, ReadsLogs) {
  constexpr LogStream kOut = LogStream::kStdout;
  Container container =
      Make({.argv = {"cat"}, .stdin_path = dir_.Write("in", "one\ntwo\nthree\n")});
  EXPECT_EQ(container.ReadLog(kOut).status().code(), StatusCode::kNotFound);
  ASSERT_TRUE(container.Start().ok() && container.Wait().ok());
  const LogChunk first = container.ReadLog(kOut, {.max_bytes = 5}).value();
  EXPECT_EQ(first.text, "one\nt");
  EXPECT_EQ(container.ReadLog(kOut, {.offset = first.next_offset})->text, "wo\nthree\n");
  EXPECT_EQ(container.ReadLog(kOut, {.offset = -3})->text, "ee\n");
  EXPECT_EQ(container.ReadLog(kOut, {.offset = INT64_MIN})->next_offset, 14);
  EXPECT_EQ(container.ReadLog(kOut, {.offset = 99})->text, "");
  EXPECT_EQ(*container.Tail(kOut, 10), "two\nthree\n");
  EXPECT_EQ(*container.Tail(kOut, 9), "three\n");
  EXPECT_EQ(*container.Tail(kOut, 3), "ee\n");
  EXPECT_EQ(*container.Tail(kOut, SIZE_MAX), "one\ntwo\nthree\n");
  EXPECT_EQ(container.Tail(LogStream::kStderr).status().code(), StatusCode::kFailedPrecondition);
}

TEST_F(ContainerTest, DescribesItselfOnOneLine) {
  Container container = Make({.argv = {"false", "a b", "c\nd"}, .rank = 3, .env = {{"KEY", "s3"}}});
  EXPECT_EQ(container.Describe(), R"(rank 3, not started: false 'a b' $'c\nd')");
  ASSERT_TRUE(container.Start().ok() && container.Wait().ok());
  EXPECT_EQ(container.Describe({.with_env = true}),
            "rank 3, pid " + std::to_string(container.pid()) +
                R"(, failed with exit code 1: KEY=s3 false 'a b' $'c\nd')");
}

TEST_F(ContainerTest, WaitEndsByTimeoutOrStop) {
  Container container = Started({.argv = {"sleep", "600"}});
  EXPECT_EQ(container.Wait({.timeout = 10ms}).status().code(), StatusCode::kDeadlineExceeded);
  std::stop_source stop;
  const std::jthread stopper([&] { stop.request_stop(); });
  EXPECT_EQ(container.Wait({.stop = stop.get_token()}).status().code(), StatusCode::kCancelled);
  EXPECT_EQ(container.Kill()->signal, SIGKILL);
}

TEST_F(ContainerTest, StopKillsAfterTheGracePeriod) {
  EXPECT_EQ(ContainerSpec{}.grace_period, 10s);
  Container container =
      Started({.shell_line = "trap '' TERM; echo $$ > pid; exec sleep 600", .grace_period = 200ms});
  AwaitPid(dir_ / "pid");
  const auto start = std::chrono::steady_clock::now();
  EXPECT_FALSE(container.Stop({.timeout = 0ms}).ok());
  EXPECT_EQ(container.Wait()->signal, SIGKILL);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 200ms);
}

TEST_F(ContainerTest, AProgramUnderAWrapperGetsItsGracePeriod) {
  dir_.Write(
      "inner",
      "trap 'sleep 0.2; echo saved; exit' TERM; echo $$ > pid; while :; do sleep 0.01; done");
  Container container =
      Started({.shell_line = "sh inner 2> /dev/null; true", .grace_period = kForever});
  AwaitPid(dir_ / "pid");
  EXPECT_EQ(container.Stop()->signal, SIGTERM);
  EXPECT_EQ(ReadFile(dir_ / "out"), "saved\n");
}

TEST_F(ContainerTest, NothingOutlivesIt) {
  for (const std::string end : {"stop", "kill", "exit", "destroy"}) {
    unlink((dir_ / "child").c_str());
    std::optional container = Started({.shell_line = kStubbornChild, .grace_period = 50ms});
    const int child = AwaitPid(dir_ / "child");
    EXPECT_TRUE(IsAlive(child));
    if (end == "destroy") container.reset();
    EXPECT_TRUE(end != "stop" || container->Stop().ok());
    EXPECT_TRUE(end != "kill" || container->Kill().ok());
    EXPECT_TRUE(end != "exit" || (container->Signal(SIGKILL).ok() && container->Wait().ok()));
    EXPECT_FALSE(IsAlive(child)) << end;
  }
}

TEST_F(ContainerTest, NothingOutlivesAKilledOwner) {
  // timeout(1) moves to a process group of its own.
  for (const std::string wrapper : {"nice", "timeout"}) {
    unlink((dir_ / "child").c_str());
    test::Process owner({LAUNCH_CONTAIN_PATH, wrapper, wrapper == "nice" ? "-1" : "600", "sh", "-c",
                         "cd " + dir_.path() + "; " + kStubbornChild});
    const int child = AwaitPid(dir_ / "child");
    owner.Signal(SIGKILL);
    EXPECT_TRUE(Eventually([&] { return !IsAlive(child); })) << wrapper;
  }
}

TEST_F(ContainerTest, OutlivesTheThreadThatStartedIt) {
  Container container = Make({.shell_line = "until [ -e go ]; do sleep 0.01; done"});
  std::thread([&] { EXPECT_TRUE(container.Start().ok()); }).join();
  dir_.Write("go", "");
  EXPECT_TRUE(container.Wait()->ok());
}

TEST_F(ContainerTest, InheritsNoDescriptorsOrSignalSettings) {
  const int leaky = open("/dev/null", O_RDONLY);
  std::signal(SIGPIPE, SIG_IGN);
  EXPECT_EQ(OutputOf({.shell_line = "ls /proc/$$/fd; true", .stdin_path = "/dev/null"}),
            "0\n1\n2\n");
  // The first eight digits are real-time signals, two of which glibc keeps for itself.
  EXPECT_THAT(OutputOf({.argv = {"grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"}}),
              testing::MatchesRegex("SigBlk:\t0+\nSigIgn:\t.{9}0{7}\n"));
  close(leaky);
}

TEST_F(ContainerTest, KnowsTheExitCodeThoughSigchldIsIgnored) {
  std::signal(SIGCHLD, SIG_IGN);
  EXPECT_EQ(Started({.shell_line = "exit 7"}).Wait()->code, 7);
  std::signal(SIGCHLD, SIG_DFL);
}

TEST_F(ContainerTest, AWorkerUnderSetsidIsStillTheWorker) {
  EXPECT_EQ(Started({.argv = {"setsid", "sh", "-c", "exit 7"}}).Wait()->code, 7);
}

TEST_F(ContainerTest, AWorkerThatOutlivesSigkillCallsNothingOnceTheContainerIsGone) {
  const auto told = std::make_shared<bool>(false);
  std::optional container =
      Started({.argv = {"sleep", "600"}, .on_exit = [told](ExitStatus) { *told = true; }});
  const test::Unreapable stuck(container->pid());
  container.reset();
  EXPECT_EQ(told.use_count(), 1) << "something still holds on_exit";
  EXPECT_FALSE(*told);
}

TEST_F(ContainerTest, TakesTheTerminalAndGivesItBack) {
  const std::string line = LAUNCH_CONTAIN_PATH " sh -c 'read -r word; echo got $word'";
  const test::RunResult result =
      test::Run({"script", "-qec", line, "/dev/null"}, {.input = "hi\n"});
  EXPECT_THAT(result.out, HasSubstr("got hi\r\nthe terminal is back"));
}

}  // namespace
}  // namespace muster
