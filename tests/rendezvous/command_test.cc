// Real processes: the job commands and the examples.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <deque>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "absl/strings/str_split.h"
#include "cli/muster_command.h"
#include "muster/connect.h"
#include "muster/master.h"
#include "support/etcd_cluster.h"
#include "support/test_etcd.h"

namespace muster::test {
namespace {

using Json = nlohmann::json;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

Words SyncArgv(const std::string& url, const std::string& nnodes, const Words& more) {
  return MusterArgv(Concat({"sync", "--master", url, "--job", "job", "--nnodes", nnodes}, more));
}

// All must succeed with one roster, in which each has a rank of its own. Returns the generation.
int ExpectOneRoster(std::deque<Process>& nodes) {
  std::set<int> ranks;
  std::set<std::string> rosters;
  int generation = 0;
  for (Process& node : nodes) {
    EXPECT_EQ(node.Wait(2 * kPatience), 0) << node.err();
    Json line = Json::parse(node.out());
    const int rank = line["rank"];
    EXPECT_EQ(line["size"], nodes.size());
    EXPECT_EQ(line["peers"].at(rank)["rank"], rank);
    EXPECT_EQ(line["peers"].at(rank)["value"], std::to_string(ranks.size()));
    ranks.insert(rank);
    generation = line["generation"];
    line.erase("rank");
    rosters.insert(line.dump());
  }
  EXPECT_EQ(ranks.size(), nodes.size());
  EXPECT_EQ(rosters.size(), 1);
  return generation;
}

void StartSyncs(std::deque<Process>& nodes, const std::string& url, int count, int size) {
  for (int i = 0; i < count; ++i) {
    nodes.emplace_back(
        SyncArgv(url, std::to_string(size), {"--value", std::to_string(nodes.size())}));
  }
}

Json StatusAt(const std::string& url) {
  const RunResult result = Muster({"status", "job", "--json", "--master", url});
  return result.exit_code == 0 ? Json::parse(result.out) : Json::object();
}

class Command : public ::testing::Test {
 protected:
  RunResult Do(const Words& words) { return Muster(Concat(words, {"--master", url_})); }
  Words Sync(const std::string& nnodes, const Words& more) { return SyncArgv(url_, nnodes, more); }
  bool AwaitWaiting(const Json& names) {
    return Eventually([&] { return StatusAt(url_)["waiting"] == names; });
  }

  TestEtcd etcd_;
  const std::string url_ = etcd_.url();
};

TEST_F(Command, SixtyFourProcessesPrintOneRosterTwentyTimesInARow) {
  for (int run = 1; run <= 20; ++run) {
    std::deque<Process> nodes;
    StartSyncs(nodes, url_, 64, 64);
    ASSERT_EQ(ExpectOneRoster(nodes), run);
  }
}

TEST_F(Command, SyncPrintsTheFixedFields) {
  Process second(Sync("2", {"--name", "n10", "--value", "a \"b\"", "--ttl", "1500ms"}));
  EXPECT_THAT(test::Run(Sync("2:2", {"--name", "n9", "--node_rank=1", "--last_call", "1m30s"})),
              Prints(R"({"job":"job","generation":1,"rank":1,"size":2,"peers":[)"
                     R"({"name":"n10","rank":0,"value":"a \"b\""},)"
                     R"({"name":"n9","rank":1,"value":""}]})"
                     "\n"));
  EXPECT_EQ(second.Wait(), 0);
  EXPECT_THAT(test::Run(Sync("1:4", {"--last-call", "10ms", "--rank-only"})),
              Prints(R"({"job":"job","generation":2,"rank":0,"size":1,"peers":[]})"
                     "\n"));
}

TEST_F(Command, SyncOrdersByAddress) {
  Process high(Sync("2", {"--name", "a", "--sort-ip", "--host", "10.0.0.10"}));
  EXPECT_THAT(OutputOf(test::Run(Sync("2", {"--name", "b", "--sort_ip", "--host", "10.0.0.9"}))),
              HasSubstr(R"("rank":0,"size":2)"));
}

TEST_F(Command, SyncNamesTheAbsenteeWhileItWaitsAndAtItsDeadline) {
  Process first(Sync("3", {"--name", "a", "--expect", "a, b,c"}));
  ASSERT_TRUE(first.WaitForErr("muster: waiting for peers: 1/3, missing b, c\n")) << first.err();
  EXPECT_THAT(test::Run(Sync("3", {"--name", "c", "--expect", "a,b,c", "--timeout", "2s"})),
              Fails(124, "2/3, missing b; present: a, c"));
  first.Signal(SIGTERM);
  EXPECT_EQ(first.Wait(), 128 + SIGTERM);
  EXPECT_EQ(StatusAt(url_)["waiting"], Json::array());
}

