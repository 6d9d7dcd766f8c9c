#include <csignal>
#include <list>
#include <regex>

#include "../http/raw_client.h"
#include "fixture.h"
#include "support/temp_dir.h"

namespace muster::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class Server : public DashboardFixture {};

RunResult Promtool(const Words& words, const std::string& input = "") {
  const char* script = R"(PATH=$PATH:${XDG_CACHE_HOME:-$HOME/.cache}/muster; exec promtool "$@")";
  return Run(Concat({"bash", "-c", script, "promtool"}, words), {.input = input});
}

std::string Scrape(const std::string& url) { return Ask(url, "GET /metrics").substr(4); }

bool Reports(const std::string& url, const std::string& line) {
  return Eventually([&] { return Scrape(url).find("\n" + line + "\n") != std::string::npos; });
}

double ValueIn(const std::string& metrics, const std::string& series) {
  const std::size_t at = metrics.find("\n" + series + " ");
  return at == std::string::npos ? -1 : std::stod(metrics.substr(at + series.size() + 2));
}

TEST_F(Server, ListensOnLoopbackByDefaultAndEndsOnASignal) {
  const std::string url = Start({});
  const RunningDashboard second({"--master", "memory://"});
  EXPECT_EQ(dashboard_->process.out(), url + "\n");
  EXPECT_NE(second.url, url);
  EXPECT_THAT(Ask(url, "GET /"), StartsWith("200 <!doctype html>"));
  EXPECT_TRUE(Reports(second.url, "muster_store_up 1"));
  dashboard_->process.Signal(SIGTERM);
  EXPECT_EQ(dashboard_->process.Wait(), 0);
}

TEST_F(Server, RefusesBadInput) {
  const std::string url = Start();
  const auto listen = [](const std::string& where) {
    return Muster({"dashboard", "--master", "memory://", "--listen", where});
  };
  EXPECT_THAT(listen("nonsense"), Fails(2, "is not HOST:PORT"));
  EXPECT_THAT(listen(AddressOf(url)), Fails(2, "in use"));
  EXPECT_THAT(Muster({"dashboard"}), Fails(2, "no store is named"));
  EXPECT_THAT(Ask(url, "GET /api/job?job="), StartsWith("400 the job id"));
  EXPECT_THAT(Ask(url, "GET /api/job?job=" + std::string(256, 'j')), StartsWith("400 the job id"));
  EXPECT_THAT(Ask(url, "GET /api/stacks?job=j&generation=x"), StartsWith("400 the generation"));
  EXPECT_THAT(Ask(url, "GET /api/job?job=%zz%"), HasSubstr(R"("state":"missing")"));
  EXPECT_THAT(Ask(url, "POST /api/jobs"), StartsWith("405 "));
  EXPECT_THAT(Ask(url, "GET /other"), StartsWith("404 "));
}

TEST_F(Server, WithoutATokenAnswersOnlyToItsOwnNames) {
  const std::string url = Start();
  for (const std::string host : {"localhost:8000", "LOCALHOST", "127.0.0.1:1", "[::1]:9479"}) {
    EXPECT_THAT(Ask(url, "GET /metrics", "", "Host: " + host + "\r\n"), StartsWith("200 ")) << host;
  }
  for (const std::string host : {"other.test:9479", "localhost.other.test", "127.0.0.1.test"}) {
    EXPECT_THAT(Ask(url, "GET /metrics", "", "Host: " + host + "\r\n"), StartsWith("403 ")) << host;
  }
}

TEST_F(Server, BeyondLoopbackNeedsTheHomeToken) {
  const TempDir home;
  const std::string url =
      Start({"--listen", "0.0.0.0:0", "--log-level", "debug"}, {.env = {{"HOME", home.path()}}});
  std::string token = ReadFile(home / ".config/muster/token");
  ASSERT_GT(token.size(), 16);
  token.pop_back();
  for (const std::string path : {"/", "/metrics", "/api/jobs", "/api/job?job=j"}) {
    EXPECT_THAT(Ask(url, "GET " + path), StartsWith("401 ")) << path;
    EXPECT_THAT(Ask(url, "GET " + path, "", "Authorization: Bearer x" + token.substr(1) + "\r\n"),
                StartsWith("401 "));
    EXPECT_THAT(
        Ask(url, "GET " + path, "", "Host: a.test\r\nAuthorization: Bearer " + token + "\r\n"),
        StartsWith("200 "));
  }
  EXPECT_THAT(dashboard_->process.out() + dashboard_->process.err(), Not(HasSubstr(token)));
}

