#include <gmock/gmock.h>

#include <future>
#include <list>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "muster/connect.h"
#include "muster/launcher.h"
#include "muster/master.h"
#include "support/etcd_cluster.h"
#include "support/port.h"
#include "support/process.h"
#include "support/temp_dir.h"
#include "support/test_etcd.h"

namespace muster::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

TEST(Readme, ItsProgramRanksFourNodesOnEtcd) {
  const TestEtcd etcd;
  const std::vector<std::string> command = {DOCS_README_PATH, etcd.url()};
  std::list<Process> nodes;
  for (int i = 0; i < 4; ++i) nodes.emplace_back(command);
  std::vector<std::string> printed;
  for (Process& node : nodes) {
    EXPECT_EQ(node.Wait(), 0) << node.err();
    printed.push_back(node.out());
  }
  EXPECT_THAT(printed, testing::UnorderedElementsAre("rank 0 of 4\n", "rank 1 of 4\n",
                                                     "rank 2 of 4\n", "rank 3 of 4\n"));
  EXPECT_THAT(OutputOf(etcd.Etcdctl({"get", "--prefix", "--keys-only", etcd.prefix()})),
              HasSubstr("/muster/v1/jobs/train7/state"));
}

TEST(Walkthrough, ItsCommandsPrintWhatItShows) {
  const TestEtcd etcd;
  const TempDir folder;
  const Port port;
  const std::string command = MUSTER_CLI_PATH;
  std::string script = absl::StrCat("set -e; PATH=", command.substr(0, command.rfind('/')),
                                    ":$PATH; cd ", folder.path(), "\n");
  std::vector<std::string> shown;
  std::string block;
  for (const absl::string_view view : absl::StrSplit(ReadFile(WALKTHROUGH_PATH), '\n')) {
    const std::string line(view);
    if (line.starts_with("```")) {
      block = line;
    } else if (block == "```sh") {
      script += line + '\n';
    } else if (block == "```text" && !line.starts_with('~')) {
      shown.push_back(line);
    }
  }
  absl::StrReplaceAll(
      {{"etcd://localhost:2379", etcd.url()}, {"29400", std::to_string(port.number())}}, &script);
  const RunResult ran = test::Run({"sh", "-c", script + "wait\n"});
  EXPECT_EQ(ran.exit_code, 0) << ran;
  EXPECT_FALSE(shown.empty());
  for (const std::string& line : shown) EXPECT_THAT(ran.out, HasSubstr(line)) << ran.err;
}

// Every put under the test's prefix, as lines of a key and a value in hex.
class History {
 public:
  explicit History(const TestEtcd& etcd)
      : store_(Connect("etcd://" + etcd.endpoints()[0]).value().WithPrefix(etcd.prefix())),
        watcher_(store_.Watch(KeyRange::Prefix(""), {.after = store_.Get("x").value().revision})) {}

  const std::string& ReadThrough(const std::string& part_of_key) {
    for (bool seen = false; !seen;) {
      const WatchUpdate update = watcher_.Next({.timeout = kPatience}).value();
      for (const Event& event : update.events) {
        if (event.type != Event::Type::kPut) continue;
        const KeyValue& kv = event.kv;
        lines_ += absl::BytesToHexString(kv.key) + " " + absl::BytesToHexString(kv.value) + "\n";
        seen |= kv.key.find(part_of_key) != std::string::npos;
      }
    }
    return lines_;
  }

 private:
  Store store_;
  Watcher watcher_;
  std::string lines_;
};

