// Watches, and the end of a connection.
#include <gmock/gmock.h>

#include <atomic>
#include <mutex>
#include <stop_token>

#include "any_store.h"
#include "muster/session.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Update = absl::StatusOr<WatchUpdate>;
using Phase = ConnectionState::Phase;

using Watches = AnyStore;
INSTANTIATE_TEST_SUITE_P(On, Watches, ::testing::ValuesIn(kStoreKinds),
                         ::testing::PrintToStringParamName());

TEST_P(Watches, ASnapshotComesFirstAndThenWholeRevisions) {
  const Revision first = Put("w/a", "1");
  Watcher watcher = store_.Watch(KeyRange::Prefix("w/"));
  const WatchUpdate snapshot = watcher.Next().value();
  EXPECT_THAT(snapshot.snapshot.value(), ElementsAre(Get("w/a")));
  EXPECT_THAT(snapshot.events, IsEmpty());
  EXPECT_GE(snapshot.revision, first);
  EXPECT_FALSE(snapshot.store_reset);

  const Store other = server_.Connect();
  ASSERT_TRUE(other.Put("w0", "outside").ok());
  const LeaseId lease = other.GrantLease(60s).value().id;
  const Txn txn{.then = {Op::Put("w/b", "2", lease), Op::Delete(KeyRange::Key("w/a"))}};
  const Revision at = other.Commit(txn).value().revision;
  const WatchUpdate update = watcher.Next().value();
  EXPECT_THAT(update.events,
              ElementsAre(Event{Event::Type::kPut, {"w/b", "2", at, at, 1, lease}},
                          Event{Event::Type::kDelete, {.key = "w/a", .mod_revision = at}}));
  EXPECT_EQ(update.revision, at);
  ASSERT_TRUE(other.RevokeLease(lease).ok());
  EXPECT_THAT(NextEvents(watcher, 1), ElementsAre("delete w/b"));
}

TEST_P(Watches, AWatchAfterARevisionReplaysWhatFollowsIt) {
  const Revision start = Put("k", "0");
  Put("k", "1");
  Put("k2", "x");
  ASSERT_TRUE(store_.Delete("k").ok());
  Watcher key = store_.Watch(KeyRange::Key("k"), {.after = start});
  Watcher range = store_.Watch(KeyRange::Between("k1", "l"), {.after = start});
  Put("k", "2");
  Put("l");
  Put("k\xff", "\xff");
  EXPECT_THAT(NextEvents(key, 3), ElementsAre("put k=1", "delete k", "put k=2"));
  EXPECT_THAT(NextEvents(range, 2), ElementsAre("put k2=x", "put k\xff=\xff"));
}

TEST_P(Watches, ViewsApplyToWatches) {
  Put("/dir/old");
  Watcher directory = store_.WithDirectory("dir").Watch(KeyRange::Prefix("/"));
  Watcher prefixed = store_.WithPrefix("/dir/n").Watch(KeyRange::Prefix(""));
  EXPECT_THAT(KeysOf(directory.Next().value().snapshot.value()), ElementsAre("old"));
  EXPECT_THAT(prefixed.Next().value().snapshot.value(), IsEmpty());
  Put("/dir0");
  Put("/dir/new", "v");
  EXPECT_THAT(NextEvents(directory, 1), ElementsAre("put new=v"));
  EXPECT_THAT(NextEvents(prefixed, 1), ElementsAre("put ew=v"));
}

TEST_P(Watches, ATimeoutOrAStopLeavesItUsableAndCancelEndsIt) {
  Watcher watcher = store_.Watch(KeyRange::Key("k"));
  ASSERT_TRUE(watcher.Next().ok());
  const absl::Status timed_out = watcher.Next({.timeout = 20ms}).status();
  EXPECT_TRUE(absl::IsDeadlineExceeded(timed_out));
  EXPECT_FALSE(IsUnreachable(timed_out));
  std::stop_source stop;
  auto stopped = std::async([&] { return watcher.Next({.stop = stop.get_token()}); });
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(stopped.get().status()));
  Put("k", "v");
  EXPECT_THAT(NextEvents(watcher, 1), ElementsAre("put k=v"));

  auto cancelled = std::async(std::launch::async, [&] { return watcher.Next(); });
  watcher.Cancel();
  EXPECT_TRUE(absl::IsCancelled(cancelled.get().status()));
  EXPECT_TRUE(absl::IsCancelled(watcher.Next().status()));
  EXPECT_TRUE(absl::IsInvalidArgument(store_.Watch(KeyRange::Between("b", "a")).Next().status()));
  EXPECT_TRUE(
      absl::IsInvalidArgument(store_.Watch(KeyRange::Key("k"), {.after = -1}).Next().status()));
}

