// Telling two clusters from one that was restored.
#include <string>

#include "fixtures.h"
#include "host_name.h"
#include "support/etcd_proxy.h"

namespace muster::test {
namespace {

using ClusterId = EtcdCluster::ClusterId;

void ExpectReset(Watcher& watcher, const Strings& pairs) {
  const WatchUpdate update = NextUpdate(watcher);
  EXPECT_TRUE(update.store_reset);
  EXPECT_EQ(Pairs(update.snapshot.value()), pairs);
}

TEST(TwoClusters, InOneUrlOrBehindOneNameAreRefusedBeforeAnythingIsWritten) {
  const EtcdCluster one, other;
  const Strings both = {one.endpoint(), other.endpoint()};
  const HostName name(both);
  for (const Strings& endpoints : {both, Strings{name.endpoint()}}) {
    const RetryingEtcdClient client = ClientOf(endpoints);
    const absl::Status refusal = client.Put("k", "v").status();
    EXPECT_TRUE(absl::IsFailedPrecondition(refusal) && !IsOutcomeUnknown(refusal)) << refusal;
    EXPECT_THAT(refusal.ToString(), AllOf(HasSubstr("different etcd clusters"),
                                          HasSubstr("cluster id"), HasSubstr(endpoints.back())));
    EXPECT_TRUE(absl::IsFailedPrecondition(Session::Create(client).status()));
  }
  EXPECT_THAT(KeysOnServer(one, ""), IsEmpty());
  EXPECT_THAT(KeysOnServer(other, ""), IsEmpty());
}

TEST(TwoClusters, AreRefusedWhereALoginIsNeeded) {
  const EtcdCluster one({.login = true}), other({.login = true});
  const EtcdOptions root{.user = kRootUser, .password = kRootPassword};
  EXPECT_THAT(ErrorOf(ClientOf({one.endpoint(), other.endpoint()}, root).Put("k", "v")),
              HasSubstr("different etcd clusters"));
}

TEST(TwoClusters, OneThatWasDownAtFirstIsNeverUsed) {
  EtcdCluster one, other;
  other.Kill();
  const RetryingEtcdClient client = ClientOf({one.endpoint(), other.endpoint()});
  Must(client.Put("k", "1"));
  other.Start();
  one.Freeze();
  const PutOptions plain{.delivery = Delivery::kAtLeastOnce, .call = {.timeout = 2s}};
  EXPECT_TRUE(IsUnreachable(client.Put("k", "2", plain).status()));
  one.Kill();
  EXPECT_TRUE(Eventually([&] {
    return ErrorOf(client.Put("k", "2", plain)).find("another cluster") != std::string::npos;
  }));
  EXPECT_THAT(KeysOnServer(other, ""), IsEmpty());
  one.Start();
  Must(client.Put("k", "3"));
}

TEST(NewCluster, BehindAllEndpointsIsAStoreReset) {
  EtcdCluster cluster({.members = 3});
  const RetryingEtcdClient client = ClientOf(cluster.endpoints());
  Must(client.Put("k", "old"));
  Watcher watcher = client.Watch(KeyRange::Key("k"));
  NextUpdate(watcher);
  cluster.Wipe(ClusterId::kNew);
  ExpectReset(watcher, {});
  Must(client.Put("k", "new"));
}

TEST(NewCluster, AtNewAddressesOfTheNameIsAStoreReset) {
  const EtcdCluster old, rebuilt;
  HostName name({old.endpoint(), old.endpoint()});
  Watcher watcher = ClientOf({name.endpoint()}).Watch(KeyRange::Key("k"));
  NextUpdate(watcher);
  OutputOf(rebuilt.Etcdctl({"put", "k", "new"}));
  name.MoveTo({rebuilt.endpoint(), rebuilt.endpoint()});
  ExpectReset(watcher, {"k=new"});
}

TEST(NewCluster, BehindAProxyThatStaysUpIsAStoreReset) {
  EtcdCluster cluster;
  const EtcdProxy proxy(cluster.endpoints());
  const RetryingEtcdClient client = ClientOf({proxy.endpoint()});
  Watcher watcher = client.Watch(KeyRange::Key("k"));
  NextUpdate(watcher);
  for (const ClusterId id : {ClusterId::kNew, ClusterId::kSame}) {
    Must(client.Put("k", "v"));
    NextEvents(watcher, 1);
    cluster.Wipe(id);
    ExpectReset(watcher, {});
  }
}

using Restored = RelayedEtcd;

TEST_F(Restored, WithItsIdAndPastTheOldRevisionIsStillNoticed) {
  const auto put = [&](const char* key, const char* value) {
    OutputOf(cluster_.Etcdctl({"put", key, value}));
  };
  put("k", "saved");
  const std::string saved = cluster_.SaveSnapshot();
  Watcher watcher = client_.Watch(KeyRange::Prefix("k"));
  NextUpdate(watcher);
  put("k", "lost");
  NextEvents(watcher, 1);
  relay_.RefuseConnections();
  cluster_.RestoreSnapshot(saved);
  put("k", "other");
  put("unrelated", "");
  relay_.Heal();
  ExpectReset(watcher, {"k=other"});
}

}  // namespace
}  // namespace muster::test