TEST(Formats, ThePageIsEnoughToReadEveryKeyOfAJob) {
  const TestEtcd etcd;
  History history(etcd);
  const Store store = Connect(etcd.url()).value();
  const auto node = [&](const char* name, int size) {
    return Master::Create(store, {.job = "a/b", .name = name, .min_peers = size}).value();
  };
  const CallOptions call{.timeout = kPatience};
  const LaunchOptions hooked{.node = {.job = "h"}, .argv = {"true"}, .event_command = "true"};
  EXPECT_TRUE(Launcher::Create(store, hooked).value().Run().ok());
  history.ReadThrough("/x/claim/log/02");
  Master a = node("a", 2), b = node("b c", 2);

  auto first = std::async([&] { return a.SyncPeers({.value = "va", .rank = 1, .call = call}); });
  history.ReadThrough("/attendance");
  const Round of_b = b.SyncPeers({.value = "vb", .call = call}).value();
  const Round of_a = first.get().value();
  EXPECT_TRUE(absl::IsInvalidArgument(node("odd", 3).SyncPeers({.call = call}).status()));
  auto gathered = std::async([&] { return a.AllGather(of_a, "g", "ga", call); });
  EXPECT_TRUE(b.AllGather(of_b, "g", "gb", call).ok());
  EXPECT_TRUE(gathered.get().ok());
  EXPECT_TRUE(a.Set(of_a, "k/1", "v").ok());
  EXPECT_TRUE(a.SetStatus(of_a, JobState::kRunning, "epoch 3").ok());
  a.SetActivity(of_a, {{.detail = "barrier"}});
  history.ReadThrough("/state-activity/");
  EXPECT_TRUE(a.RecordPause(of_a, Duration(5)).ok());
  EXPECT_TRUE(a.SaveStacks(of_a, {{{1}, "here"}}).ok());
  auto finished = std::async([&] { return a.Finish(of_a, call); });
  history.ReadThrough("/m-done/");
  EXPECT_TRUE(b.ReportFailure(of_b, {.rank = 5, .exit_code = -1, .stderr_tail = "oops"}).ok());
  EXPECT_TRUE(finished.get().ok());
  EXPECT_TRUE(a.GiveNotice(of_a, SIGTERM).ok());
  auto spare = std::async([&] { return node("spare", 2).SyncPeers({.call = call}); });
  history.ReadThrough("/m/spare");
  EXPECT_TRUE(DrainNode(store, "a/b", "spare").ok());
  auto newer =
      std::async([&] { return node("b c", 2).SyncPeers({.call = call, .await_namesake = true}); });
  history.ReadThrough("/taken/b");
  EXPECT_TRUE(StopJob(store, "a/b", "enough").ok());
  EXPECT_TRUE(IsJobEnded(newer.get().status()));

  // No client shows a receipt, so one of the test's own is read with etcdctl.
  const EtcdCluster own;
  const Store writer = Connect(own.url()).value();
  ASSERT_TRUE(writer.Put("k", "v").ok());
  const std::vector<std::string> receipt =
      absl::StrSplit(OutputOf(own.Etcdctl({"get", "--prefix", "/"})), '\n');
  const std::string receipt_line = absl::BytesToHexString(receipt.at(0).substr(1)) + " " +
                                   absl::BytesToHexString(receipt.at(1)) + "\n";
  const RunResult read = test::Run({PYTHON_PATH, "-B", READ_KEYS_PATH},
                                   {.input = history.ReadThrough("/end") + receipt_line});
  ASSERT_EQ(read.exit_code, 0) << read;
  const std::vector<std::string> lines = absl::StrSplit(read.out, '\n');
  for (const char* pattern : {
           "a%2Fb/state .*run=1, generation=1, phase=1, last sealed=1, ",
           "/state .*phase=1, .*members=\\[[0-9]+, [0-9]+\\]",
           "/state .*max nodes=2, order=0, restarts=0, max restarts=3, retention=604800, events=2",
           "/end .*phase=3, .*cause=8, peer='', detail='[^']*enough'",
           "/m/a .*member of=0, .*rank=2, hosts store=0, address='', value='va'",
           "/m/b%20c .*replaces=[1-9]",
           "/roster/0+1 .*restarts=0, names=\\['b c', 'a'\\], values=\\['vb', 'va'\\]",
           "/log/01 sequence=1, time=[0-9]{13}, generation=1, kind='round', peer=''",
           "/first-failure node='b c', rank=5, exit code=-1, signal=0, stderr='oops', generation=1",
           "/attendance generation=1, present=1, min nodes=2, max nodes=2, names=\\['a'\\]",
           "/g/g/0/out error='', values=\\['gb', 'ga'\\]",
           "/note message='epoch 3'",
           "/state-refusals refusals=\\[\\(3, .*odd",
           "/receipts/[0-9a-f]+/1 b'T'",
       }) {
    EXPECT_THAT(lines, testing::Contains(ContainsRegex(pattern))) << read.out;
  }
}

}  // namespace
}  // namespace muster::test