TEST_F(Server, AGivenTokenIsNeededOnLoopbackToo) {
  const TempDir folder;
  const std::string url =
      Start({"--listen", "127.0.0.1:0", "--token-file", folder.Write("token", "a:b\n")});
  EXPECT_THAT(Ask(url, "GET /"), StartsWith("401 "));
  // "u:a:b", "u:a:c", and no Base64 at all.
  EXPECT_THAT(Ask(url, "GET /", "", "Authorization: Basic dTphOmI=\r\n"), StartsWith("200 "));
  EXPECT_THAT(Ask(url, "GET /", "", "Authorization: Basic dTphOmM=\r\n"), StartsWith("401 "));
  EXPECT_THAT(Ask(url, "GET /", "", "Authorization: Basic !\r\n"), StartsWith("401 "));
}

TEST_F(Server, NoAuthOpensThePageWhileTheStoreGetsItsToken) {
  const auto master = HttpStoreServer::Start({.listen = "127.0.0.1:0", .token = "secret"}).value();
  const RunningDashboard open({"--master", master.url(), "--listen", "0.0.0.0:0", "--no-auth"},
                              {.env = {{"MUSTER_TOKEN", "secret"}}});
  EXPECT_TRUE(Reports(open.url, "muster_store_up 1"));
  EXPECT_TRUE(open.process.WaitForErr("without a token"));
}

TEST_F(Server, MetricsTellWhereTheTimeWentAndPassPromtool) {
  SetSize(2);
  Sync({"a", "b"});
  Fail({"a", "b"}, "b", {.rank = 1, .exit_code = 7, .stalled = 1h});
  node("a").master.SetActivity(node("a").round, {{.kind = WorkerActivity::Kind::kBusy}});
  Add("spare").Start();
  AwaitWaiting({"spare"});
  ASSERT_TRUE(Eventually([&] { return !Status().activity.empty(); }));
  for (const std::string id : {"q\"\\\né", "\xff", "\xef\xbf\xbd%FF"}) {
    options_ = {.job = id};
    Sync({"of " + id});
  }
  ASSERT_THAT(store().Put("/muster/v1/jobs/broken/state", "?"), IsOk());
  const Revision before = store().CurrentRevision().value();

  const std::string metrics = Scrape(Start());
  const RunResult check = Promtool({"check", "metrics"}, metrics);
  EXPECT_EQ(check.exit_code, 0) << check;
  const std::pair<std::string, double> kExpected[] = {
      {"muster_store_up", 1},
      {R"(muster_job_state{job_id="job",state="running"})", 1},
      {R"(muster_job_state{job_id="job",state="failed"})", 0},
      {R"(muster_job_state{job_id="broken",state="unreadable"})", 1},
      {R"(muster_job_generation{job_id="job"})", 2},
      {R"(muster_job_restarts{job_id="job"})", 1},
      {R"(muster_job_nodes{job_id="job",state="alive"})", 2},
      {R"(muster_job_nodes{job_id="job",state="waiting"})", 1},
      {R"(muster_job_lost_seconds{job_id="job",cause="hang"})", 0},
      {R"(muster_job_generation{job_id="q\"\\\né"})", 1},
      {"muster_job_generation{job_id=\"\uFFFD%FF\"}", 1},
      {"muster_job_generation{job_id=\"\uFFFD%EF%BF%BD%25FF\"}", 1}};
  for (const auto& [series, value] : kExpected)
    EXPECT_EQ(ValueIn(metrics, series), value) << series;
  const double lost = GetJobStatus(store(), "job")->time.lost().count() / 1000.0;
  EXPECT_GT(lost, 0);
  EXPECT_EQ(ValueIn(metrics, R"(muster_job_lost_seconds{job_id="job",cause="exit"})"), lost);
  EXPECT_EQ(ValueIn(metrics, R"(muster_job_node_lost_seconds{job_id="job",node="b"})"), lost);
  EXPECT_THAT(metrics, HasSubstr(R"(time_seconds{job_id="job",node="a",rank="0",kind="busy"})"));
  EXPECT_EQ(store().CurrentRevision().value(), before);

  const std::string rules = ReadFile(PROMETHEUS_EXAMPLES_PATH "/alerts.yml");
  const std::regex name("muster_\\w+");
  for (std::sregex_iterator used(rules.begin(), rules.end(), name), end; used != end; ++used) {
    EXPECT_THAT(metrics, HasSubstr("# TYPE " + used->str() + " "));
  }
}