TEST_F(Command, SyncShowsOneLiveLineOnATerminal) {
  const std::string line = std::string(MUSTER_CLI_PATH) +
                           " sync --job job --nnodes 2 --name a --expect a,b --master " + url_;
  Process terminal({"script", "--quiet", "--return", "--command", line, "/dev/null"});
  ASSERT_TRUE(terminal.WaitForOut("\r\033[Kmuster: waiting for peers: 1/2, missing b"));
  OutputOf(test::Run(Sync("2", {"--name", "b"})));
  EXPECT_EQ(terminal.Wait(), 0);
  EXPECT_THAT(terminal.out(), HasSubstr("missing b\r\033[K{\"job\""));
}

TEST_F(Command, SyncRefusesWhatCannotWork) {
  EXPECT_THAT(test::Run(Sync("4:2", {})), Fails(2, "--nnodes: \"4:2\""));
  EXPECT_THAT(test::Run(Sync("2", {"--name", "x", "--node-rank", "2"})),
              Fails(2, "is not a whole number from 0 to 1"));
  EXPECT_THAT(test::Run(Sync("2", {"--ttl", "soon"})), Fails(2, "--ttl"));
  EXPECT_THAT(test::Run(Sync("2", {"--sort-ip"})), Fails(2, "--host"));
  EXPECT_THAT(Do({"sync", "--nnodes", "2"}), Fails(2, "--job"));

  Process twin(Sync("2", {"--name", "x", "--node-rank", "0"}));
  EXPECT_THAT(test::Run(Sync("2", {"--name", "y", "--node-rank", "0"})), Fails(2, "by x, y"));
  EXPECT_EQ(twin.Wait(), 2);
  Process larger(Sync("3", {"--name", "x"}));
  EXPECT_THAT(test::Run(Sync("2", {"--name", "y"})), Fails(2, "3 nodes for x, but 2 nodes for y"));
  EXPECT_EQ(larger.Wait(), 2);
}

