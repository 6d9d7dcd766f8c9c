// Carries all of a connection's watches over one stream.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "etcd/hidden_keys.h"
#include "etcd/shared_stream.h"
#include "store/backend.h"

namespace muster::wire {
class WatchResponse;
}  // namespace muster::wire

namespace muster::etcd {

// etcd's grpc-proxy ignores the ids that a client chooses, and confirms watches in any order, so
// there they are created one at a time. It also merges watches of equal ranges, which loses events
// when one of them has a long backlog or is compacted. So there each asks for a range of its own.
class Watches {
 public:
  // Events on keys in `hidden` are left out.
  Watches(RpcClient& rpc, const HiddenKeys& hidden);

  // As Backend::Watch.
  core::Pending Add(const KeyRange& range, std::optional<Revision> after,
                    const core::Attempt& attempt, core::WatchSink& sink);
  void AskForProgress();

 private:
  // The stream's first watch tells which it is.
  enum class Server { kUnknown, kEtcd, kProxy };

  struct Entry {
    core::WatchSink* sink = nullptr;
    KeyRange range;
    std::optional<Revision> after{};
    core::Attempt attempt{};
    bool exact = false;                       // The user has no right to a wider range.
    std::optional<std::int64_t> server_id{};  // Set once it is created.
    std::vector<Event> partial{};             // The start of a revision that a fragment cut short.
  };

  void CreateWaiting();
  void ForgetStream();
  void Remove(std::int64_t id);
  void CloseIfIdle();
  void CancelOnServer(std::int64_t server_id);
  void OnMessage(wire::WatchResponse& response);
  void OnCreated(const wire::WatchResponse& response);
  void OnCancelled(std::int64_t id, const wire::WatchResponse& response);
  void OnEvents(Entry& entry, wire::WatchResponse& response);
  void ClaimProgress(Revision revision);
  void End(std::int64_t id, core::Failure why);

  RpcClient& rpc_;
  const HiddenKeys& hidden_;
  std::map<std::int64_t, Entry> entries_;
  std::map<std::int64_t, std::int64_t> ids_;  // By the server's id.
  Server server_ = Server::kUnknown;
  std::deque<std::int64_t> waiting_;   // Not asked for yet.
  std::deque<std::int64_t> creating_;  // A refusal has no id, so replies are matched by order.
  std::int64_t last_id_ = 0;
  std::set<std::string> doubted_denials_;
  SharedStream stream_;
  core::Pending idle_;
  core::Pending asking_;
};

}  // namespace muster::etcd