TEST(Prometheus, TheExamplesAreValidAndEachAlertFires) {
  const RunResult config =
      Promtool({"check", "config", "--syntax-only", PROMETHEUS_EXAMPLES_PATH "/prometheus.yml"});
  EXPECT_EQ(config.exit_code, 0) << config;
  const RunResult alerts = Promtool({"test", "rules", TESTDATA_PATH "/alerts_test.yml"});
  EXPECT_EQ(alerts.exit_code, 0) << alerts;
}

TEST_F(Server, ManyRequestsShareOneRead) {
  Sync({"a"});
  const std::string url = Start();
  const auto began = std::chrono::steady_clock::now();
  EXPECT_EQ(relay_.stats().connections, 0);
  std::list<RawClient> clients;
  for (int i = 0; i < 100; ++i) {
    for (const std::string path : {"/metrics", "/api/jobs", "/api/job?job=job"}) {
      clients.emplace_back(url).Send("GET " + path + " HTTP/1.0\r\n\r\n");
    }
  }
  for (const RawClient& client : clients) EXPECT_THAT(client.Read(), HasSubstr("\"running\""));
  // Each read of an embedded master has a connection of its own: one for the list, one for the job.
  EXPECT_LE(relay_.stats().connections, 2 * (1 + (std::chrono::steady_clock::now() - began) / 1s));
}

TEST_F(Server, FollowsALimitedNumberOfJobsAtOnce) {
  const std::string url = Start();
  relay_.Stall();
  std::list<RawClient> clients;
  for (int i = 0; i < 300; ++i) {
    clients.emplace_back(url).Send("GET /api/job?job=" + std::to_string(i) + " HTTP/1.0\r\n\r\n");
  }
  EXPECT_THAT(clients.back().Read(), HasSubstr("256 jobs and rounds at most"));
  relay_.Heal();
  EXPECT_TRUE(Eventually(
      [&] { return Ask(url, "GET /api/job?job=new").find("missing") != std::string::npos; }));
}

TEST_F(Server, OutlastsAnEtcdThatHangs) {
  const TestEtcd etcd;
  Relay relay(etcd.endpoints()[0]);
  store_ = muster::Connect(etcd.url()).value();
  Sync({"a"});
  RunningDashboard dashboard(
      {"--master", "etcd://" + relay.endpoint() + etcd.prefix(), "--listen", "127.0.0.1:0"});
  const std::string running = R"(muster_job_state{job_id="job",state="running"} 1)";
  EXPECT_TRUE(Reports(dashboard.url, running));

  relay.Stall();
  EXPECT_TRUE(Reports(dashboard.url, "muster_store_up 0"));
  const std::string metrics = Scrape(dashboard.url);
  EXPECT_THAT(metrics, Not(HasSubstr("muster_job")));
  EXPECT_EQ(Promtool({"check", "metrics"}, metrics).exit_code, 0);
  EXPECT_THAT(Ask(dashboard.url, "GET /"), StartsWith("200 "));
  EXPECT_THAT(Ask(dashboard.url, "GET /api/jobs"),
              AllOf(HasSubstr(R"("unreachable":true)"), HasSubstr(R"("state":"running")")));
  relay.Heal();
  EXPECT_TRUE(Reports(dashboard.url, running));

  relay.Stall();
  EXPECT_TRUE(Reports(dashboard.url, "muster_store_up 0"));
  dashboard.process.Signal(SIGINT);
  EXPECT_EQ(dashboard.process.Wait(), 0);
  Disconnect();
}

TEST_F(Server, DoesNotKeepTheMastersHostWaiting) {
  const std::string url = Start();
  EXPECT_TRUE(Reports(url, "muster_store_up 1"));
  auto drained = InBackground([&] { return master_.Drain(kPatient); });
  while (drained.wait_for(10ms) == std::future_status::timeout) Scrape(url);
  EXPECT_THAT(drained.get(), IsOk());
}

}  // namespace
}  // namespace muster::test
