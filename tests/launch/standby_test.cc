// Warm workers. The library that they preload is the test's own.
#include <filesystem>

#include "job_nodes.h"

namespace muster::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kReady = "standby of local rank 0 is ready";

class Standby : public JobNodesTest {
 protected:
  void SetUp() override {
    std::filesystem::create_directories(dir_ / "site");
    std::filesystem::create_directories(dir_ / "work");
    Library("import random, multiprocessing");
    dir_.Write("work/s.py", "import sys; print('warm' if 'heavy' in sys.modules else 'cold')");
  }
  void Library(const std::string& text) {
    dir_.Write("site/heavy.py", "import os\nopen('pid', 'w').write(f'{os.getpid()}\\n')\n" + text);
  }

  void Wrapper(const std::string& name, const std::string& line) {
    dir_.Write("work/" + name, "#!/bin/sh\n" + line);
    std::filesystem::permissions(dir_ / ("work/" + name), std::filesystem::perms::owner_all);
  }

  // It is one of two nodes, so its standby is ready before it gets a rank.
  Process& Begin(const std::string& flags, const std::string& command = "s.py") {
    job_ = "--nnodes 2 --max-restarts 0 --job j" + std::to_string(nodes_.size());
    return StartIn("cd " + dir_ / "work" + "; echo input | PYTHONPATH=" + dir_ / "site" +
                       " \"$@\" " + job_ + " --name a --prefix= --log-level debug " + flags + " " +
                       command,
                   {MUSTER_CLI_PATH, "run", "--master", etcd_.url(), "--host", "127.0.0.1"});
  }
  Process& Warm(const std::string& command = "s.py") {
    Process& node = Begin("--preload=heavy", command);
    EXPECT_TRUE(node.WaitForErr(kReady));
    return node;
  }
  // Lets the job form, and returns what the node's worker printed.
  std::string Finish(Process& node) {
    Join("b", job_, "true");
    EXPECT_TRUE(node.Wait());
    return node.out();
  }

  std::string job_;
};

TEST_F(Standby, RunsTheScriptAsItIsWhenTheRankComes) {
  Process& node = Warm();
  const int pid = AwaitPid(dir_ / "work/pid");
  dir_.Write("work/s.py",
             "import os, heavy; print(os.getpid(), os.environ['WORLD_SIZE'], input())");
  EXPECT_EQ(Finish(node), std::to_string(pid) + " 2 input\n");
  EXPECT_THAT(node.err(), Not(HasSubstr("cold")));
}

TEST_F(Standby, EveryRestartIsWarmWithAFreshSeedAndNothingIsLeft) {
  dir_.Write("work/s.py",
             "import random, sys; print('heavy' in sys.modules, random.random())\n"
             "open('ran', 'w')\nimport os, time\nwhile not os.path.exists('go' + "
             "os.environ['MUSTER_GENERATION']): time.sleep(0.01)\n"
             "exit(os.environ['MUSTER_GENERATION'] == '1')");
  Process& node = Begin("--preload=heavy --nnodes 1 --max-restarts 1");
  for (const int generation : {1, 2}) {
    ASSERT_TRUE(Eventually(
        [&] { return Words(absl::StrSplit(node.err(), kReady)).size() == generation + 2U; }));
    dir_.Write("work/go" + std::to_string(generation), "");
  }
  EXPECT_EQ(node.Wait(), 0);
  const Words lines = Lines(node.out());
  ASSERT_THAT(lines, ElementsAre(HasSubstr("True"), HasSubstr("True")));
  EXPECT_NE(lines[0], lines[1]);
  EXPECT_FALSE(IsAlive(AwaitPid(dir_ / "work/pid")));
}

TEST_F(Standby, ASpareKeepsOneToo) {
  Join("b", "--nnodes 1", "hold");
  Holder(1, 0);
  Process& spare = Begin("--preload=heavy --job j --nnodes 1");
  ASSERT_TRUE(spare.WaitForErr(kReady));
  ASSERT_TRUE(HasSpare());
  nodes_[0]->Signal(SIGKILL);
  EXPECT_EQ(spare.Wait(), 0);
  EXPECT_EQ(spare.out(), "warm\n");
}

TEST_F(Standby, OneThatDiedIsNoFailure) {
  Process& node = Warm();
  kill(AwaitPid(dir_ / "work/pid"), SIGKILL);
  ASSERT_TRUE(node.WaitForErr("starts cold: its standby has ended with signal 9"));
  EXPECT_EQ(Finish(node), "cold\n");
  EXPECT_EQ(node.Wait(), 0);
}

TEST_F(Standby, NorIsOneThatDiesInItsImportsAfterTheRankHasCome) {
  Library("import time\nwhile not os.path.exists('die'): time.sleep(0.01)\nos._exit(3)");
  Process& node = Begin("--preload=heavy --nnodes 1");
  ASSERT_TRUE(node.WaitForErr("rank 0 is process"));
  Touch("work/die");
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_EQ(node.out(), "cold\n");
}

