#include "muster/lock.h"

#include <unistd.h>

#include <array>
#include <utility>

#include "recipes/names.h"
#include "recipes/queue.h"

namespace muster {
namespace {

// The value is only for people: it lets a waiter's error say who is in the way.
recipes::QueueRequest RequestFor(const std::string& name) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return {.kind = "lock",
          .name = name,
          .value = recipes::kOwnerNote + std::to_string(getpid()) + " on " + host.data()};
}

}  // namespace

absl::StatusOr<Lock> Lock::Create(const Store& store, std::string_view name) {
  if (absl::Status check = recipes::CheckName(store, "lock", name); !check.ok()) return check;
  return Lock(store, std::string(name));
}

Lock::Lock(Store store, std::string name) : store_(std::move(store)), name_(std::move(name)) {}

absl::StatusOr<Hold> Lock::Acquire(const HoldOptions& options) const {
  return recipes::WaitInQueue(store_, RequestFor(name_), options);
}

void Lock::AcquireAsync(const HoldOptions& options, Done<Hold> done) const {
  recipes::WaitInQueueAsync(store_, RequestFor(name_), options, std::move(done));
}

absl::StatusOr<std::optional<Hold>> Lock::TryAcquire(const HoldOptions& options) const {
  return recipes::TryQueue(store_, RequestFor(name_), options);
}

}  // namespace muster
