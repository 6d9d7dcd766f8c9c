#include <csignal>

#include "browser.h"
#include "fixture.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/records.h"

namespace muster::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::StartsWith;

class Page : public DashboardFixture {
 protected:
  void TearDown() override {
    EXPECT_THAT(browser_.errors, IsEmpty());
    if (dashboard_) {
      EXPECT_THAT(browser_.requests,
                  AllOf(Not(IsEmpty()), Each(StartsWith(dashboard_->url + "/"))));
    }
    DashboardFixture::TearDown();
  }

  ::testing::AssertionResult Shows(const std::string& selector, const std::string& text) {
    if (Eventually([&] { return browser_.Text(selector).find(text) != std::string::npos; })) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "the page shows: " << browser_.Text("body");
  }

  void UsePhone() {
    browser_.Call("Emulation.setDeviceMetricsOverride",
                  {{"width", 360}, {"height", 700}, {"deviceScaleFactor", 1}, {"mobile", true}});
  }
  int Width() { return browser_.Evaluate("document.documentElement.scrollWidth"); }

  // The record of a running job, without the cost of its nodes.
  void PutRunningJob(int size) {
    rendezvous::Roster roster;
    std::vector<Revision> records;
    const rendezvous::Settings settings{.min_peers = size, .max_peers = size};
    const std::string member = Encode(rendezvous::MemberRecord{
        .incarnation = 1, .run = 1, .generation = 1, .settings = settings});
    const Store job = store().WithPrefix(kJobPrefix);
    const PutOptions leased{.lease = job.GrantLease(10min).value().id};
    for (int rank = 0; rank < size; ++rank) {
      roster.peers.push_back({"node" + std::to_string(rank), rank});
      records.push_back(
          job.Put(rendezvous::MemberKey(roster.peers[rank].name), member, leased)->revision);
    }
    roster.read_at = records.back();
    job.Put(rendezvous::RosterKey(1), Encode(roster)).value();
    const rendezvous::State state{.lineage = 1,
                                  .phase = rendezvous::Phase::kSealed,
                                  .last_sealed = 1,
                                  .settings = settings,
                                  .retention_seconds = 600,
                                  .members = rendezvous::RevisionList(records)};
    job.Put(rendezvous::kStateKey, Encode(state)).value();
  }

  Browser browser_;
};

TEST_F(Page, FollowsAJobThroughItsRestarts) {
  browser_.Open(Start());
  ASSERT_TRUE(Shows("#jobs", "no jobs yet"));
  SetSize(2);
  Sync({"a", "b"});
  ASSERT_THAT(store().Put("/muster/v1/jobs/broken/state", "?"), IsOk());
  ASSERT_TRUE(Shows("#jobs", "unreadable"));
  browser_.Click("a[href='?job=job']");
  ASSERT_TRUE(Shows("#nodes", "b\nrank 1 · alive"));

  Fail({"a", "b"}, "b", {.rank = 1, .exit_code = 7, .stderr_tail = "\x1b[31mout of\x1b[0m memory"});
  ASSERT_TRUE(Shows("#restarts", "worker 1 on b exited with code 7"));
  ASSERT_TRUE(Shows("#restarts", "out of memory"));

  using Kind = WorkerActivity::Kind;
  node("a").master.SetActivity(node("a").round, {{.kind = Kind::kIdle}});
  ASSERT_TRUE(Shows("#activity", "Rank 0 on a is idle while others wait"));
  EXPECT_TRUE(Shows("#title", "stalled"));
  ASSERT_THAT(node("a").master.SaveStacks(node("a").round, {{{0}, "in load_batch"}}), IsOk());
  ASSERT_THAT(node("b").master.SaveStacks(node("b").round, {{{1, 2}, "in all_reduce"}}), IsOk());
  Fail({"a", "b"}, "a", {.kind = WorkerFailure::Kind::kIdle, .stalled = 5s});
  ASSERT_TRUE(Shows("#restarts summary", "worker 0 on a hangs"));
  browser_.Click("#restarts summary");
  ASSERT_TRUE(
      Shows(".stacks", "Stack of rank 0:\nin load_batch\nStack of ranks 1-2:\nin all_reduce"));

  Add("c").Start();
  ASSERT_TRUE(Shows("#nodes", "c\nspare"));
  Kill("b");
  node("a").NextChange();
  node("a").Start();
  Await({"a", "c"});
  ASSERT_TRUE(Shows("#nodes", "c\nrank 1 · alive"));
  node("c").master.SetActivity(node("c").round, {{.kind = Kind::kStraggling, .rank = 1}});
  Add("d").Start({.unfit = "its check failed"});
  EXPECT_TRUE(Shows("#nodes", "d\nquarantined"));
  EXPECT_TRUE(Shows("#nodes", "c\nrank 1 · straggling"));
  EXPECT_EQ(browser_.Evaluate("[...document.querySelectorAll('.track span')]"
                              ".map((part) => part.dataset.tone).join()"),
            "running,exit,running,hang,running,node-lost,running");
  EXPECT_THAT(browser_.Text("#time"), AllOf(HasSubstr("hang"), HasSubstr("by node\na\n")));
  EXPECT_THAT(browser_.Text("#figures"), HasSubstr("2 of 3 restarts spent"));
  EXPECT_EQ(browser_.Count(".restart[open]"), 2);  // Updates have closed neither.

  const auto background = [&](const char* scheme) {
    const Browser::Json feature = {{"name", "prefers-color-scheme"}, {"value", scheme}};
    browser_.Call("Emulation.setEmulatedMedia", {{"features", Browser::Json::array({feature})}});
    return browser_.Evaluate("getComputedStyle(document.body).backgroundColor");
  };
  EXPECT_NE(background("dark"), background("light"));
}

