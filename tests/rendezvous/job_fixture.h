// Nodes of one job, in one process.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <map>
#include <memory>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "muster/master.h"
#include "support/eventually.h"
#include "support/test_store.h"

namespace muster::test {

using Names = std::vector<std::string>;
using Reason = Change::Reason;
using namespace std::chrono_literals;

inline const CallOptions kPatient{.timeout = kPatience};
inline const std::string kJobPrefix = "/muster/v1/jobs/job/";

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <class T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER(IsOk, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

// `is` is a predicate such as absl::IsAborted.
MATCHER_P2(FailsAs, is, text, std::string("fails so, saying ") + text) {
  *result_listener << StatusOf(arg);
  return is(StatusOf(arg)) && StatusOf(arg).ToString().find(text) != std::string::npos;
}

inline Names NamesOf(const std::vector<Peer>& peers) {
  Names names;
  for (const Peer& peer : peers) names.push_back(peer.name);
  return names;
}

template <class Call>
auto InBackground(Call call) {
  return std::async(std::launch::async, std::move(call));
}

// A Master whose SyncPeers runs in the background.
class TestNode {
 public:
  TestNode(const Store& store, MasterOptions options)
      : master(Master::Create(store, std::move(options)).value()) {}
  ~TestNode() { stop.request_stop(); }

  TestNode& Start(SyncOptions options = {}) {
    options.call = {.timeout = options.call.timeout.value_or(kPatience), .stop = stop.get_token()};
    sync_ = InBackground([this, options] { return master.SyncPeers(options); });
    return *this;
  }
  bool waiting() const { return sync_.wait_for(0s) == std::future_status::timeout; }
  absl::StatusOr<Round> Result() { return sync_.get(); }
  const Round& Await() { return round = Result().value(); }
  Change NextChange() const { return master.WaitForChange(round, kPatient).value(); }

  Master master;
  std::stop_source stop;
  Round round;

 private:
  std::future<absl::StatusOr<Round>> sync_;
};

class JobFixture {
 protected:
  virtual ~JobFixture() = default;
  virtual Store Connect() = 0;

  Store& store() {
    if (!store_) store_ = Connect();
    return *store_;
  }

  void SetSize(int min_peers, int max_peers = 0) {
    options_.min_peers = min_peers;
    options_.max_peers = max_peers;
  }

  // A new node, with the options as they are now, in place of any of that name.
  TestNode& Add(const std::string& name) { return Add(name, store()); }
  TestNode& Add(const std::string& name, const Store& connection) {
    options_.name = name;
    return *(nodes_[name] = std::make_unique<TestNode>(connection, options_));
  }
  TestNode& node(const std::string& name) { return *nodes_.at(name); }

  // These sync, as new nodes where there is none yet. Returns the roster, the same for all.
  Names Sync(const Names& names) {
    for (const std::string& name : names) (nodes_.contains(name) ? node(name) : Add(name)).Start();
    return Await(names);
  }
  Names Await(const Names& names) {
    for (const std::string& name : names) node(name).Await();
    const Round& first = node(names[0]).round;
    for (const std::string& name : names) {
      const Round& round = node(name).round;
      EXPECT_EQ(round.generation, first.generation);
      EXPECT_EQ(round.peers, first.peers);
      EXPECT_EQ(round.size, std::ssize(round.peers));
      EXPECT_EQ(round.peers.at(round.rank).name, name);
      EXPECT_EQ(round.peers.at(round.rank).rank, round.rank);
    }
    return NamesOf(first.peers);
  }

  // As if the node had died a TTL ago.
  void Kill(const std::string& name) {
    const LeaseId lease = LeaseOf(name);
    nodes_.erase(name);
    ASSERT_THAT(store().RevokeLease(lease), IsOk());
  }
  LeaseId LeaseOf(const std::string& name) {
    return store().Get(kJobPrefix + "m/" + name).value().kv.value().lease;
  }

  JobStatus Status() { return GetJobStatus(store(), options_.job).value(); }
  void AwaitWaiting(const Names& names) {
    const bool came = Eventually([&] {
      const auto status = GetJobStatus(store(), options_.job);
      return status.ok() && status->waiting == names;
    });
    if (!came) throw std::runtime_error("not waiting: " + ::testing::PrintToString(names));
  }
  Names Keys(const std::string& under = "") {
    Names keys;
    const ListResult list = store().WithPrefix(kJobPrefix).GetPrefix(under).value();
    for (const KeyValue& kv : list.kvs) keys.push_back(kv.key);
    return keys;
  }
  void Disconnect() {
    nodes_.clear();
    store_.reset();
  }

  // The times are so long that a test which waits for one of them fails.
  MasterOptions options_{
      .job = "job", .last_call = 10min, .heartbeat_ttl = 10min, .rejoin_timeout = 10min};
  std::optional<Store> store_;
  std::map<std::string, std::unique_ptr<TestNode>> nodes_;
};

// Runs on every kind of store.
class JobTest : public ::testing::TestWithParam<StoreKind>, protected JobFixture {
 protected:
  Store Connect() override { return server_.Connect(); }
  void TearDown() override { Disconnect(); }

 private:
  TestStore server_{GetParam()};
};

#define MUSTER_JOB_SUITE(name)                                       \
  class name : public JobTest {};                                    \
  INSTANTIATE_TEST_SUITE_P(, name, ::testing::ValuesIn(kStoreKinds), \
                           ::testing::PrintToStringParamName())

}  // namespace muster::test
