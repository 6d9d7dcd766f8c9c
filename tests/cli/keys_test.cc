// The command line, and get, put, del, cas and watch.
#include <gtest/gtest.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "muster/version.h"
#include "muster_command.h"
#include "support/etcd_cluster.h"
#include "support/relay.h"
#include "support/test_etcd.h"

namespace muster::test {
namespace {

using namespace std::string_literals;
using Json = nlohmann::json;
using ::testing::HasSubstr;
using ::testing::Not;

std::vector<Json> JsonLines(const std::string& text) {
  std::vector<Json> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(Json::parse(line));
  return lines;
}

std::string BytesOf(const Json& object, const std::string& field) {
  if (!object.contains(field + "_base64")) return object.at(field);
  std::string bytes;
  EXPECT_TRUE(absl::Base64Unescape(object.at(field + "_base64").get<std::string>(), &bytes));
  return bytes;
}

TEST(Usage, HelpAndVersionGoToStdout) {
  EXPECT_THAT(Muster({"--version"}), Prints("muster " + std::string(Version()) + "\n"));
  const std::string general = OutputOf(Muster({"--help"}));
  for (const std::string name : {"get", "put", "del", "cas", "watch", "health"}) {
    EXPECT_THAT(general, HasSubstr("\n  " + name + " "));
    const std::string help = OutputOf(Muster({name, "--help"}));
    EXPECT_THAT(help, HasSubstr("Usage: muster " + name));
    EXPECT_THAT(Muster({"help", name}), Prints(help));
  }
}

TEST(Usage, EachMistakeIsNamedAndExitsWith2) {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{}, "no command"},
      {{"fetch"}, "unknown command \"fetch\""},
      {{"get"}, "KEY is missing"},
      {{"put", "k"}, "VALUE is missing"},
      {{"get", "a", "b"}, "too many arguments"},
      {{"get", "k", "--colour"}, "unknown option \"--colour\""},
      {{"get", "k", "--json=maybe"}, "=true or =false"},
      {{"get", "k", "--timeout"}, "--timeout needs a value"},
      {{"get", "k", "--pass=x"}, "--pass could be --password or --password-file"},
      {{"sync", "--job=j", "--nnodes=1", "--value", "--x"}, "--value needs a value"},
      {{"run", "--value", "--x", "true"}, "--value needs a value"},
      {{"get", "k", "--timeout", "soon"}, "\"soon\""},
      {{"get", "k", "--log-level", "loud"}, "\"loud\""},
      {{"get", "k", "--max-request-bytes", "0"}, "--max-request-bytes"},
      {{"get", "k"}, "MUSTER_MASTER"},
      {{"get", "k", "--master", "etcd://127.0.0.1:99999"}, "99999"},
      {{"get", "k", "--master", "etcd://a", "--endpoints", "b"}, "not both"},
      {{"cas", "k", "v"}, "--expect OLD and --absent"},
      {{"cas", "k", "v", "--absent", "--expect", "u"}, "--expect OLD and --absent"},
  };
  for (const auto& [words, message] : cases) EXPECT_THAT(Muster(words), Fails(2, message));
}

TEST(Usage, AMistypedOptionDoesNotEchoItsValue) {
  for (const Words& words :
       {Words{"--pasword", "hunter2", "get", "k"}, Words{"get", "k", "--pasword", "hunter2"},
        Words{"get", "k", "--pasword=hunter2"}}) {
    const RunResult result = Muster(words);
    EXPECT_THAT(result, Fails(2, "--pasword"));
    EXPECT_THAT(result.err, Not(HasSubstr("hunter2")));
  }
}

TEST(Usage, SyncAndRunTakeAbbreviationsAndEmptyValuesAlike) {
  const Words flags = {"--job=j", "--nnode", "1", "--name=", "--val=--x", "--sort_ip", "False"};
  EXPECT_THAT(OutputOf(Muster(Concat({"sync"}, flags))), HasSubstr(R"("value":"--x")"));
  EXPECT_THAT(Muster(Concat(Concat({"run"}, flags), {"-r3", "true"})), Prints(""));
}