TEST_F(Page, UsersTextStaysTextAndFitsAPhone) {
  const std::string text =
      "<img src=x onerror=document.title=1></pre>&amp;\"'" + std::string(150, 'w');
  options_.job = text + "/?#%\xff";
  Sync({text});
  ASSERT_THAT(node(text).master.SaveStacks(node(text).round, {{{0}, text}}), IsOk());
  Fail({text}, text, {.exit_code = 1, .stderr_tail = text, .detail = "detail " + text});
  ASSERT_THAT(node(text).master.SetStatus(node(text).round, JobState::kRunning, text), IsOk());
  node(text).master.SetActivity(node(text).round, {{.detail = text}});
  UsePhone();
  browser_.Open(Start());
  ASSERT_TRUE(Shows("#jobs b", text));
  EXPECT_EQ(browser_.Count("img"), 0);
  EXPECT_EQ(Width(), 360);

  browser_.Click("a.job");
  for (const char* place : {"h1", "#title p", "#activity", "#nodes", "#restarts pre", ".stacks"}) {
    ASSERT_TRUE(Shows(place, text)) << place;
  }
  browser_.Click("details.card summary");
  EXPECT_TRUE(Shows("#events", "<img"));
  EXPECT_EQ(browser_.Count("img"), 0);
  EXPECT_EQ(Width(), 360);
}

TEST_F(Page, LogsInAndSaysWhatIsOutOfReach) {
  Sync({"a"});
  const std::string url = Start({"--listen", "0.0.0.0:0"}, {.env = {{"MUSTER_TOKEN", "secret"}}});
  browser_.password = "secret";
  browser_.Open(url + "/?job=job");
  ASSERT_TRUE(Shows("#nodes", "alive"));
  EXPECT_EQ(browser_.Text("#live"), "live");
  EXPECT_THAT(browser_.requests, Each(Not(HasSubstr("secret"))));

  relay_.Stall();
  ASSERT_TRUE(Shows("#trouble", "The store is out of reach. This is how things stood at"));
  EXPECT_TRUE(Shows("#nodes", "alive"));
  ASSERT_THAT(StopJob(store(), "job", "enough"), IsOk());
  relay_.Heal();
  ASSERT_TRUE(Shows("#title", "failed"));
  EXPECT_EQ(browser_.Text("#trouble"), "");

  browser_.Open(url + "/?job=other");
  EXPECT_TRUE(Shows("#title", "the store has no job \"other\""));
  dashboard_->process.Signal(SIGKILL);
  EXPECT_TRUE(Shows("#trouble", "The dashboard's server is out of reach"));
}

TEST_F(Page, FindsOneNodeAmong4096) {
  PutRunningJob(4'096);
  UsePhone();
  browser_.Open(Start() + "/?job=job");
  ASSERT_TRUE(Shows("#node-counts", "4,096 alive"));
  EXPECT_EQ(browser_.Count("#node-map i"), 4'096);
  EXPECT_EQ(browser_.Count(".chip"), 12);
  EXPECT_EQ(Width(), 360);

  ASSERT_THAT(store().Delete(kJobPrefix + "m/node3000"), IsOk());
  EXPECT_TRUE(Shows(".chip", "node3000\nrank 3000 · gone"));
  browser_.Click("#nodes button");
  EXPECT_EQ(browser_.Count(".chip"), 48);
  browser_.Type("#node-filter", "node4095");
  EXPECT_TRUE(Shows(".chip", "rank 4095"));
  browser_.Click("#node-map i:nth-child(78)");
  EXPECT_TRUE(Shows(".chip", "node77\n"));
  EXPECT_EQ(browser_.Count(".chip"), 1);
}

}  // namespace
}  // namespace muster::test
