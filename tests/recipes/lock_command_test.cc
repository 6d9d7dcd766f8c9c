// muster lock, and locks and elections beside etcdctl's.
#include <csignal>
#include <list>

#include "../cli/muster_command.h"
#include "fixture.h"
#include "muster/election.h"
#include "support/etcd_cluster.h"
#include "support/etcd_programs.h"
#include "support/relay.h"
#include "support/temp_dir.h"

namespace muster::test {
namespace {

using testing::HasSubstr;

Words EtcdctlArgv(const EtcdCluster& etcd, const Words& words) {
  return Concat(
      {EtcdctlProgram(), "--dial-timeout=20s", "--endpoints=" + JoinWithCommas(etcd.endpoints())},
      words);
}

// 'T' if it is suspended, and 'Z' if it has ended.
char StateOf(const std::string& pid) {
  const std::string stat = ReadFile("/proc/" + pid + "/stat");
  return stat.empty() ? 'Z' : stat[stat.rfind(')') + 2];
}

bool BothAreSuspended(const std::string& one, const std::string& other) {
  return Eventually([&] { return StateOf(one) == 'T' && StateOf(other) == 'T'; });
}

// Prints the id of a process that the script started, and waits.
constexpr const char* kSleeper = "sleep 600 & echo $!; wait";

std::string SleeperOf(const Process& process) {
  if (!process.WaitForOut("\n")) throw std::runtime_error("it did not start: " + process.err());
  return process.out().substr(0, process.out().find('\n'));
}

class LockCommand : public testing::Test {
 protected:
  Words Locked(const std::string& script, const Words& options = {}) const {
    return MusterArgv(
        Concat(Concat({"lock", "job", "--master", url_}, options), {"--", "sh", "-c", script}));
  }
  std::int64_t Contenders() const { return Must(store_.GetPrefix("job/")).count; }

  EtcdCluster etcd_;
  std::string url_ = etcd_.url();
  Store store_ = Must(Connect(url_));
};

TEST_F(LockCommand, PassesOnStreamsAndTheExitCodeAndReleases) {
  const RunResult result = test::Run(Locked("cat; echo err >&2; exit 7"), {.input = "in"});
  EXPECT_EQ(result.exit_code, 7);
  EXPECT_EQ(result.out, "in");
  EXPECT_EQ(result.err, "err\n");
  EXPECT_EQ(test::Run(Locked("kill -KILL $$")).exit_code, 128 + SIGKILL);
  EXPECT_THAT(Muster({"lock", "job", "--master", url_, "--", "/no/such"}), Fails(127, "/no/such"));
  EXPECT_THAT(Muster({"lock", "job", "--master", url_, "--", "/dev/null"}), Fails(126, "null"));
  EXPECT_THAT(Muster({"lock", "", "--master", url_, "--", "true"}), Fails(2, "lock name"));
  EXPECT_EQ(Contenders(), 0);
}

TEST_F(LockCommand, TellsTheProgramItsKeyAndToken) {
  const Process holder(Locked("echo $MUSTER_LOCK_KEY $MUSTER_LOCK_TOKEN; sleep 600"));
  ASSERT_TRUE(holder.WaitForOut("\n"));
  const KeyValue kv = Must(store_.GetPrefix("job/")).kvs.at(0);
  EXPECT_EQ(holder.out(), kv.key + " " + std::to_string(kv.create_revision) + "\n");
}

TEST_F(LockCommand, WaiterThatGivesUpRunsNothingAndWithdraws) {
  const Process holder(Locked(kSleeper));
  SleeperOf(holder);
  EXPECT_THAT(test::Run(Locked("echo ran", {"--try"})), Fails(1, "is held"));
  EXPECT_THAT(test::Run(Locked("echo ran", {"--timeout", "0"})), Fails(124, "is held"));
  EXPECT_THAT(test::Run(Locked("echo ran", {"--timeout", "2"})),
              Fails(124, "pid " + std::to_string(holder.pid())));
  Process waiter(Locked("echo ran"));
  ASSERT_TRUE(waiter.WaitForErr("waiting for lock \"job\", behind"));
  waiter.Signal(SIGINT);
  EXPECT_EQ(waiter.Wait(), 128 + SIGINT);
  EXPECT_EQ(waiter.out(), "");
  EXPECT_TRUE(ComesTo(store_, "job/", 1));
}

TEST_F(LockCommand, PassesOnSignalsAndHoldsUntilTheProgramEnds) {
  Process holder(
      Locked("for s in INT QUIT USR1 USR2; do trap \"echo $s\" $s; done; trap 'exit 9' TERM; "
             "ulimit -c 0; echo ready; while :; do sleep 0.05; done"));
  ASSERT_TRUE(holder.WaitForOut("ready"));
  const std::pair<int, const char*> signals[] = {
      {SIGINT, "INT"}, {SIGQUIT, "QUIT"}, {SIGUSR1, "USR1"}, {SIGUSR2, "USR2"}};
  for (const auto& [signal, name] : signals) {
    holder.Signal(signal);
    EXPECT_TRUE(holder.WaitForOut(name)) << name;
  }
  EXPECT_EQ(Contenders(), 1);
  holder.Signal(SIGTERM);
  EXPECT_EQ(holder.Wait(), 9);
  EXPECT_EQ(Contenders(), 0);
}

TEST_F(LockCommand, StopsEvenAStubbornProgramWhenTheLockIsLost) {
  Process holder(Locked(std::string("trap '' TERM; ") + kSleeper));
  const std::string sleeper = SleeperOf(holder);
  Must(store_.DeletePrefix("job/"));
  EXPECT_EQ(holder.Wait(), 70);
  EXPECT_THAT(holder.err(), HasSubstr("lost lock \"job\""));
  EXPECT_EQ(StateOf(sleeper), 'Z');
}

TEST_F(LockCommand, ProgramDoesNotOutliveTheCommand) {
  Process holder(Locked(kSleeper, {"--ttl", "2"}));
  const std::string sleeper = SleeperOf(holder);
  holder.Signal(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return StateOf(sleeper) == 'Z'; }));
  EXPECT_THAT(test::Run(Locked("echo next")), Prints("next\n"));
}

