// Runs the user's command for each event of the job's timeline. Every node that has the command
// watches the timeline, and the first to claim an event in the store runs it.
#pragma once

#include <mutex>
#include <stop_token>

#include "base/worker.h"
#include "muster/launcher.h"

namespace muster::launch {

// It works on a thread of its own, so the job never waits for it.
class EventHook {
 public:
  // `options` must outlive it.
  EventHook(const Store& store, const LaunchOptions& options);
  ~EventHook();  // Kills a command that is running.

  // Before the node joins. Events from before this are no concern of the hook.
  void Start(const std::stop_token& stop);
  // Takes in the last events, and gives their commands the grace period in all.
  void Finish(const std::stop_token& stop);

 private:
  void Take(std::vector<KeyValue> entries);
  void Deliver(const KeyValue& entry);

  const Store store_;
  const LaunchOptions& options_;
  std::mutex mutex_;
  Revision taken_ = 0;
  std::stop_source stop_;
  core::Worker thread_{"muster-hook"};
  Subscription watch_;
};

}  // namespace muster::launch
