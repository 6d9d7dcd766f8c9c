#include <sys/stat.h>

#include <filesystem>
#include <future>

#include "fixture.h"
#include "support/etcd_proxy.h"

namespace muster::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::SizeIs;

class Membership : public Administered {
 protected:
  // Two members need etcd's own election timeout on a busy machine.
  explicit Membership(bool login = false)
      : Administered({.login = login, .election_timeout = 1s}) {}

  MemberInfo Member(std::uint64_t id) const {
    for (const MemberInfo& member : Must(direct_.ListMembers())) {
      if (member.id == id) return member;
    }
    throw std::runtime_error("no such member");
  }

  std::uint64_t StartLearner() {
    const std::uint64_t id = Must(direct_.AddLearner({newcomer_.peer_url()})).id;
    newcomer_.Start(first_);
    EXPECT_TRUE(Eventually([&] { return Member(id).name == "newcomer"; }));
    return id;
  }

  const MemberInfo first_ = Must(direct_.ListMembers()).at(0);
  Newcomer newcomer_;
};

TEST_F(Membership, AVoterIsAddedLeadsAndEndsWhenRemoved) {
  auto started = std::async(std::launch::async, [&] {
    EXPECT_TRUE(Eventually([&] { return relay_.stats().replies_dropped == 1; }));
    newcomer_.Start(first_);
  });
  const MemberInfo added = Must(
      LosingReply(newcomer_.peer_url(), [&] { return admin_.AddMember({newcomer_.peer_url()}); }));
  started.get();
  EXPECT_FALSE(added.learner);
  EXPECT_THAT(Must(admin_.ListMembers()), SizeIs(2));
  EXPECT_THAT(admin_.AddMember({newcomer_.peer_url()}), FailsWith(absl::IsAlreadyExists, "URLs"));

  const auto leader = [&] { return Must(direct_.Status(cluster_.endpoint())).leader_id; };
  ASSERT_TRUE(Eventually([&] { return !Member(added.id).urls.empty(); }));
  // The newcomer is not among the client's endpoints, so it is found by what it advertises.
  ASSERT_THAT(admin_.MoveLeader(added.id), Succeeds());
  ASSERT_THAT(admin_.MoveLeader(first_.id), Succeeds());
  EXPECT_EQ(leader(), first_.id);
  EXPECT_THAT(LosingReply(Varint(added.id), [&] { return admin_.MoveLeader(added.id); }),
              Succeeds());
  EXPECT_EQ(leader(), added.id);
  EXPECT_THAT(admin_.MoveLeader(added.id), Succeeds());
  EXPECT_THAT(admin_.MoveLeader(7), FailsWith(absl::IsFailedPrecondition, "bad leader transferee"));

  const Revision revision = Must(client_.Put("k", "v")).revision;
  EXPECT_EQ(Must(admin_.HashKeys(cluster_.endpoint(), revision)),
            Must(admin_.HashKeys(newcomer_.endpoint(), revision)));

  // etcd refuses this for the first seconds, as an "unhealthy cluster", which is waited out.
  ASSERT_THAT(admin_.MoveLeader(first_.id), Succeeds());
  ASSERT_THAT(admin_.RemoveMember(added.id), Succeeds());
  EXPECT_THAT(Must(admin_.ListMembers()), SizeIs(1));
  EXPECT_TRUE(newcomer_.process().Wait());
}

TEST_F(Membership, LostRepliesToAddUpdateAndRemoveGiveTheTrueAnswer) {
  const std::string url = newcomer_.peer_url();
  const MemberInfo added = Must(LosingReply(url, [&] { return admin_.AddLearner({url}); }));
  EXPECT_TRUE(Member(added.id).learner);
  EXPECT_THAT(added.peer_urls, ElementsAre(url));
  EXPECT_THAT(admin_.AddLearner({url}), FailsWith(absl::IsAlreadyExists, "AddLearner"));
  EXPECT_THAT(admin_.PromoteMember(added.id), FailsWith(absl::IsFailedPrecondition, "in sync"));

  const Port port;
  const Strings both = {first_.peer_urls[0], "http://" + port.address()};
  EXPECT_THAT(admin_.UpdateMember(added.id, {both[1]}),
              FailsWith(absl::IsFailedPrecondition, "learner"));
  EXPECT_THAT(LosingReply(both[1], [&] { return admin_.UpdateMember(first_.id, both); }),
              Succeeds());
  EXPECT_THAT(Member(first_.id).peer_urls, ::testing::UnorderedElementsAreArray(both));
  EXPECT_THAT(admin_.UpdateMember(first_.id, both), Succeeds());

  EXPECT_THAT(LosingReply(Varint(added.id), [&] { return admin_.RemoveMember(added.id); }),
              Succeeds());
  EXPECT_THAT(admin_.RemoveMember(added.id), FailsWith(absl::IsNotFound, "no such member"));
  for (const char* method : {"MemberAdd", "MemberUpdate", "MemberRemove"}) {
    EXPECT_EQ(Requests(method), 1) << method;
  }
}

