// Signals and keys, as they reach a launcher's workers.
#include <csignal>

#include "nodes.h"

namespace muster::test {
namespace {

using testing::HasSubstr;

// Runs a command on a terminal of its own. Each pair of arguments before "--" is what to wait for
// on the screen, and what to type then.
constexpr const char* kTypist = R"(
import os, pty, sys
split = sys.argv.index("--")
script, command = sys.argv[1:split], sys.argv[split + 1:]
pid, terminal = pty.fork()
if pid == 0:
    os.execv(command[0], command)
screen = b""
try:
    while True:
        screen += os.read(terminal, 4096)
        if script and script[0].encode() in screen:
            os.write(terminal, script[1].encode())
            script = script[2:]
except OSError:
    sys.stdout.buffer.write(screen)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
)";

class Terminal : public NodesTest {
 protected:
  Process& Type(Words script, const Words& command) {
    script.insert(script.begin(), {"python3", "-Sc", kTypist});
    script.emplace_back("--");
    script.insert(script.end(), command.begin(), command.end());
    return Start(script);
  }
};

TEST_F(Terminal, CtrlCReachesEachWorkerOnceAsIntAndRestartsNothing) {
  const std::string worker = R"(exec python3 -Suc '
import os, time
try:
    size = os.environ["WORLD_SIZE"]
    os.makedirs(size + "/" + os.environ["RANK"])
    while len(os.listdir(size)) < int(size): time.sleep(0.02)
    print("ready")
    time.sleep(600)
except KeyboardInterrupt:
    time.sleep(0.1)
    print("saved in", os.environ["MUSTER_GENERATION"])')";
  for (const std::string workers : {"1", "2"}) {
    Process& user = Type({"ready", "\x03"}, Command("--nproc " + workers, worker));
    EXPECT_EQ(user.Wait(), 128 + SIGINT);
    EXPECT_THAT(user.out(), HasSubstr("[rank 0] saved in 1"));
    if (workers == "2") {
      EXPECT_THAT(user.out(), HasSubstr("[rank 1] saved in 1"));
    }
    EXPECT_THAT(user.out(), testing::Not(HasSubstr("generation 2")));
  }
}

TEST_F(Terminal, ADebuggerInALoneWorkerShowsItsPromptAndReadsTheKeys) {
  Process& user = Type({"[rank 0] (Pdb) ", "p 6 * answer\nc\n"},
                       Command("", "exec python3 -Suc 'answer = 7; breakpoint(); pass'"));
  EXPECT_EQ(user.Wait(), 0);
  EXPECT_THAT(user.out(), HasSubstr("42\r\n"));
}

TEST_F(Terminal, SeveralWorkersReadNothingFromIt) {
  Process& user = Type({}, Command("--nproc 2", "read line || echo nothing"));
  EXPECT_EQ(user.Wait(), 0);
  EXPECT_THAT(user.out(), HasSubstr("[rank 1] nothing"));
}

TEST_F(NodesTest, ASignalIsPassedOnAsItself) {
  for (const auto& [signal, name] :
       {std::pair(SIGTERM, "TERM"), {SIGINT, "INT"}, {SIGHUP, "HUP"}}) {
    Process& node = Start("",
                          "for s in TERM INT HUP; do trap \"echo got $s; exit\" $s; done; "
                          "echo ready; await go");
    ASSERT_TRUE(node.WaitForOut("ready"));
    node.Signal(signal);
    EXPECT_EQ(node.Wait(), 128 + signal);
    EXPECT_THAT(node.out(), HasSubstr(std::string("got ") + name));
  }
}

TEST_F(NodesTest, APodsOwnNameIsLeftAlone) {
  Process& node = StartIn("POD_NAME=pod-7 \"$@\"", Command("--name n", "echo $POD_NAME"));
  EXPECT_EQ(node.Wait(), 0);
  EXPECT_EQ(node.out(), "[rank 0] pod-7\n");
}

}  // namespace
}  // namespace muster::test
