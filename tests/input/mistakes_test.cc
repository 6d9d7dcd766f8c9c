// A slip in a name or a URL is never taken for another job, lock or directory, nor shows a secret.
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "base/text.h"
#include "cli/muster_command.h"
#include "muster/connect.h"
#include "muster/election.h"
#include "muster/master.h"
#include "muster/memory_store.h"
#include "support/etcd_cluster.h"
#include "support/port.h"
#include "support/temp_dir.h"

namespace muster::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using Variables = std::map<std::string, std::string>;

TEST(StrayCharacters, AreNamed) {
  const std::pair<const char*, const char*> cases[] = {{"a\r", "carriage return"},
                                                       {" a", "space"},
                                                       {"a,", "comma"},
                                                       {"a;", "semicolon"},
                                                       {"\"a\"", "quote"},
                                                       {"a'", "quote"},
                                                       {"\u201ca\u201d", "curly quote"},
                                                       {"a\u00a0b", "no-break space"},
                                                       {"a\u200bb", "zero-width space"},
                                                       {"\ufeffa", "byte order mark"}};
  for (const auto& [text, name] : cases) {
    EXPECT_THAT(core::CheckNothingStray(text).ToString(), HasSubstr(name));
  }
  for (const char* text :
       {"", "a b", "it's", "run \"two\"", "a,b;c", "caf\u00e9", "\u5b9f\u3000\u9a13"}) {
    EXPECT_TRUE(core::CheckNothingStray(text).ok()) << text;
  }
}

class Mistakes : public testing::Test {
 protected:
  RunResult Do(const Words& words) const {
    return Muster(words, {.env = {{"MUSTER_MASTER", server_.url()}}});
  }

  HttpStoreServer server_ = HttpStoreServer::Start({.listen = "127.0.0.1:0"}).value();
};

TEST_F(Mistakes, InANameAreRefused) {
  for (const std::string name : {"a\r", "\u201ca\u201d"}) {
    for (const Words& words :
         {Words{"sync", "--nnodes=1", "--job", name},
          Words{"sync", "--nnodes=1", "--job=j", "--name", name},
          Words{"run", "--job", name, "true"}, Words{"run", "--name", name, "true"},
          Words{"run", "--log-dir", name, "true"}, Words{"lock", name, "--", "true"},
          Words{"discover", name}, Words{"register", name, "a:1"},
          Words{"register", "s", "a:1", "--id", name}}) {
      EXPECT_THAT(Do(words), Fails(2, core::Quote(name) + " has a stray"));
    }
  }
  EXPECT_THAT(Do({"lock", "a/", "--", "true"}), Fails(2, "\"a/\" ends in a slash"));
  EXPECT_FALSE(Election::Create(MakeMemoryStore(), "a/").ok());
}

TEST_F(Mistakes, InADirectoryAreRefused) {
  for (const std::string& store : Words{"etcd://127.0.0.1:1", server_.url()}) {
    for (const char* directory : {"/team;", "/team;/", "/team\"", "/te\u200bam", "/team\u00a0"}) {
      EXPECT_THAT(Do({"put", "k", "v", "--master", store + directory}), Fails(2, "has a stray"));
    }
  }
  OutputOf(Do({"put", "k", "v", "--master", server_.url() + "/team\r"}));
  EXPECT_THAT(Do({"get", "/team/k"}), Prints("v\n"));
}

TEST_F(Mistakes, AJobThatIsStoredUnderOneCanBeReadAndStopped) {
  Master master =
      Master::Create(Connect(server_.url()).value(), {.job = "j\r", .min_peers = 1}).value();
  ASSERT_TRUE(master.SyncPeers().ok());
  EXPECT_THAT(OutputOf(Do({"jobs"})), HasSubstr("j\\r "));
  EXPECT_THAT(OutputOf(Do({"status", "j\r"})), HasSubstr("running"));
  EXPECT_THAT(Do({"stop", "j\r"}), Prints(""));
  EXPECT_THAT(Do({"status", "j\n"}), Fails(1, "\"j\\n\""));
}

TEST(SecretsInUrls, AreRefusedAndNotShown) {
  const auto expect_refused = [](const Words& words, const Variables& env = {}) {
    const RunResult result = Muster(words, {.env = env});
    EXPECT_EQ(result.exit_code, 2) << testing::PrintToString(words) << result;
    EXPECT_THAT(result.out + result.err, Not(HasSubstr("hunter2")));
  };
  const Words dry_run = {"run", "--dry-run", "--job=j", "--nnodes=2"};
  for (const std::string address :
       {"127.0.0.1:1?password=hunter2", "127.0.0.1:1/d#hunter2", "me:hunter2@127.0.0.1:1"}) {
    for (const std::string& url : {address, "etcd://" + address}) {
      for (const char* flag : {"--master", "--endpoints"}) expect_refused({"get", "k", flag, url});
      for (const char* flag :
           {"--master", "--endpoints", "--rdzv-endpoint", "--master-addr", "--ips"}) {
        expect_refused(Concat(dry_run, {flag, url}));
      }
      for (const char* name : {"ETCDCTL_ENDPOINTS", "PET_RDZV_ENDPOINT", "PADDLE_MASTER"}) {
        expect_refused(dry_run, {{name, url}});
      }
    }
    expect_refused({"get", "k"}, {{"ETCDCTL_ENDPOINTS", address}});
    // In the wrong place.
    expect_refused({"etcd://" + address, "get", "k"});
    expect_refused(Concat(dry_run, {"--rdzv-backend", "etcd://" + address}));
  }
  expect_refused({"serve", "--listen", "127.0.0.1:0?password=hunter2"});
  expect_refused({"serve", "--listen", "http://me:hunter2@127.0.0.1:0"});
}

// Each worker ends only once all three have started.
void ExpectThreeRunAtOnce(const std::string& master) {
  const TempDir dir;
  const std::string script = "touch $0/$$; until [ $(ls $0 | wc -l) = 3 ]; do sleep 0.02; done";
  std::deque<Process> tasks;
  for (int task = 0; task < 3; ++task) {
    tasks.emplace_back(
        MusterArgv({"run", "--nnodes=1", "--host=127.0.0.1", "sh", "-c", script, dir.path()}),
        ProcessOptions{.env = {{"MUSTER_MASTER", master},
                               {"SLURM_JOB_ID", "7"},
                               {"SLURM_STEP_ID", "0"},
                               {"SLURM_STEP_NODELIST", "localhost"},
                               {"SLURMD_NODENAME", "localhost"},
                               {"SLURM_NODEID", "0"},
                               {"SLURM_LOCALID", std::to_string(task)}}});
  }
  for (Process& task : tasks) EXPECT_EQ(task.Wait(), 0) << master << task.err();
}

TEST_F(Mistakes, LoneRunsThatShareASchedulersIdAllRun) {
  const EtcdCluster etcd;
  const Port unused;
  for (const std::string& master :
       Words{etcd.url(), server_.url(), "127.0.0.1:" + std::to_string(unused.number()), ""}) {
    ExpectThreeRunAtOnce(master);
  }
}

}  // namespace
}  // namespace muster::test
