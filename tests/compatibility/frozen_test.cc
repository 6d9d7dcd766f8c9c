// Runs what is in frozen/: the promises that were made to the users of version 0.1.
#include <gtest/gtest.h>

#include <list>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "muster/connect.h"
#include "muster/http_server.h"
#include "muster/master.h"
#include "support/etcd_cluster.h"

namespace muster::test {
namespace {

TEST(Frozen, FilesAreUnedited) {
  const RunResult result = test::Run(
      {"sh", "-c", "cd \"$0\" && LC_ALL=C && sha256sum * | diff - ../frozen.sha256", FROZEN_PATH});
  EXPECT_EQ(result.exit_code, 0) << "Users rely on these files. Mend the library, and put what is "
                                    "new in a new file.\n"
                                 << result;
}

TEST(Frozen, TheWholeApiWorks) {
  const EtcdCluster etcd;
  const TempDir dir;
  const RunResult result = test::Run({COMPATIBILITY_PUBLIC_API_PATH, etcd.endpoint(), dir.path()});
  EXPECT_EQ(result.exit_code, 0) << result;
}

TEST(Frozen, CommandLinesAreAccepted) {
  const EtcdCluster etcd;
  const HttpStoreServer master = HttpStoreServer::Start({.listen = "127.0.0.1:0"}).value();
  const TempDir dir;
  const EtcdCluster secure({.client_certificates = true, .login = true});
  const Certificates& files = secure.certificates();
  const std::map<std::string, std::string> places = {
      {"@URL@", master.url()},
      {"@ETCD@", etcd.endpoint()},
      {"@DIR@", dir.path()},
      {"@CA@", files.ca},
      {"@CERT@", files.client_cert},
      {"@KEY@", files.client_key},
      {"@SECURE@", secure.endpoint()},
      {"@PASSWORD@", kRootPassword},
      {"@SECRET@", dir.Write("secret", kRootPassword)}};

  std::list<std::pair<std::string, Process>> lasting;
  int lines = 0;
  std::istringstream text(ReadFile(FROZEN_PATH "/command_lines.txt"));
  for (std::string line; std::getline(text, line);) {
    if (line.empty() || line[0] == '#') continue;
    ++lines;
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    std::vector<std::string> argv = {"env"};
    bool in_variables = true;
    for (auto word = words.begin() + 1; word != words.end(); ++word) {
      if (in_variables && !absl::ascii_isupper(word->front())) {
        in_variables = false;
        argv.emplace_back(MUSTER_CLI_PATH);
      }
      argv.push_back(absl::StrReplaceAll(*word, places));
    }
    if (words[0] == "&") {
      lasting.emplace_back(line, argv);
      continue;
    }
    const RunResult result = test::Run(argv);
    EXPECT_EQ(result.exit_code, std::stoi(words[0])) << line << '\n' << result;
  }
  EXPECT_GT(lines, 30);
  for (auto& [line, process] : lasting) EXPECT_TRUE(process.Running()) << line << process.err();
}

TEST(Frozen, JsonKeepsItsFields) {
  const EtcdCluster etcd;
  int fields = 0;
  std::istringstream text(ReadFile(FROZEN_PATH "/json_fields.txt"));
  for (std::string line; std::getline(text, line);) {
    if (line.empty() || line[0] == '#') continue;
    const std::pair<std::string, std::string> sides = absl::StrSplit(line, " =>");
    std::vector<std::string> argv = absl::StrSplit(sides.first, ' ');
    argv.insert(argv.begin(), {MUSTER_CLI_PATH, "--master", etcd.url()});
    Process command(argv);
    std::istringstream names(sides.second);
    for (std::string name; names >> name; ++fields) {
      EXPECT_TRUE(command.WaitForOut('"' + name + "\":")) << name << " of " << sides.first;
    }
    command.Wait();
  }
  EXPECT_GT(fields, 40);
}

TEST(NewerFormat, IsNotTakenForAJobThatIsNotRunning) {
  const EtcdCluster etcd;
  const std::string version_2 = std::string("\155\165\002\123\265\070\146\172", 8);
  ASSERT_TRUE(Connect(etcd.url())->Put("/muster/v1/jobs/j/state", version_2).ok());
  for (const char* command : {"stop", "restart"}) {
    const RunResult result = test::Run({MUSTER_CLI_PATH, command, "j", "--master", etcd.url()});
    EXPECT_EQ(result.exit_code, 2) << result;
    EXPECT_NE(result.err.find("upgrade"), std::string::npos) << result;
  }
}

TEST(Frozen, ALaunchersValueIsUnderstood) {
  const EtcdCluster etcd;
  const std::string value(absl::StripAsciiWhitespace(ReadFile(FROZEN_PATH "/launcher_value.txt")));
  Master old =
      Master::Create(Connect(etcd.url()).value(), {.job = "j", .name = "a", .min_peers = 2})
          .value();
  const Process node({MUSTER_CLI_PATH, "run", "--master", etcd.url(), "--job", "j", "--nnodes", "2",
                      "--name", "b", "--host", "192.0.2.2", "--", "sh", "-c",
                      "echo $RANK of $WORLD_SIZE at $MASTER_ADDR:$MASTER_PORT"});
  ASSERT_TRUE(old.SyncPeers({.value = value, .call = {.timeout = kPatience}}).ok());
  EXPECT_TRUE(node.WaitForOut("2 of 3 at 192.0.2.1:41237")) << node.out() << node.err();
}

}  // namespace
}  // namespace muster::test