TEST_F(Membership, ALearnerIsPromotedThroughALostReply) {
  const std::uint64_t id = StartLearner();
  // A refusal whose reply is lost is an unknown outcome, and the learner may still be behind.
  ASSERT_TRUE(Eventually([&] {
    const absl::Status promoted = LosingReply(Varint(id), [&] { return admin_.PromoteMember(id); });
    EXPECT_EQ(promoted.ok(), !Member(id).learner);
    EXPECT_TRUE(promoted.ok() || IsOutcomeUnknown(promoted)) << promoted;
    return promoted.ok();
  }));
  EXPECT_THAT(admin_.PromoteMember(id), Succeeds());
  EXPECT_THAT(admin_.PromoteMember(7), FailsWith(absl::IsNotFound, "no such member"));
}

class MembershipWithLogin : public Membership {
 protected:
  MembershipWithLogin() : Membership(/*login=*/true) {}
};

TEST_F(MembershipWithLogin, HealthWorksForAUserWhoIsNotRootAndShowsALearner) {
  cluster_.AddUser("team", "secret", "/team/");
  StartLearner();
  const auto health = [&](const char* user, const char* format) {
    return test::Run({MUSTER_CLI_PATH, "health", format, "--endpoints",
                      cluster_.endpoint() + ";" + newcomer_.endpoint()},
                     {.env = {{"ETCDCTL_USER", user}}});
  };
  ASSERT_TRUE(Eventually([&] { return health("team:secret", "--json").exit_code == 0; }))
      << health("team:secret", "--json");
  for (const char* user : {"team:secret", "root:root-secret"}) {
    EXPECT_THAT(
        OutputOf(health(user, "--timeout=30s")),
        ContainsRegex(cluster_.endpoint() + " +healthy .*" + newcomer_.endpoint() + " +learner "));
    EXPECT_THAT(OutputOf(health(user, "--json")),
                ContainsRegex("\"learner\":false.*\"learner\":true"));
  }
  EXPECT_THAT(health("team:wrong", "--json").out, HasSubstr("invalid user ID or password"));
}

class Upkeep : public Administered {
 protected:
  explicit Upkeep(ClusterOptions options = {}) : Administered(std::move(options)) {}

  void Fill(int megabytes) const {
    for (int i = 0; i < megabytes; ++i) {
      Must(client_.Put("big" + std::to_string(i), std::string(1'000'000, 'x')));
    }
  }
  Strings Files() const {
    Strings names;
    for (const auto& file : std::filesystem::directory_iterator(dir_.path())) {
      names.push_back(file.path().filename());
    }
    return names;
  }

  TempDir dir_;
  const std::string path_ = dir_ / "backup.db";
};

TEST_F(Upkeep, BadArgumentsAreRefusedAndShowNoPassword) {
  const std::uint64_t id = Must(admin_.ListMembers()).at(0).id;
  for (const char* url : {"", "a:2380", "ftp://a:1", "http://a", "http://a:1/x", "http://a:1\r"}) {
    EXPECT_THAT(admin_.UpdateMember(id, {url}), FailsWith(absl::IsInvalidArgument, "peer URL"));
  }
  EXPECT_THAT(admin_.AddMember({}), FailsWith(absl::IsInvalidArgument, "no peer URL"));
  EXPECT_THAT(ErrorOf(admin_.AddLearner({"http://me:hunter2@a:1"})),
              AllOf(HasSubstr("'@'"), Not(HasSubstr("hunter2"))));
  EXPECT_THAT(ErrorOf(admin_.Status("me:hunter2@a")),
              AllOf(HasSubstr("'@'"), Not(HasSubstr("hunter2"))));
  EXPECT_THAT(admin_.Defragment("a,b"), FailsWith(absl::IsInvalidArgument, "one member"));
  EXPECT_THAT(admin_.HashKeys(cluster_.endpoint(), 0),
              FailsWith(absl::IsInvalidArgument, "revision"));
  EXPECT_THAT(admin_.SaveSnapshot(dir_.path()), FailsWith(absl::IsInvalidArgument, "regular file"));
  EXPECT_THAT(admin_.SaveSnapshot(dir_ / "no/file"),
              FailsWith(absl::IsFailedPrecondition, "No such file"));
  EXPECT_THAT(EtcdAdmin::Create({}), FailsWith(absl::IsInvalidArgument, "empty"));
}

// etcd sends some of these without a code, and its proxy all of them.
TEST_F(Upkeep, ARefusalIsNotAnUnknownOutcome) {
  const EtcdProxy proxy(cluster_.endpoints());
  const Newcomer absent, second;
  const std::uint64_t only = Must(direct_.ListMembers()).at(0).id;
  const std::uint64_t learner = Must(direct_.AddLearner({absent.peer_url()})).id;
  const auto refused = [](const char* why) { return FailsWith(absl::IsFailedPrecondition, why); };
  for (const EtcdAdmin& admin : {direct_, EtcdAdmin(ClientOf({proxy.endpoint()}))}) {
    EXPECT_THAT(admin.EnableAuth(), refused("root user"));
    EXPECT_THAT(admin.AddRole(""), FailsWith(absl::IsInvalidArgument, "empty"));
    EXPECT_THAT(admin.MoveLeader(learner), refused("transferee"));
  }
  EXPECT_THAT(direct_.AddLearner({second.peer_url()}), refused("too many learner"));
  EXPECT_THAT(direct_.RemoveMember(only), refused("not enough started"));
}