TEST_F(Standby, StartsColdAndSaysWhyWhereAnEarlyImportCouldShow) {
  const auto expect_cold = [&](Process& node, const char* why) {
    EXPECT_EQ(Finish(node), "cold\n") << why;
    EXPECT_THAT(node.err(), HasSubstr(why));
  };
  Process& edited = Warm();
  Library("import random");
  expect_cold(edited, "heavy.py has changed");
  Library("os.environ.get('RANK')");
  expect_cold(Warm(), "RANK has changed, and is read by an import");
  Library("copy = dict(os.environ)");
  expect_cold(Warm(), "is read by an import");
  Library("raise SystemExit('no licence')");
  expect_cold(Warm(), "no licence");
  Library("device = open('/dev/full')");
  expect_cold(Warm(), "an import has opened /dev/full");
  Library("1 / 0");
  expect_cold(Warm(), "ZeroDivisionError");
  Library("import colorsys");
  dir_.Write("work/t.py", "import os; os.environ.update(OMP_NUM_THREADS='2')\nimport s");
  expect_cold(Warm("t.py"), "the script names OMP_");
  dir_.Write("work/t.py", "import sys; sys.path.insert(0, 'vendored'); import s");
  expect_cold(Warm("t.py"), "changes sys.path");
  dir_.Write("work/colorsys.py", "");
  expect_cold(Warm(), "would import");
}

TEST_F(Standby, AWrapperMayRunAnotherPythonFirst) {
  Wrapper("python3.99", "python3 -c pass; exec python3 \"$@\"");
  EXPECT_EQ(Finish(Warm("./python3.99 s.py")), "warm\n");
}

TEST_F(Standby, ACommandThatWouldNotWaitIsRefused) {
  Wrapper("run_python.sh", "echo ran; exec python3 s.py");
  Wrapper("python3.99", "python3 \"$@\"; exit");
  for (const char* command : {"./run_python.sh", "./python3.99 s.py", "sh -c 'echo ran'",
                              "python3 -I s.py", "python3 -Sc 'print(1)'"}) {
    Process& node = Begin("--nnodes 1 --preload", command);
    EXPECT_EQ(node.Wait(), 2);
    EXPECT_THAT(node.err(), HasSubstr("--preload"));
    EXPECT_EQ(node.out(), "");
  }
}

struct Script {
  const char* name;
  const char* text;
  const char* command = "s.py one 'two words' ''";
};

constexpr Script kScripts[] = {
    {"Main",
     "import __main__, sys; print(__name__, __file__, __spec__, __main__.__dict__ is globals(), "
     "sorted(globals()), sys.argv)"},
    {"Paths", "import os, sys; print(sys.path, sys.executable, os.getcwd(), sys.flags)"},
    {"Module", "import sys; print(__name__, __spec__.name, sys.argv, sys.path)", "--module s x"},
    {"Text", "", "python3 -c 'import sys; print(sys.argv, sys.path, sorted(globals()))' x"},
    {"Spawn", R"(
import multiprocessing as mp
class Point: x = 3
def child(point): print(__name__, point.x)
if __name__ == "__main__":
    for method in "spawn", "fork", "forkserver":
        process = mp.get_context(method).Process(target=child, args=(Point(),))
        process.start(), process.join()
)"},
    {"AtExit",
     "import atexit; atexit.register(print, 'last'); print('first'); raise SystemExit(5)"},
    {"Traceback", "import sys; sys.stderr = sys.stdout\ndef f(): 1 / 0\nf()"},
    {"Signals",
     "import os, signal as s; print([s.getsignal(n) for n in range(1, 32)], s.pthread_sigmask(0, "
     "[])); os.kill(os.getpid(), 15)"},
    {"Seeds", "import random; random.seed(1); print(random.random())"},
    {"Streams",
     "import os, sys; print(sys.stdin.read(), sys.stdout.isatty(), sys.stdout.encoding, "
     "sys.stdout.write_through, os.listdir('/proc/self/fd'))"},
    {"Variables",
     "import os; print(type(os.environ), sorted(os.environ), os.environ['RANK']); os.system('echo "
     "$RANK $MUSTER_STANDBY')"},
};

class WarmAndCold : public Standby, public testing::WithParamInterface<Script> {};

TEST_P(WarmAndCold, PrintTheSame) {
  dir_.Write("work/s.py", GetParam().text);
  Process& cold = Begin("", GetParam().command);
  const std::string expected = Finish(cold);
  EXPECT_NE(expected, "");
  Process& warm = Warm(GetParam().command);
  EXPECT_EQ(Finish(warm), expected);
  EXPECT_EQ(warm.Wait(), cold.Wait());
  EXPECT_THAT(warm.err(), Not(HasSubstr("starts cold")));
}

INSTANTIATE_TEST_SUITE_P(, WarmAndCold, testing::ValuesIn(kScripts),
                         [](const auto& script) { return script.param.name; });

}  // namespace
}  // namespace muster::test