TEST_P(Watches, ASlowReaderMissesNothingAndStallsNobody) {
  const Revision start = Put("k");
  Watcher slow = store_.Watch(KeyRange::Key("k"), {.after = start, .max_buffered_bytes = 2'000});
  Watcher quick = store_.Watch(KeyRange::Key("k"), {.after = start});
  std::vector<std::string> expected;
  for (int i = 0; i < 30; ++i) {
    const std::string value = std::to_string(i) + std::string(500, '.');
    Put("k", value);
    expected.push_back("put k=" + value);
  }
  EXPECT_EQ(NextEvents(quick, 30), expected);
  EXPECT_EQ(NextEvents(slow, 30), expected);
}

TEST_P(Watches, ManyCallbacksEachGetEveryEventInOrder) {
  constexpr int kWatches = 100;
  const Revision start = Put("k");
  std::atomic<int> complete = 0;
  std::vector<Subscription> subscriptions;
  for (int i = 0; i < kWatches; ++i) {
    subscriptions.push_back(
        store_.Subscribe(KeyRange::Key("k"), {.after = start},
                         [&complete, version = 1](const Update& update) mutable {
                           for (const Event& event : update.value().events)
                             EXPECT_EQ(event.kv.version, ++version);
                           complete += version == 21;
                         }));
    if (i % 5 == 0) Put("k");
  }
  EXPECT_TRUE(Eventually([&] { return complete == kWatches; }));
}

TEST_P(Watches, ACallbackMayCallTheStoreAddAWatchAndCancelItself) {
  std::mutex mutex;
  std::atomic<int> outer_calls = 0;
  std::atomic<bool> inner_saw_it = false;
  Subscription outer;
  Subscription inner;
  {
    const std::lock_guard lock(mutex);
    outer = store_.Subscribe(KeyRange::Key("k"), {}, [&](const Update&) {
      const std::lock_guard ready(mutex);
      ++outer_calls;
      const Revision before = Put("k", "1");
      inner = store_.Subscribe(KeyRange::Key("k"), {.after = before}, [&](const Update& update) {
        inner_saw_it = update.value().events.at(0).kv.value == "2";
      });
      outer.Cancel();
      Put("k", "2");
    });
  }
  EXPECT_TRUE(Eventually([&] { return inner_saw_it.load(); }));
  EXPECT_EQ(outer_calls, 1);
}

TEST_P(Watches, CancelWaitsForTheCallbackAndDestroysIt) {
  std::atomic<bool> entered = false;
  std::atomic<bool> cancelling = false;
  std::atomic<bool> left = false;
  const auto captured = std::make_shared<int>();
  Subscription subscription =
      store_.Subscribe(KeyRange::Key("k"), {}, [&, captured](const Update&) {
        entered = true;
        EXPECT_TRUE(Eventually([&] { return cancelling.load(); }));
        Put("k");
        left = true;
      });
  ASSERT_TRUE(Eventually([&] { return entered.load(); }));
  cancelling = true;
  subscription.Cancel();
  EXPECT_TRUE(left);
  EXPECT_EQ(captured.use_count(), 1);
  EXPECT_EQ(Get("k").version, 1);
}

TEST_P(Watches, CloseEndsEverythingOnEveryCopyAndView) {
  const Store view = store_.WithPrefix("v/");
  const Session session = Session::Create(view).value();
  std::atomic<Phase> phase = Phase::kIdle;
  const Subscription states = store_.SubscribeToState([&](const auto& now) { phase = now.phase; });
  EXPECT_TRUE(Eventually([&] { return phase == Phase::kConnected; }));
  EXPECT_NE(store_.state().endpoint, "");
  Watcher watcher = view.Watch(KeyRange::Key("k"));
  ASSERT_TRUE(watcher.Next().ok());
  auto waiting = std::async(std::launch::async, [&] { return watcher.Next(); });
  absl::Status last;
  const Subscription subscription =
      view.Subscribe(KeyRange::Key("k"), {}, [&](const Update& update) { last = update.status(); });
  int completions = 0;
  for (int i = 0; i < 50; ++i) view.PutAsync("other", "", {}, [&](const auto&) { ++completions; });

  store_.Close();
  EXPECT_EQ(completions, 50);
  EXPECT_TRUE(absl::IsCancelled(last));
  EXPECT_TRUE(absl::IsCancelled(waiting.get().status()));
  EXPECT_EQ(session.state(), Session::State::kLost);
  EXPECT_EQ(phase, Phase::kClosed);
  EXPECT_TRUE(absl::IsCancelled(view.Get("k").status()));
  EXPECT_TRUE(absl::IsCancelled(view.Watch(KeyRange::Key("k")).Next().status()));
  EXPECT_TRUE(absl::IsCancelled(ResultOf<GetResult>([&](Done<GetResult> done) {
                                  view.GetAsync("k", {}, std::move(done));
                                }).status()));
  view.Close();
  EXPECT_TRUE(server_.Connect().Get("k").ok()) << "another connection is not affected";
}

TEST_P(Watches, AWatcherKeepsItsConnectionAndACallbackMayCloseIt) {
  Watcher watcher = server_.Connect().Watch(KeyRange::Key("k"), {.after = Put("k")});
  Put("k", "v");
  EXPECT_THAT(NextEvents(watcher, 1), ElementsAre("put k=v"));

  std::atomic<bool> closed = false;
  const Store other = server_.Connect();
  other.GetAsync("k", {}, [&closed, other](const auto&) {
    other.Close();
    closed = true;
  });
  EXPECT_TRUE(Eventually([&] { return closed.load(); }));
}

}  // namespace
}  // namespace muster::test