class Keys : public ::testing::Test {
 protected:
  ProcessOptions Options(const std::string& input = "") const {
    return {.env = {{"MUSTER_MASTER", etcd_.url()}}, .input = input};
  }
  RunResult Do(const Words& words, const std::string& input = "") const {
    return Muster(words, Options(input));
  }

  TestEtcd etcd_;
};

TEST_F(Keys, PutGetAndDel) {
  EXPECT_THAT(Do({"get", "a"}), Fails(1, "no key \"a\""));
  const RunResult put = Do({"put", "a", "one"});
  EXPECT_THAT(put, Prints(""));
  EXPECT_EQ(put.err, "");
  EXPECT_THAT(Do({"put", "ab", "-"}, "two\n"), Prints(""));
  EXPECT_THAT(Do({"put", "b", "three"}), Prints(""));
  EXPECT_THAT(Do({"get", "a"}), Prints("one\n"));
  EXPECT_THAT(Do({"get", "a", "--prefix"}), Prints("one\ntwo\n\n"));
  EXPECT_THAT(Do({"del", "b"}), Prints("1\n"));
  EXPECT_THAT(Do({"del", "b"}), Prints("0\n"));
  EXPECT_THAT(Do({"del", "--prefix", "", "--all"}), Prints("2\n"));
  EXPECT_THAT(Do({"get", "a", "--prefix", "--json"}), Prints("[]\n"));
  const RunResult absent = Do({"get", "a", "--json"});
  EXPECT_EQ(absent.exit_code, 1);
  EXPECT_EQ(absent.out, "[]\n");
  EXPECT_THAT(etcd_.Etcdctl({"get", "--prefix", etcd_.prefix()}), Prints("")) << "receipts stayed";
}

TEST_F(Keys, DeletingEverythingNeedsAll) {
  for (const char* key : {"a", "b", "c"}) OutputOf(Do({"put", key, "v"}));
  for (const Words& words :
       {Words{"del", "", "--prefix"}, Words{"del", "/", "--prefix"}, Words{"del", "//", "--prefix"},
        Words{"del", "--prefix"}, Words{"del"}, Words{"del", "a", "--all"}}) {
    EXPECT_THAT(Do(words), Fails(2, "--all"));
  }
  EXPECT_THAT(Do({"del", ".", "--prefix"}), Prints("0\n"));
  EXPECT_THAT(Do({"del", "a", "--prefix", "--all"}), Prints("1\n"));
  EXPECT_THAT(Do({"del", "--all"}), Prints("2\n"));
}

TEST_F(Keys, CasReadsStdinAsPutDoes) {
  EXPECT_THAT(Do({"cas", "k", "-", "--absent"}, "hello\n"), Prints(""));
  EXPECT_THAT(Do({"get", "k"}), Prints("hello\n\n"));
}

TEST_F(Keys, CasSwapsOnlyWhatIsExpected) {
  EXPECT_THAT(Do({"cas", "k", "1", "--expect", ""}), Fails(1, "is absent"));
  EXPECT_THAT(Do({"cas", "k", "", "--absent"}), Prints(""));
  EXPECT_THAT(Do({"cas", "k", "1", "--absent"}), Fails(1, "exists"));
  EXPECT_THAT(Do({"cas", "--expect=", "k", "1"}), Prints(""));
  EXPECT_THAT(Do({"cas", "k", "2", "--expect", "0"}), Fails(1, "another value"));
  EXPECT_THAT(Do({"cas", "k", "2", "--expect=1"}), Prints(""));
  EXPECT_THAT(Do({"get", "k"}), Prints("2\n"));
}