TEST_F(LockCommand, LeavesNoChildOfTheProgramBehindButLetsHelpersFinish) {
  EXPECT_EQ(StateOf(test::Run(Locked("setsid sleep 600 & printf $!; exit 1")).out), 'Z');
  EXPECT_THAT(test::Run(Locked("(sleep 0.5; echo late) &")), Prints("late\n"));
}

TEST_F(LockCommand, ASlowReaderLosesNoLineAndAFilterThatIsCutOffIsNoSuccess) {
  Process cut_off(Locked("exec bash -c 'exec > >(sleep 600; cat); echo x'"));
  std::vector<std::string> argv = Locked("exec bash -c 'exec > >(cat); seq 20000'");
  *std::next(std::find(argv.begin(), argv.end(), "lock")) = "another";
  // The reader sleeps through the helpers' grace.
  argv.insert(argv.begin(), {"bash", "-c", "\"$@\" | (sleep 12; wc -l)", "bash"});
  EXPECT_THAT(test::Run(argv), Prints("20000\n"));
  EXPECT_EQ(cut_off.Wait(), 74);
}

TEST_F(LockCommand, WorkInAnotherGroupNeverRunsBesideTheNextHolder) {
  for (const int signal : {SIGTERM, SIGSTOP}) {
    Process holder(Locked("timeout 600 sh -c 'echo $$; exec sleep 600'; true", {"--ttl", "2"}));
    const std::string work = SleeperOf(holder);
    holder.Signal(signal);
    const RunResult next = test::Run(Locked("cut -d' ' -f3 /proc/" + work + "/stat || true"));
    EXPECT_EQ(OutputOf(next), signal == SIGSTOP ? "T\n" : "");
  }
}

TEST_F(LockCommand, SuspendsTheProgramThroughAnOutage) {
  Process holder(Locked(kSleeper, {"--ttl", "3"}));
  const std::string sleeper = SleeperOf(holder);
  etcd_.Kill();
  EXPECT_TRUE(Eventually([&] { return StateOf(sleeper) == 'T'; }));
  etcd_.Start();
  EXPECT_TRUE(Eventually([&] { return StateOf(sleeper) == 'S'; })) << holder.err();
  EXPECT_TRUE(holder.Running());

  etcd_.Kill();
  EXPECT_TRUE(Eventually([&] { return StateOf(sleeper) == 'T'; }));
  holder.Signal(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return StateOf(sleeper) == 'Z'; }));
}

TEST_F(LockCommand, GivesUpAfterTheLongestPause) {
  Process holder(Locked(kSleeper, {"--ttl", "2", "--max-pause", "200ms"}));
  const std::string sleeper = SleeperOf(holder);
  etcd_.Kill();
  EXPECT_EQ(holder.Wait(), 69);
  EXPECT_THAT(holder.err(), HasSubstr("may be lost"));
  EXPECT_EQ(StateOf(sleeper), 'Z');
}

