#include "fixture.h"

namespace muster::test {
namespace {

using ::testing::UnorderedElementsAre;
using Access = EtcdPermission::Access;

class Users : public Administered {
 protected:
  void AddRoot() const {
    ASSERT_THAT(direct_.AddUser(kRootUser, kRootPassword), Succeeds());
    ASSERT_THAT(direct_.GrantRole(kRootUser, "root"), Succeeds());
  }
  RetryingEtcdClient As(const std::string& user, const std::string& password) const {
    return ClientOf(cluster_.endpoints(), {.user = user, .password = password});
  }

  const EtcdPermission team_{KeyRange::Prefix("/team/"), Access::kReadWrite};
};

TEST_F(Users, GetTheRightsOfTheirRolesAndLoseThem) {
  EXPECT_THAT(admin_.EnableAuth(), FailsWith(absl::IsFailedPrecondition, "root user"));
  AddRoot();
  EXPECT_FALSE(Must(admin_.IsAuthEnabled()));
  ASSERT_THAT(admin_.EnableAuth(), Succeeds());
  EXPECT_TRUE(Must(EtcdAdmin(ClientOf(cluster_.endpoints())).IsAuthEnabled()));

  ASSERT_THAT(admin_.AddUser("ann", "one"), Succeeds());
  ASSERT_THAT(admin_.AddUser("robot", std::nullopt), Succeeds());
  ASSERT_THAT(admin_.AddRole("team"), Succeeds());
  ASSERT_THAT(admin_.GrantPermission("team", team_), Succeeds());
  ASSERT_THAT(admin_.GrantRole("ann", "team"), Succeeds());
  EXPECT_THAT(Must(admin_.ListUsers()), ElementsAre("ann", "robot", "root"));
  EXPECT_THAT(Must(admin_.RolesOf("ann")), ElementsAre("team"));

  const RetryingEtcdClient ann = As("ann", "one");
  EXPECT_TRUE(Must(ann.CompareAndSwap("/team/k", std::nullopt, "v")).swapped);
  EXPECT_FALSE(Must(ann.CompareAndSwap("/team/k", std::nullopt, "w")).swapped);
  EXPECT_THAT(ann.Put("/other", "v"), FailsWith(absl::IsPermissionDenied, "denied"));
  EXPECT_THAT(EtcdAdmin(ann).AddRole("mine"), FailsWith(absl::IsPermissionDenied, "AddRole"));
  const TempDir dir;
  EXPECT_THAT(EtcdAdmin(ann).SaveSnapshot(dir / "f"), FailsWith(absl::IsPermissionDenied, ""));
  EXPECT_THAT(EtcdAdmin(ann).Defragment(cluster_.endpoint()),
              FailsWith(absl::IsPermissionDenied, ""));
  EXPECT_THAT(admin_.SaveSnapshot(dir / "f"), Succeeds());

  ASSERT_THAT(admin_.GrantPermission("team", {team_.keys, Access::kRead}), Succeeds());
  EXPECT_THAT(ann.Put("/team/k", "w"), FailsWith(absl::IsPermissionDenied, "denied"));
  ASSERT_THAT(admin_.ChangePassword("ann", "two"), Succeeds());
  EXPECT_THAT(As("ann", "one").Get("/team/k"), FailsWith(absl::IsUnauthenticated, "password"));
  EXPECT_EQ(ValueOf(As("ann", "two"), "/team/k"), "v");
  ASSERT_THAT(admin_.RevokeRole("ann", "team"), Succeeds());
  EXPECT_THAT(As("ann", "two").Get("/team/k"), FailsWith(absl::IsPermissionDenied, "denied"));

  ASSERT_THAT(admin_.DisableAuth(), Succeeds());
  EXPECT_EQ(ValueOf(ClientOf(cluster_.endpoints()), "/team/k"), "v");
  EXPECT_THAT(admin_.DeleteUser("ann"), Succeeds());
}

TEST_F(Users, LostRepliesGiveTheTrueAnswerAndNothingIsSentTwice) {
  AddRoot();
  const std::string empty_request(5, '\0');
  EXPECT_THAT(LosingReply(empty_request, [&] { return admin_.EnableAuth(); }), Succeeds());
  EXPECT_TRUE(Must(direct_.IsAuthEnabled()));
  Must(admin_.ListUsers());  // It logs in, so that no request below is refused for its token.

  EXPECT_THAT(LosingReply("hunter2", [&] { return admin_.AddUser("ann", "hunter2"); }),
              AllOf(FailsWith(IsOutcomeUnknown, "AddUser \"ann\""),
                    Not(FailsWith(IsOutcomeUnknown, "hunter2"))));
  EXPECT_THAT(LosingReply("hunter3", [&] { return admin_.ChangePassword("ann", "hunter3"); }),
              FailsWith(IsOutcomeUnknown, "ChangePassword"));
  EXPECT_THAT(LosingReply("crew", [&] { return admin_.AddRole("crew"); }), Succeeds());
  EXPECT_THAT(LosingReply("/team/", [&] { return admin_.GrantPermission("crew", team_); }),
              Succeeds());
  EXPECT_THAT(LosingReply("crew", [&] { return admin_.GrantRole("ann", "crew"); }), Succeeds());
  EXPECT_THAT(As("ann", "hunter3").Put("/team/k", "v"), Succeeds());
  EXPECT_THAT(LosingReply("crew", [&] { return admin_.RevokeRole("ann", "crew"); }), Succeeds());
  EXPECT_THAT(Must(direct_.RolesOf("ann")), IsEmpty());
  EXPECT_THAT(LosingReply("/team/", [&] { return admin_.RevokePermission("crew", team_.keys); }),
              Succeeds());
  EXPECT_THAT(Must(direct_.PermissionsOf("crew")), IsEmpty());
  EXPECT_THAT(LosingReply("crew", [&] { return admin_.DeleteRole("crew"); }), Succeeds());
  EXPECT_THAT(LosingReply("ann", [&] { return admin_.DeleteUser("ann"); }), Succeeds());
  EXPECT_THAT(Must(direct_.ListUsers()), ElementsAre("root"));
  EXPECT_THAT(LosingReply(empty_request, [&] { return admin_.DisableAuth(); }), Succeeds());
  EXPECT_FALSE(Must(direct_.IsAuthEnabled()));
  for (const char* method :
       {"AuthEnable", "UserChangePassword", "RoleAdd", "RoleGrantPermission", "UserRevokeRole",
        "RoleRevokePermission", "RoleDelete", "UserDelete", "AuthDisable"}) {
    EXPECT_EQ(Requests(method), 1) << method;
  }
}

TEST_F(Users, AChangeThatMayYetLandIsUnknown) {
  relay_.HoldNextRequest("crew");
  EXPECT_THAT(admin_.AddRole("crew"), FailsWith(IsOutcomeUnknown, "AddRole \"crew\""));
  EXPECT_THAT(Must(admin_.ListRoles()), IsEmpty());
  EXPECT_EQ(relay_.ReleaseHeld(), 1);
  EXPECT_THAT(Must(admin_.ListRoles()), ElementsAre("crew"));
}

TEST_F(Users, EachCallIsSafeToRepeatAsItSays) {
  ASSERT_THAT(admin_.AddUser("ann", "one"), Succeeds());
  ASSERT_THAT(admin_.AddRole("crew"), Succeeds());
  EXPECT_THAT(admin_.AddUser("ann", "two"), FailsWith(absl::IsAlreadyExists, "ann"));
  EXPECT_THAT(admin_.AddRole("crew"), FailsWith(absl::IsAlreadyExists, "crew"));
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(admin_.GrantRole("ann", "crew"), Succeeds());
    EXPECT_THAT(admin_.GrantPermission("crew", team_), Succeeds());
    EXPECT_THAT(admin_.DisableAuth(), Succeeds());
  }
  EXPECT_THAT(Must(admin_.PermissionsOf("crew")), ElementsAre(team_));
  EXPECT_THAT(admin_.RevokePermission("crew", KeyRange::Key("/team/")),
              FailsWith(absl::IsNotFound, "none for exactly \"/team/\""));
  EXPECT_THAT(admin_.RevokeRole("ann", "other"), FailsWith(absl::IsNotFound, "does not have"));
  EXPECT_THAT(admin_.RevokeRole("bob", "crew"), FailsWith(absl::IsNotFound, "bob"));
  EXPECT_THAT(admin_.GrantRole("ann", "other"), FailsWith(absl::IsNotFound, "role name"));
  EXPECT_THAT(admin_.DeleteUser("bob"), FailsWith(absl::IsNotFound, "no such user"));
  EXPECT_THAT(admin_.DeleteRole("other"), FailsWith(absl::IsNotFound, "no such role"));
  EXPECT_THAT(admin_.AddUser("", "x"), FailsWith(absl::IsInvalidArgument, "name is empty"));
  EXPECT_THAT(admin_.AddRole(""), FailsWith(absl::IsInvalidArgument, "name is empty"));
  EXPECT_THAT(admin_.ChangePassword("ann", ""), FailsWith(absl::IsInvalidArgument, "password"));
}

TEST_F(Users, EveryShapeOfRangeIsReadBackAndRevoked) {
  ASSERT_THAT(admin_.AddRole("crew"), Succeeds());
  const EtcdPermission key{KeyRange::Key("a"), Access::kRead},
      between{KeyRange::Between("a", "c"), Access::kReadWrite},
      from{KeyRange::From("x"), Access::kWrite}, all{KeyRange::Prefix(""), Access::kRead};
  for (const EtcdPermission& permission : {key, between, from, all}) {
    ASSERT_THAT(admin_.GrantPermission("crew", permission), Succeeds());
  }
  EXPECT_THAT(Must(admin_.PermissionsOf("crew")), UnorderedElementsAre(key, between, from, all));
  EXPECT_THAT(admin_.GrantPermission("crew", {between.keys, Access::kRead}),
              FailsWith(absl::IsFailedPrecondition, "revoke it first"));
  EXPECT_THAT(admin_.GrantPermission("crew", {KeyRange::Between("b", "a")}),
              FailsWith(absl::IsInvalidArgument, "no key"));
  for (const EtcdPermission& permission : {key, between, from, all}) {
    EXPECT_THAT(admin_.RevokePermission("crew", permission.keys), Succeeds());
  }
  EXPECT_THAT(Must(admin_.PermissionsOf("crew")), IsEmpty());
}

}  // namespace
}  // namespace muster::test