TEST_F(Keys, WordsThatAParserMightActOnStayText) {
  for (const std::string text :
       {"get", "++", "{}", "[a,b]", "[[aa]]", "%%", "-5", "a=b", " x ", "\"q\""}) {
    EXPECT_THAT(Do({"put", text, text}), Prints("")) << text;
    EXPECT_THAT(Do({"get", text}), Prints(text + "\n"));
    EXPECT_THAT(Do({"cas", text, "new", "--expect", text}), Prints("")) << text;
  }
  for (const std::string text : {"--help", "--", "--log_level", "-x"}) {
    EXPECT_THAT(Do({"put", "--", "k", text}), Prints("")) << text;
    EXPECT_THAT(Do({"cas", "k", "new", "--expect", text}), Prints("")) << text;
  }
}

TEST_F(Keys, OptionsGoOnEitherSideWithDashesOrUnderscores) {
  EXPECT_THAT(Muster({"--master", etcd_.url(), "--log_level=off", "put", "k", "v"}), Prints(""));
  EXPECT_THAT(Muster({"get", "--timeout", "1m30s", "k", "--master=" + etcd_.url()}), Prints("v\n"));
  EXPECT_THAT(Muster({"--timeout=30", "get", "k", "--log-level", "off"}, Options()), Prints("v\n"));
}

TEST_F(Keys, EtcdctlAndMusterReadEachOthersBytes) {
  const std::string key = "k\xff\n\"\x1b", value = "\0\xfe\xe2\x80\xa8 \xc3"s;
  EXPECT_THAT(Do({"put", key, "-"}, value), Prints(""));
  EXPECT_THAT(Do({"put", "empty", ""}), Prints(""));
  EXPECT_THAT(etcd_.Etcdctl({"get", "--prefix", etcd_.prefix()}),
              Prints(etcd_.prefix() + "empty\n\n" + etcd_.prefix() + key + "\n" + value + "\n"));

  // Only a transaction lets etcdctl name a key with a NUL in it.
  OutputOf(etcd_.Etcdctl({"txn"}, "\nput \"" + etcd_.prefix() + "k\\xff\\x00\" \"\"\n\n\n"));
  OutputOf(etcd_.Etcdctl({"put", etcd_.prefix() + "l", "caf\xc3\xa9"}));
  const Json list = Json::parse(OutputOf(Do({"get", "--prefix", "k\xff", "--json"})));
  ASSERT_EQ(list.size(), 2);
  EXPECT_EQ(BytesOf(list[0], "key"), "k\xff\0"s);
  EXPECT_EQ(list[0].at("value"), "");
  EXPECT_EQ(BytesOf(list[1], "key"), key);
  EXPECT_EQ(BytesOf(list[1], "value"), value);
  EXPECT_GT(list[0].at("revision"), list[1].at("revision"));
  const Json text = Json::parse(OutputOf(Do({"get", "l", "--json"}))).at(0);
  EXPECT_EQ(text.at("value"), "caf\xc3\xa9");
  EXPECT_FALSE(text.contains("value_base64"));
  EXPECT_THAT(Do({"get", "empty"}), Prints("\n"));
}

TEST_F(Keys, InputPastTheLimitIsRefused) {
  const std::string large(1'500'000, 'x');
  EXPECT_TRUE(Do({"put", "k", "-"}, large).exit_code == 0 && Do({"get", "k"}).out == large + "\n");
  EXPECT_THAT(Shell("\"$0\" put k - </dev/zero", Options()), Fails(2, "limit of 1572864 bytes"));
  EXPECT_THAT(Do({"put", "k", std::string(2000, 'x'), "--max_request_bytes=1000"}),
              Fails(2, "1000"));
}

TEST_F(Keys, OutputThatCannotBeWrittenIsAFailure) {
  OutputOf(Do({"put", "k", "v"}));
  EXPECT_THAT(Shell("\"$0\" get k >/dev/full", Options()), Fails(74, "No space left"));
  EXPECT_THAT(Shell("\"$0\" get k >&-", Options()), Fails(74, "cannot write to stdout"));
  EXPECT_THAT(Shell("\"$0\" put k - <&-", Options()), Fails(74, "cannot read stdin"));
  const RunResult piped = Shell("\"$0\" watch k --json | head -n 1", Options());
  EXPECT_EQ(piped.exit_code, 141);
  EXPECT_THAT(piped.out, HasSubstr("snapshot"));
  EXPECT_EQ(piped.err, "");
}