TEST_F(LockCommand, HolderThatIsCutOffStandsStillAndThenStops) {
  Relay relay(etcd_.endpoint());
  const Words next = Locked("echo next");
  url_ = "etcd://" + relay.endpoint();
  Process holder(Locked(std::string("trap 'echo ran' TERM; ") + kSleeper, {"--ttl", "2"}));
  const std::string sleeper = SleeperOf(holder);
  relay.Stall();
  EXPECT_THAT(test::Run(next), Prints("next\n"));
  EXPECT_TRUE(Eventually([&] { return StateOf(sleeper) == 'T'; }));
  relay.Heal();
  EXPECT_EQ(holder.Wait(), 70);
  EXPECT_EQ(holder.out(), sleeper + "\n");
  EXPECT_EQ(StateOf(sleeper), 'Z');
}

TEST_F(LockCommand, SuspendingTheCommandSuspendsTheProgram) {
  Process holder(Locked(kSleeper, {"--ttl", "60"}));
  const std::string sleeper = SleeperOf(holder);
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU}) {
    holder.Signal(signal);
    ASSERT_TRUE(BothAreSuspended(std::to_string(holder.pid()), sleeper));
    holder.Signal(SIGCONT);
    ASSERT_TRUE(Eventually([&] { return StateOf(sleeper) == 'S'; }));
  }
}

TEST_F(LockCommand, SuspendedProgramNeverRunsAgainOnceTheLockIsLost) {
  Process holder(Locked(std::string("trap 'echo ran' TERM CONT; ") + kSleeper, {"--ttl", "3"}));
  const std::string sleeper = SleeperOf(holder);
  holder.Signal(SIGTSTP);
  ASSERT_TRUE(BothAreSuspended(std::to_string(holder.pid()), sleeper));
  EXPECT_THAT(test::Run(Locked("echo next")), Prints("next\n"));
  holder.Signal(SIGCONT);
  EXPECT_EQ(holder.Wait(), 70);
  EXPECT_EQ(holder.out(), sleeper + "\n");
  EXPECT_EQ(StateOf(sleeper), 'Z');
}

// Starts its arguments as a shell does, in the foreground of a terminal, and prints their exit
// code.
constexpr const char* kAtTerminal = R"(
import fcntl, os, signal, sys, termios
if os.fork():
    sys.exit(os.wait()[1])
os.setsid()
keyboard, terminal = os.openpty()
fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
signal.alarm(120)
job = os.fork()
if not job:
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.tcsetpgrp(terminal, os.getpid())
    signal.signal(signal.SIGTTOU, signal.SIG_DFL)
    os.dup2(terminal, 0)
    os.execv(sys.argv[1], sys.argv[1:])
print("exit", os.waitstatus_to_exitcode(os.waitpid(job, 0)[1]))
)";

TEST_F(LockCommand, AtATerminalTheProgramIsContinuedOnlyWithTheLock) {
  Process shell(Concat({"python3", "-c", kAtTerminal},
                       Locked("trap 'echo ran' TERM CONT; sleep 600 & echo $! $(cut -d' ' -f4 "
                              "/proc/$PPID/stat); wait; wait",
                              {"--ttl", "8"})));
  const std::string pids = SleeperOf(shell);
  const std::string sleeper = pids.substr(0, pids.find(' '));
  const std::string command = pids.substr(pids.find(' ') + 1);
  kill(std::stoi(command), SIGTSTP);
  ASSERT_TRUE(BothAreSuspended(command, sleeper));
  kill(std::stoi(command), SIGCONT);
  ASSERT_TRUE(shell.WaitForOut("ran\n"));

  const pid_t group = getpgid(std::stoi(sleeper));
  ASSERT_GT(group, 1);
  kill(-group, SIGTSTP);  // As Ctrl-Z does.
  ASSERT_TRUE(BothAreSuspended(command, sleeper));
  EXPECT_THAT(test::Run(Locked("echo next")), Prints("next\n"));
  kill(std::stoi(command), SIGCONT);
  EXPECT_EQ(shell.Wait(), 0);
  EXPECT_THAT(shell.out(), testing::AnyOf(pids + "\nran\nexit 69\n", pids + "\nran\nexit 70\n"));
}