TEST_F(Command, OperatorsSeeRestartAndStopAJob) {
  EXPECT_THAT(Do({"status", "job"}), Fails(1, "no job \"job\""));
  EXPECT_THAT(Do({"restart", "job"}), Fails(1, "no job"));
  EXPECT_THAT(Do({"stop", "job"}), Fails(1, "no job"));
  EXPECT_THAT(Do({"jobs", "--json"}), Prints("[]\n"));
  Process watch(MusterArgv({"status", "job", "--watch", "--json", "--master", url_}));
  ASSERT_TRUE(watch.WaitForErr("waiting for it"));

  const Store store = Connect(url_).value();
  Master master = Master::Create(store, {.job = "job", .name = "a\n"}).value();
  Round round = master.SyncPeers().value();
  ASSERT_TRUE(master.ReportFailure(round, {.exit_code = 7, .stderr_tail = "one\n\033two"}).ok());
  round = master.SyncPeers().value();
  Process spare(Sync("1", {"--name", "spare"}));
  ASSERT_TRUE(AwaitWaiting({"spare"}));
  EXPECT_TRUE(watch.WaitForOut(R"("waiting":["spare"])"));

  EXPECT_THAT(OutputOf(Do({"status", "job", "--json"})),
              ::testing::StartsWith(
                  R"({"job":"job","state":"running","generation":2,"restarts":1,"peers":[)"
                  R"({"name":"a\n","rank":0,"alive":true,"finished":false}],"waiting":["spare"],)"
                  R"("events":[{"time":"2)"));
  const std::string table = OutputOf(Do({"status", "job"}));
  EXPECT_THAT(table, ContainsRegex("job +running +2 +1/1 +1 +1/3"));
  EXPECT_THAT(table, ContainsRegex("0 +a\\\\n +alive\n- +spare +waiting"));
  EXPECT_THAT(table, HasSubstr("exited with code 7\n  | one\n  | \\x1btwo\n"));
  ASSERT_TRUE(store.Put("/muster/v1/jobs/other/state", "junk").ok());
  EXPECT_THAT(OutputOf(Do({"jobs"})),
              ContainsRegex("\njob +running.*\nother +unreadable.*damaged"));

  EXPECT_THAT(Do({"restart", "job", "--reason", "why not"}), Prints(""));
  EXPECT_THAT(master.WaitForChange(round).value().message, HasSubstr("why not"));
  EXPECT_THAT(Do({"restart", "job"}), Fails(1, "is pending"));
  EXPECT_THAT(Do({"stop", "job"}), Prints(""));
  EXPECT_EQ(spare.Wait(), 1);
  EXPECT_THAT(spare.err(), HasSubstr("stopped by an operator"));
  EXPECT_TRUE(watch.WaitForOut(R"("state":"failed")"));
  EXPECT_THAT(OutputOf(Do({"status", "job", "--watch", "--timeout", "3s"})), HasSubstr("failed"));
}

TEST_F(Command, TheExamplesRun) {
  const auto example = [&](const char* name) {
    return Words{
        EXAMPLES_RENDEZVOUS_PATH, "--master", url_, "--job", "job", "--nnodes=2", "--name", name};
  };
  Process first(example("a"));
  EXPECT_THAT(test::Run(example("b")), Prints("rank 1 of 2\n"));
  EXPECT_TRUE(first.WaitForOut("rank 0 of 2\n"));
  EXPECT_THAT(test::Run({EXAMPLES_RENDEZVOUS_PATH, "--help"}), Fails(2, "usage"));

  Process quick({EXAMPLES_ELASTIC_PATH, url_, "elastic", "2", "a", "0"});
  EXPECT_THAT(test::Run({EXAMPLES_ELASTIC_PATH, url_, "elastic", "2", "b", "1"}),
              Prints("generation 1: rank 1 of 2\nthe job completed\n"));
  EXPECT_EQ(quick.Wait(), 0);
}

TEST(CommandOnFaultyEtcd, SyncJoinsThroughARestartAndSaysWhenThereIsNoStore) {
  EtcdCluster cluster;
  std::deque<Process> nodes;
  StartSyncs(nodes, cluster.url(), 2, 4);
  ASSERT_TRUE(Eventually([&] { return StatusAt(cluster.url())["waiting"].size() == 2; }));
  cluster.Kill();
  StartSyncs(nodes, cluster.url(), 2, 4);
  EXPECT_THAT(test::Run(SyncArgv(cluster.url(), "4", {"--timeout", "500ms"})),
              Fails(69, "does not answer"));
  ASSERT_TRUE(nodes.back().WaitForErr("retrying"));
  cluster.Start();
  ExpectOneRoster(nodes);
}

TEST(CommandOnFaultyEtcd, SyncAgreesThoughTheLeaderIsKilledInMidRound) {
  EtcdCluster cluster({.members = 3});
  for (int run = 0; run < 3; ++run) {
    const int leader = cluster.Leader();
    std::deque<Process> nodes;
    StartSyncs(nodes, cluster.url(), 8, 16);
    ASSERT_TRUE(Eventually([&] { return StatusAt(cluster.url())["waiting"].size() == 8; }));
    // Before the last ones come, while they join, and about when the round is sealed.
    StartSyncs(nodes, cluster.url(), 4 * run, 16);
    cluster.Kill(leader);
    StartSyncs(nodes, cluster.url(), 8 - 4 * run, 16);
    ExpectOneRoster(nodes);
    cluster.Start(leader);
  }
}

// Launchers in processes of their own, and every round that any of them has printed.
class Fleet {
 public:
  explicit Fleet(std::string url) : url_(std::move(url)) {}

  void Start() {
    const std::string name = "n" + std::to_string(nodes_.size());
    nodes_.emplace_back(Words{EXAMPLES_ELASTIC_PATH, url_, "job", "3:4", name, "600"});
  }
  Process& operator[](int index) { return nodes_.at(index); }

  // Waits until four work in a generation above `after`. Returns it, and its nodes by rank.
  std::pair<int, std::map<int, int>> AwaitFullRound(int after) {
    const bool formed = Eventually(
        [&] {
          Audit();
          return !rounds_.empty() && rounds_.rbegin()->first > after &&
                 rounds_.rbegin()->second.size() == 4;
        },
        2 * kPatience);
    if (!formed) throw std::runtime_error("no round: " + StatusAt(url_).dump());
    return *rounds_.rbegin();
  }

 private:
  void Audit() {
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      std::istringstream lines(nodes_[index].out());
      for (std::string line; std::getline(lines, line) && !lines.eof();) {
        int generation = 0;
        int rank = 0;
        int size = 0;
        if (std::sscanf(line.c_str(), "generation %d: rank %d of %d", &generation, &rank, &size) !=
            3) {
          continue;
        }
        EXPECT_EQ(rounds_[generation].try_emplace(rank, index).first->second, index) << line;
        EXPECT_EQ(sizes_.try_emplace(generation, size).first->second, size) << line;
        EXPECT_LT(rank, size);
      }
    }
  }

  std::string url_;
  std::deque<Process> nodes_;
  std::map<int, std::map<int, int>> rounds_;
  std::map<int, int> sizes_;
};