TEST_F(Keys, WatchPrintsASnapshotAndThenEachChangeUntilASignal) {
  OutputOf(Do({"put", "a", "1"}));
  Process json(MusterArgv({"watch", "a", "--prefix", "--json"}), Options());
  Process text(MusterArgv({"watch", "a"}), Options());
  ASSERT_TRUE(json.WaitForOut("\n") && text.WaitForOut("\n"));
  OutputOf(Do({"put", "b", "elsewhere"}));
  OutputOf(Do({"put", "ab", "two\nlines"}));
  OutputOf(Do({"del", "a"}));
  ASSERT_TRUE(json.WaitForOut("delete") && text.WaitForOut("delete"));
  json.Signal(SIGTERM);
  text.Signal(SIGINT);
  EXPECT_EQ(json.Wait(), 128 + SIGTERM);
  EXPECT_EQ(text.Wait(), 128 + SIGINT);

  const std::vector<Json> lines = JsonLines(json.out());
  ASSERT_EQ(lines.size(), 3);
  EXPECT_EQ(lines[0].at("type"), "snapshot");
  EXPECT_EQ(lines[0].at("kvs"), Json::parse(R"([{"key":"a","value":"1"}])"));
  EXPECT_EQ(lines[1].at("type"), "put");
  EXPECT_EQ(lines[1].at("key"), "ab");
  EXPECT_EQ(lines[1].at("value"), "two\nlines");
  EXPECT_EQ(lines[2].at("type"), "delete");
  EXPECT_EQ(lines[2].at("key"), "a");
  EXPECT_LT(lines[0].at("revision"), lines[1].at("revision"));
  EXPECT_LT(lines[1].at("revision"), lines[2].at("revision"));
  EXPECT_THAT(text.out(),
              ::testing::MatchesRegex("[0-9]+ snapshot\n  \"a\" \"1\"\n[0-9]+ delete \"a\"\n"));
}

TEST_F(Keys, WatchEndsAtItsTimeout) {
  const RunResult result = Do({"watch", "k", "--json", "--timeout", "4s"});
  EXPECT_EQ(result.exit_code, 0) << result;
  EXPECT_EQ(JsonLines(result.out).size(), 1);
}

TEST(Watch, ExitsWith69IfItsTimeoutFindsTheStoreGone) {
  EtcdCluster etcd;
  Process watch(MusterArgv({"watch", "k", "--timeout", "6s", "--master", etcd.url()}));
  ASSERT_TRUE(watch.WaitForOut("snapshot"));
  etcd.Kill();
  EXPECT_EQ(watch.Wait(), 69);
  EXPECT_THAT(watch.err(), HasSubstr(etcd.endpoint()));
}

TEST(Watch, ComesThroughARestartAndTakesANewSnapshotAfterAGap) {
  EtcdCluster etcd;
  Relay relay(etcd.endpoint());
  Process watch(MusterArgv({"watch", "k", "--json", "--endpoints", relay.endpoint()}));
  ASSERT_TRUE(watch.WaitForOut("snapshot"));
  etcd.Restart();
  OutputOf(etcd.Etcdctl({"put", "k", "restarted"}));
  ASSERT_TRUE(watch.WaitForOut("restarted"));

  relay.RefuseConnections();
  relay.CutConnections();
  OutputOf(etcd.Etcdctl({"put", "k", "compacted"}));
  const Json put = Json::parse(OutputOf(etcd.Etcdctl({"put", "k", "latest", "-w", "json"})));
  OutputOf(etcd.Etcdctl({"compact", put.at("header").at("revision").dump()}));
  relay.Heal();
  ASSERT_TRUE(watch.WaitForOut("latest"));

  Words types;
  for (const Json& line : JsonLines(watch.out())) types.push_back(line.at("type"));
  EXPECT_EQ(types, (Words{"snapshot", "put", "snapshot"}));
}

}  // namespace
}  // namespace muster::test