TEST_F(LockCommand, ExcludesEtcdctlBothWays) {
  Process theirs(EtcdctlArgv(etcd_, {"lock", "job"}));
  ASSERT_TRUE(theirs.WaitForOut("job/"));
  EXPECT_THAT(test::Run(Locked("true", {"--try"})), Fails(1, "is held"));
  Process ours(Locked(kSleeper));
  ASSERT_TRUE(ComesTo(store_, "job/", 2));
  theirs.Signal(SIGINT);
  SleeperOf(ours);

  const Process later(EtcdctlArgv(etcd_, {"lock", "job"}));
  ASSERT_TRUE(ComesTo(store_, "job/", 2));
  EXPECT_FALSE(later.WaitForOut("job/", 300ms));
  ours.Signal(SIGTERM);
  EXPECT_TRUE(later.WaitForOut("job/"));
}

TEST(ElectionWithEtcdctl, TakesTurnsAndIsObserved) {
  const EtcdCluster etcd;
  const Store store = Must(Connect(etcd.url()));
  const Election election = Must(Election::Create(store, "chief"));
  Process theirs(EtcdctlArgv(etcd, {"elect", "chief", "theirs"}));
  ASSERT_TRUE(theirs.WaitForOut("theirs"));
  EXPECT_EQ(Must(election.GetLeader()).value().value, "theirs");
  EXPECT_FALSE(Must(election.TryCampaign("ours")));

  auto campaign = InBackground([&] { return election.Campaign("ours", {.call = kPatiently}); });
  ASSERT_TRUE(ComesTo(store, "chief/", 2));
  theirs.Signal(SIGINT);
  Leadership ours = Must(campaign.get());
  const Process observer(EtcdctlArgv(etcd, {"elect", "--listen", "chief"}));
  EXPECT_TRUE(observer.WaitForOut(ours.key() + "\nours\n"));

  const Process later(EtcdctlArgv(etcd, {"elect", "chief", "later"}));
  ASSERT_TRUE(ComesTo(store, "chief/", 2));
  EXPECT_FALSE(later.WaitForOut("later", 300ms));
  ASSERT_TRUE(ours.Release().ok());
  EXPECT_TRUE(later.WaitForOut("later"));
}

TEST(LockCommandOnACluster, FiftyProcessesLoseNoUpdateWhileTheLeaderIsKilled) {
  constexpr int kProcesses = 50, kBeforeTheKill = 16;
  EtcdCluster etcd({.members = 3});
  const Store store = Must(Connect(etcd.url()));
  const TempDir dir;
  const std::string counter = dir.Write("counter", "0\n");
  // The pause makes an overlap lose an update. Two holders also wait for the test, so that all are
  // queued at the start, and the leader dies with the lock held and most of the queue waiting.
  const Words increment = {"--",
                           "sh",
                           "-c",
                           R"(read n <"$0"; if [ $n = 0 ] || [ $n = $1 ]; then touch "$0.at$n";
                              until [ -e "$0.go$n" ]; do sleep 0.02; done; fi
                              sleep 0.02; echo $((n + 1)) >"$0")",
                           counter,
                           std::to_string(kBeforeTheKill)};
  const int leader = etcd.Leader();
  std::list<Process> processes;
  for (int i = 0; i < kProcesses; ++i) {
    // etcdctl gives up if the member it talks to dies under a write, so it is given another.
    Words argv = MusterArgv({"lock", "job", "--master", etcd.url(), "--ttl", "30"});
    if (i % 5 == 0) {
      argv = EtcdctlArgv(etcd, {"lock", "job", "--ttl=30"});
      argv[2] = "--endpoints=" + etcd.endpoint((leader + 1) % 3);
    }
    processes.emplace_back(Concat(argv, increment));
    // One at a time, so that the holder at the kill is known to be muster.
    ASSERT_TRUE(ComesTo(store, "job/", i + 1)) << processes.back().err();
  }
  dir.Write("counter.go0", "");
  const std::string at_the_kill = std::to_string(kBeforeTheKill);
  ASSERT_TRUE(
      Eventually([&] { return access((counter + ".at" + at_the_kill).c_str(), F_OK) == 0; }));
  etcd.Kill(etcd.Leader());
  dir.Write("counter.go" + at_the_kill, "");

  for (Process& process : processes) EXPECT_EQ(process.Wait(2 * kPatience), 0) << process.err();
  EXPECT_EQ(ReadFile(counter), std::to_string(kProcesses) + "\n");
}

}  // namespace
}  // namespace muster::test