TEST_F(Upkeep, EveryKindOfCallEndsInAnOutageAndAtAStop) {
  const std::uint64_t id = Must(admin_.ListMembers()).at(0).id;
  relay_.Stall();
  const CallOptions soon{.timeout = 200ms};
  EXPECT_TRUE(IsUnreachable(admin_.Status(relay_.endpoint(), soon).status()));
  EXPECT_TRUE(IsUnreachable(admin_.Defragment(relay_.endpoint(), soon)));
  EXPECT_TRUE(IsUnreachable(admin_.SaveSnapshot(path_, soon).status()));
  const absl::Status removed = admin_.RemoveMember(id, soon);
  EXPECT_TRUE(IsUnreachable(removed) && !IsOutcomeUnknown(removed)) << removed;

  std::stop_source stop;
  auto saving = std::async(std::launch::async,
                           [&] { return admin_.SaveSnapshot(path_, {.stop = stop.get_token()}); });
  ASSERT_TRUE(Eventually([&] { return !Files().empty(); }));
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(saving.get().status()));
  EXPECT_THAT(Files(), IsEmpty());
}

TEST_F(Upkeep, ASnapshotSurvivesABrokenTransferAndRestores) {
  Fill(6);
  Must(client_.Put("k", "saved"));
  dir_.Write("backup.db", "old");
  relay_.DelayReplies(20ms);
  auto saving = std::async(std::launch::async, [&] { return admin_.SaveSnapshot(path_); });
  ASSERT_TRUE(Eventually([&] { return relay_.stats().bytes_to_client > 200'000; }));
  relay_.CutConnections();
  relay_.Heal();
  const SnapshotInfo saved = Must(saving.get());
  EXPECT_EQ(Requests("Snapshot"), 2);

  EXPECT_THAT(Files(), ElementsAre("backup.db"));
  struct stat file {};
  ASSERT_EQ(stat(path_.c_str(), &file), 0);
  EXPECT_EQ(file.st_size, saved.bytes);
  EXPECT_EQ(file.st_mode & 0777, 0600);
  EXPECT_THAT(OutputOf(test::Run({"sh", "-c", "head -c -32 \"$0\" | sha256sum", path_})),
              HasSubstr(saved.sha256 + " "));
  Must(client_.Put("k", "later"));
  cluster_.RestoreSnapshot(path_);
  EXPECT_EQ(ValueOf(ClientOf(cluster_.endpoints()), "k"), "saved");
}

TEST_F(Upkeep, ADamagedSnapshotLeavesTheOldFileAlone) {
  Fill(1);
  dir_.Write("backup.db", "old");
  relay_.GarbleReplies(std::string(64, 'x'));
  EXPECT_THAT(admin_.SaveSnapshot(path_), FailsWith(absl::IsDataLoss, "SHA-256"));
  EXPECT_THAT(Files(), ElementsAre("backup.db"));
  EXPECT_EQ(ReadFile(path_), "old");
}

class FullEtcd : public Upkeep {
 protected:
  FullEtcd() : Upkeep({.flags = {"--quota-backend-bytes=3000000"}}) {}
};

TEST_F(FullEtcd, IsCuredByCompactingDefragmentingAndDisarming) {
  EXPECT_THAT(Must(admin_.ListAlarms()), IsEmpty());
  ASSERT_TRUE(Eventually([&] { return !client_.Put("big", std::string(300'000, 'x')).ok(); }));
  const EndpointStatus full = Must(admin_.Status(cluster_.endpoint()));
  const EtcdAlarm alarm{full.member_id, EtcdAlarm::Kind::kNoSpace};
  ASSERT_TRUE(Eventually([&] { return Must(admin_.ListAlarms()) == std::vector{alarm}; }));
  EXPECT_EQ(full.leader_id, full.member_id);
  EXPECT_GT(full.raft_index, 0);

  ASSERT_THAT(client_.Compact(Must(client_.Delete("big")).revision), Succeeds());
  // Defragment's request is empty, as only the length before it shows.
  EXPECT_THAT(
      LosingReply(std::string(5, '\0'), [&] { return admin_.Defragment(relay_.endpoint()); }),
      Succeeds());
  EXPECT_EQ(Requests("Defragment"), 2);
  EXPECT_TRUE(Eventually([&] {
    return admin_.Defragment(cluster_.endpoint()).ok() &&
           Must(admin_.Status(cluster_.endpoint())).database_bytes < 1'000'000;
  }));
  EXPECT_THAT(LosingReply(Varint(alarm.member_id), [&] { return admin_.DisarmAlarm(alarm); }),
              Succeeds());
  EXPECT_THAT(admin_.DisarmAlarm(alarm), Succeeds());
  EXPECT_THAT(client_.Put("k", "v"), Succeeds());
}

}  // namespace
}  // namespace muster::test