TEST(CommandOnFaultyEtcd, LaunchersSurviveDeathsAndPausesWhileLeadersAreKilled) {
  EtcdCluster cluster({.members = 3});
  Fleet fleet(cluster.url());
  for (int i = 0; i < 4; ++i) fleet.Start();
  auto round = fleet.AwaitFullRound(0);
  for (const int signal : {SIGKILL, SIGSTOP, SIGKILL}) {
    const int leader = cluster.Leader();
    const int victim = round.second[0];
    fleet.Start();
    fleet[victim].Signal(signal);
    // The next round cannot close until the victim's lease has run out. On a slow machine a lease
    // may run out first, and leave no round to restart.
    EXPECT_THAT(Muster({"restart", "job", "--master", cluster.url()}),
                ::testing::AnyOf(Prints(""), Fails(1, "is pending")));
    cluster.Kill(leader);
    round = fleet.AwaitFullRound(round.first);
    for (const auto& [rank, node] : round.second) EXPECT_NE(node, victim);
    cluster.Start(leader);
    if (signal == SIGSTOP) fleet[victim].Signal(SIGCONT);
  }
  OutputOf(Muster({"stop", "job", "--master", cluster.url()}));
  for (const auto& [rank, node] : round.second) EXPECT_EQ(fleet[node].Wait(), 1);
  EXPECT_EQ(StatusAt(cluster.url())["restarts"], 0);
}

TEST(Commands, KeepTheFieldsOfTheirJson) {
  const EtcdCluster etcd;
  const std::vector<std::pair<std::string, std::string>> lines = {
      {"put k 1", ""},
      {"get k --json", "key value revision create_revision version"},
      {"sync --job j --nnodes 1 --name a --value v", "job generation rank size peers name value"},
      {"run --job f --name a --max-restarts 0 -- false", ""},
      {"status f --json",
       "job state generation restarts peers name rank alive finished waiting events time kind peer "
       "message max_restarts min_nodes max_nodes first_failure last_failure node exit_code signal "
       "stderr_tail"},
      {"jobs --json", "job state"},
      {"health --json",
       "endpoint healthy member leader is_leader version revision database_bytes latency_us "
       "alarms"},
      {"watch k --json --timeout 2s", "type revision kvs key value"},
      {"put api/node:1 a", ""},
      {"discover api --json", "index id address"}};
  for (const auto& [line, fields] : lines) {
    const RunResult result = Muster(Concat({"--master", etcd.url()}, absl::StrSplit(line, ' ')));
    for (const std::string& field : Words(absl::StrSplit(fields, ' ', absl::SkipEmpty()))) {
      EXPECT_THAT(result.out, HasSubstr('"' + field + "\":")) << line;
    }
  }
}

TEST(Commands, TakeTheirRarerFlags) {
  const EtcdCluster etcd;
  for (const std::string& line :
       Words{"put k 1 --insecure-transport --endpoints " + etcd.endpoint(),
             "sync --job j --nnodes 1 --rejoin-timeout 1m --retention 1d --master " + etcd.url(),
             "run --dry-run --job-id j --module m",
             "run --dry-run --log_line_prefix_template p --shutdown_timeout 5 train.py",
             "run --dry-run --monitor_interval 1 --start_method spawn --use_env train.py",
             "run --dry-run --ips 127.0.0.1,127.0.0.2 --start_port 6070 --rank 0 --npus 0 t.py"}) {
    const RunResult result = Muster(absl::StrSplit(line, ' '));
    EXPECT_EQ(result.exit_code, 0) << line << '\n' << result;
  }
  const Store store = Connect(etcd.url()).value();
  const LeaseId lease = store.Get("/muster/v1/jobs/j/state").value().kv.value().lease;
  EXPECT_EQ(store.TimeToLive(lease).value().lease.ttl, std::chrono::days(1));
}

TEST(Commands, DoNotTakeANewerFormatForAJobThatIsNotRunning) {
  const EtcdCluster etcd;
  const std::string version_2("\155\165\002\123\265\070\146\172", 8);
  ASSERT_TRUE(Connect(etcd.url())->Put("/muster/v1/jobs/j/state", version_2).ok());
  for (const char* command : {"stop", "restart"}) {
    EXPECT_THAT(Muster({command, "j", "--master", etcd.url()}), Fails(2, "upgrade"));
  }
}

}  // namespace
}  // namespace muster::test
