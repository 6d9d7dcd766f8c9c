// Keys that muster did not write, or that were damaged since.
#include "rendezvous/format/records.h"

#include "muster/election.h"
#include "muster/lock.h"
#include "muster/parameter_servers.h"
#include "muster/registry.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/job_fixture.h"

namespace muster::test {
namespace {

using rendezvous::RosterKey;

MUSTER_JOB_SUITE(Foreign);

auto NamesDamaged(const std::string& key, const std::string& why = "") {
  return FailsAs(absl::IsDataLoss, kJobPrefix + key + "\" is damaged: " + why);
}

TEST_P(Foreign, StatusNamesEachRecordThatIsDamaged) {
  Sync({"a"});
  ASSERT_THAT(node("a").master.ReportFailure(node("a").round, {.exit_code = 7}), IsOk());
  Sync({"a"});
  ASSERT_THAT(node("a").master.SetStatus(node("a").round, JobState::kRunning, "note"), IsOk());
  nodes_.clear();
  const Store job = store().WithPrefix(kJobPrefix);
  for (const std::string& key :
       Names{"note", "log/00", RosterKey(2), rendezvous::FirstFailureKey(1),
             rendezvous::LastFailureKey(1), "state"}) {
    const std::string good = job.Get(key).value().kv.value().value;
    std::string flipped = good;
    flipped[good.size() / 2] ^= 1;
    for (const std::string& bad : Names{"", "{}", flipped, good.substr(0, good.size() - 1),
                                        good + "\n", Encode(rendezvous::Gathered())}) {
      ASSERT_THAT(job.Put(key, bad), IsOk());
      EXPECT_THAT(GetJobStatus(store(), "job"), NamesDamaged(key));
    }
    ASSERT_THAT(job.Put(key, good), IsOk());
    EXPECT_EQ(Status().generation, 2);
  }
}

TEST_P(Foreign, ARosterThatDoesNotFitItsRoundIsNoAnswer) {
  SetSize(2);
  Sync({"a", "b"});
  const auto status_with = [&](const Names& names) {
    rendezvous::Roster roster;
    for (const std::string& name : names) roster.peers.push_back({name});
    store().Put(kJobPrefix + RosterKey(1), Encode(roster)).value();
    return GetJobStatus(store(), "job");
  };
  EXPECT_THAT(status_with({"a", "a"}), NamesDamaged(RosterKey(1), "it lists a name twice"));
  EXPECT_THAT(status_with({"a", ""}), NamesDamaged(RosterKey(1), "it lacks a name"));
  EXPECT_THAT(status_with({}), NamesDamaged(RosterKey(1), "it lacks a name"));
  // With no node left, none can see the damage first and end the round.
  ASSERT_THAT(status_with({"a", "b"}), IsOk());
  nodes_.clear();
  EXPECT_THAT(status_with({"a"}), NamesDamaged(RosterKey(1), "it is another round's"));
  ASSERT_THAT(store().Delete(kJobPrefix + RosterKey(1)), IsOk());
  EXPECT_THAT(GetJobStatus(store(), "job"), NamesDamaged(RosterKey(1), "it is missing"));
}

TEST_P(Foreign, AnOverwrittenRosterGivesNoPeers) {
  const Round& round = Add("a").Start({.rank_only = true}).Await();
  const rendezvous::Roster other{.peers = {{"a", 0, "another value"}}};
  ASSERT_THAT(store().Put(kJobPrefix + RosterKey(1), Encode(other)), IsOk());
  EXPECT_THAT(node("a").master.GetPeers(round), NamesDamaged(RosterKey(1), "it was overwritten"));
}

TEST_P(Foreign, AnAllGatherOfAnotherSizeIsNoAnswer) {
  SetSize(2);
  Sync({"a", "b"});
  const std::string key = rendezvous::DataPrefix(1) + "g/x/0/out";
  ASSERT_THAT(store().Put(kJobPrefix + key, Encode(rendezvous::Gathered{.values = {"v"}})), IsOk());
  EXPECT_THAT(node("b").master.AllGather(node("b").round, "x", "v", kPatient),
              NamesDamaged(key, "it is another round's"));
}

TEST_P(Foreign, AStrayMarkDoesNotCompleteAJob) {
  Sync({"a"});
  for (const std::string key : {"m-done/1", "m-done/00", "m-done/-0", "m-done/x"}) {
    ASSERT_THAT(store().Put(kJobPrefix + key, ""), IsOk());
    EXPECT_THAT(GetJobStatus(store(), "job"), NamesDamaged(key));
    ASSERT_THAT(store().Delete(kJobPrefix + key), IsOk());
  }
  ASSERT_THAT(store().Put(kJobPrefix + "m-done/1", ""), IsOk());
  ASSERT_THAT(StopJob(store(), "job"), IsOk());
  EXPECT_EQ(node("a").NextChange().job_state, JobState::kFailed);
}

TEST_P(Foreign, AChairThatWasCopiedWithoutItsLeaseIsNotWaitedFor) {
  ASSERT_THAT(store().Put(kJobPrefix + "state-chair", Encode(rendezvous::Note{"old"})), IsOk());
  EXPECT_THAT(Add("a").Start().Result(), NamesDamaged("state-chair", "it has no lease"));
}

TEST_P(Foreign, AMemberThatWasCopiedWithoutItsLeaseGetsNoRank) {
  SetSize(2);
  const rendezvous::MemberRecord ghost{.run = 1, .generation = 1, .settings = {2, 2}};
  ASSERT_THAT(store().Put(kJobPrefix + "m/ghost", Encode(ghost)), IsOk());
  EXPECT_THAT(Add("a").Start().Result(), NamesDamaged("m/ghost", "it has no lease"));
}

TEST_P(Foreign, AFewBytesCannotStandForMillionsOfRefusals) {
  const rendezvous::Refusal refusal{absl::AbortedError(""),
                                    rendezvous::RevisionList(std::vector<Revision>(32'768, 1))};
  ASSERT_THAT(store().Put(kJobPrefix + "state-refusals", Encode(rendezvous::Refusals(99, refusal))),
              IsOk());
  EXPECT_THAT(Add("a").Start().Result(), NamesDamaged("state-refusals"));
}

TEST_P(Foreign, ALaterReleasesCauseIsARestartButVersionZeroIsNobodys) {
  const rendezvous::State state{.generation = 2,
                                .last_sealed = 1,
                                .cause = {.kind = rendezvous::Cause::Kind{99}, .peer = "b"}};
  std::string record = Encode(state);
  ASSERT_THAT(store().Put(kJobPrefix + "state", record), IsOk());
  EXPECT_EQ(Status().message, "b asked for a restart");
  record = std::string("\155\165\000\123\067\132\120\110", 8);  // No fields, and a right checksum.
  ASSERT_THAT(store().Put(kJobPrefix + "state", record), IsOk());
  EXPECT_THAT(GetJobStatus(store(), "job"), NamesDamaged("state", "muster did not write it"));
}

TEST_P(Foreign, ALongKeyIsNamedInFull) {
  const std::string key = "/muster/v1/jobs/" + std::string(255, 'j') + "/state";
  ASSERT_THAT(store().Put(key, "x"), IsOk());
  EXPECT_THAT(GetJobStatus(store(), std::string(255, 'j')), FailsAs(absl::IsDataLoss, key + '"'));
}

TEST_P(Foreign, ALockOrElectionNamesAKeyThatIsNoContenders) {
  const Lock lock = Lock::Create(store(), "x").value();
  const Election election = Election::Create(store(), "x").value();
  const LeaseId live = store().GrantLease(10min).value().id;
  for (const auto& [key, lease] : std::map<std::string, LeaseId>{{"x/config", LeaseId::kNone},
                                                                 {"x/1f", LeaseId::kNone},
                                                                 {"x/", live},
                                                                 {"x/node1:80", live}}) {
    ASSERT_THAT(store().Put(key, "theirs", {.lease = lease}), IsOk());
    const auto names_it = FailsAs(absl::IsDataLoss, "/" + key + "\" is no contender's");
    EXPECT_THAT(lock.Acquire().status(), names_it);
    EXPECT_THAT(lock.TryAcquire().status(), names_it);
    EXPECT_THAT(election.Campaign("me").status(), names_it);
    EXPECT_THAT(election.GetLeader().status(), names_it);
    EXPECT_THAT(election.WaitForLeader().status(), names_it);
    EXPECT_EQ(store().Delete(key).value().deleted, 1);
    ASSERT_TRUE(Eventually([&] { return store().GetPrefix("x/").value().kvs.empty(); }));
  }
  EXPECT_THAT(lock.Acquire({.call = kPatient}).status(), IsOk());
}

TEST_P(Foreign, AnElectionsSubscriberHearsOfItAndGoesOn) {
  ASSERT_THAT(store().Put("x/config", "theirs"), IsOk());
  std::atomic<absl::StatusCode> last = absl::StatusCode::kUnknown;
  const Subscription subscription =
      Election::Create(store(), "x")
          ->Subscribe([&](const absl::StatusOr<std::optional<Leader>>& leader) {
            last = leader.status().code();
          });
  EXPECT_TRUE(Eventually([&] { return last == absl::StatusCode::kDataLoss; }));
  ASSERT_THAT(store().Delete("x/config"), IsOk());
  EXPECT_TRUE(Eventually([&] { return last == absl::StatusCode::kOk; }));
}

TEST_P(Foreign, ARegistryListsNoneAndNamesItWhenAWaitFails) {
  const Registry registry = Registry::Create(store(), "api").value();
  ASSERT_THAT(store().Put("api/node1:80\n", "id"), IsOk());
  EXPECT_EQ(registry.List().value().size(), 0);
  EXPECT_TRUE(Eventually([&] {
    return testing::Value(
        registry.WaitFor(1, {.timeout = 200ms}),
        FailsAs(absl::IsDeadlineExceeded, R"("api/node1:80\n" names no address)"));
  }));
}

TEST_P(Foreign, AParameterServerDoesNotWaitForAnIndexThatHoldsNoAddress) {
  const ParameterServers servers(store());
  ASSERT_THAT(store().Put("/ps_desired", "\x1b"), IsOk());
  EXPECT_THAT(servers.Claim("a:1").status(), FailsAs(absl::IsInvalidArgument, "\"/ps_desired\""));
  ASSERT_THAT(store().Put("/ps_desired", "1"), IsOk());
  ASSERT_THAT(store().Put("/ps/0", "{}"), IsOk());
  EXPECT_THAT(servers.Claim("a:1").status(), FailsAs(absl::IsInvalidArgument, "\"/ps/0\""));
  EXPECT_THAT(servers.WaitForAll(), FailsAs(absl::IsInvalidArgument, "\"/ps/0\""));
}

}  // namespace
}  // namespace muster::test
