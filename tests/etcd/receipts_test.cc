// No client sees the receipts of another.
#include <string>
#include <vector>

#include "fixtures.h"

namespace muster::test {
namespace {

using ::testing::SizeIs;
using ::testing::StartsWith;

TEST(Receipts, StayOutOfTheDirectory) {
  const EtcdCluster cluster;
  const RetryingEtcdClient root = ClientOf(cluster.endpoints());
  Watcher watcher = root.Watch(KeyRange::Prefix("/team/"));
  NextUpdate(watcher);
  const RetryingEtcdClient writer = ClientOf({cluster.url() + "/team"});
  for (int i = 0; i < 100; ++i) Must(writer.Put("k", "v"));
  EXPECT_EQ(NextEvents(watcher, 100), Strings(100, "/team/k=v"));
  EXPECT_THAT(KeysOnServer(cluster, "/"), ElementsAre(StartsWith(kReceipts), "/team/k"));
  EXPECT_EQ(Must(root.WithDirectory("team").DeletePrefix("")).deleted, 1);
}

// Receipts lie at four places among the keys: those of a user who is limited to a directory, of a
// client with a prefix of its own, and two that release 99650db's clients keep.
class OthersReceipts : public ::testing::Test {
 protected:
  OthersReceipts() {
    cluster_.AddUser("team", "secret", "/team/");
    for (const char* key : {"/team/a", "/team/z"}) Must(limited_.Put(key + 6, key));
    Must(custom_.Put("/zoo", "/zoo"));
    for (const char* directory : {"/old", "/team/sub"}) {
      OutputOf(cluster_.Etcdctl({"put", directory + std::string(kReceipts) + "7f37/1", "T"}));
    }
  }

  RetryingEtcdClient Root(const std::string& directory, const char* receipts = kReceipts) const {
    return ClientOf({cluster_.url() + directory},
                    {.user = kRootUser, .password = kRootPassword, .receipt_prefix = receipts});
  }

  EtcdCluster cluster_{{.login = true}};
  RetryingEtcdClient limited_ =
      ClientOf({cluster_.url() + "/team"}, {.user = "team", .password = "secret"});
  RetryingEtcdClient custom_ = Root("", "/mine/");
  RetryingEtcdClient root_ = Root("");
  const Strings all_ = {"/team/a=/team/a", "/team/z=/team/z", "/zoo=/zoo"};
};

TEST_F(OthersReceipts, AreNotReadOrCounted) {
  ASSERT_THAT(KeysOnServer(cluster_, ""), SizeIs(7));
  EXPECT_EQ(Pairs(Must(root_.GetPrefix("")).kvs), all_);
  for (const int limit : {1, 2, 3}) {
    const ListResult list = Must(root_.GetPrefix("", {.limit = limit}));
    const OpResult step =
        Must(root_.Commit({.then = {Op::Read(KeyRange::Prefix(""), {.limit = limit})}})).results[0];
    EXPECT_EQ(Pairs(list.kvs), Strings(all_.begin(), all_.begin() + limit));
    EXPECT_EQ(list.count, 3);
    EXPECT_EQ(list.more, limit < 3);
    EXPECT_EQ(step.kvs, list.kvs);
    EXPECT_EQ(step.count, 3);
    EXPECT_EQ(step.more, list.more);
  }
  const Query top{
      .limit = 1, .sort_by = SortBy::kValue, .order = Order::kDescending, .keys_only = true};
  EXPECT_THAT(
      Pairs(Must(root_.Commit({.then = {Op::Read(KeyRange::Prefix(""), top)}})).results[0].kvs),
      ElementsAre("/zoo="));
  for (const Store& view : std::vector<Store>{limited_, Root("/team"), root_.WithDirectory("team"),
                                              custom_.WithPrefix("/te")}) {
    EXPECT_EQ(Must(view.GetPrefix("", {.count_only = true})).count, 2);
    EXPECT_EQ(Must(view.GetPrefix("")).count, 2);
    EXPECT_THAT(Must(view.Commit({.then = {Op::Read(KeyRange::Prefix(""))}})).results[0].kvs,
                SizeIs(2));
  }
  const std::string old = "/old" + std::string(kReceipts) + "7f37/1";
  EXPECT_EQ(ValueOf(root_, old), "(absent)");
  EXPECT_THAT(ErrorOf(root_.Put(old, "")), HasSubstr("receipts"));
  const Condition none{.range = KeyRange::Prefix("/o"), .field = Condition::Field::kVersion};
  EXPECT_TRUE(Must(root_.Commit({.when = {none, Condition::Absent(old)}})).succeeded);
}

TEST_F(OthersReceipts, AreNotWatchedOrDeleted) {
  Watcher watcher = root_.Watch(KeyRange::Prefix(""));
  EXPECT_EQ(Pairs(NextUpdate(watcher).snapshot.value()), all_);
  Must(limited_.Put("a", "1"));
  Must(custom_.Put("/zoo", "2"));
  EXPECT_EQ(Must(root_.DeletePrefix("")).deleted, 3);
  EXPECT_THAT(NextEvents(watcher, 5),
              ElementsAre("/team/a=1", "/zoo=2", "-/team/a", "-/team/z", "-/zoo"));
  EXPECT_EQ(Must(root_.Delete("/old" + std::string(kReceipts) + "7f37/1")).deleted, 0);
  EXPECT_THAT(KeysOnServer(cluster_, ""), AllOf(SizeIs(5), ::testing::Each(HasSubstr(kReceipts))));
}

TEST_F(OthersReceipts, AreFoundAmongManyKeys) {
  for (int batch = 0; batch < 9; ++batch) {
    Txn txn;
    for (int i = 0; i < 100; ++i)
      txn.then.push_back(Op::Put("/a" + std::to_string(100 * batch + i), ""));
    Must(root_.Commit(txn));
  }
  const ListResult list = Must(root_.GetPrefix(""));
  EXPECT_THAT(list.kvs, SizeIs(903));
  EXPECT_EQ(list.count, 903);
  int scanned = 0;
  Must(root_.Scan(KeyRange::Prefix(""), [&](const KeyValue&) { return ++scanned > 0; }));
  EXPECT_EQ(scanned, 903);
  EXPECT_EQ(Must(root_.DeletePrefix("/")).deleted, 903);
}

}  // namespace
}  // namespace muster::test
