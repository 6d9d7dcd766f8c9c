// Carries all of a connection's watches over one stream.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/backend.h"
#include "etcd/shared_stream.h"

namespace muster::wire {
class WatchResponse;
}  // namespace muster::wire

namespace muster::etcd {

class Watches {
 public:
  // Events on keys in `hidden` are left out.
  Watches(Caller& caller, KeyRange hidden);

  // As Backend::Watch.
  core::Pending Add(const KeyRange& range, std::optional<Revision> after,
                    const core::Attempt& attempt, core::WatchSink& sink);

 private:
  struct Entry {
    core::WatchSink* sink = nullptr;
    std::string range{};
    bool created = false;
    std::vector<Event> partial{};  // The start of a revision that a fragment cut short.
  };

  void Remove(std::int64_t id);
  void CloseIfIdle();
  void CancelOnServer(std::int64_t id);
  void OnMessage(wire::WatchResponse& response);
  void OnCreated(const wire::WatchResponse& response);
  void OnCancelled(std::int64_t id, const wire::WatchResponse& response);
  void OnEvents(Entry& entry, wire::WatchResponse& response);
  void End(std::int64_t id, core::Failure why);

  Caller& caller_;
  const KeyRange hidden_;
  std::map<std::int64_t, Entry> entries_;
  std::deque<std::int64_t> creating_;  // A refusal has no id, so replies are matched by order.
  std::int64_t last_id_ = 0;
  std::set<std::string> doubted_denials_;
  SharedStream stream_;
  core::Pending idle_;
};

}  // namespace muster::etcd
