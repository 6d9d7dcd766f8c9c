#include "embedded/users.h"

#include <utility>

#include "base/text.h"
#include "embedded/wire.h"

namespace muster::embedded {
namespace {

// Covers a client that is reconnecting, and Paddle's pause of half a second.
constexpr Duration kGrace{2'000};
constexpr Duration kSweepEvery{5'000};

}  // namespace

Users::Users(core::Loop& loop, const memory::Engine& engine, std::string job)
    : loop_(loop), engine_(engine), job_(std::move(job)) {
  Sweep();
}

absl::Status Users::Admit(std::uint64_t client, std::string_view job_tag) const {
  if (job_.empty() || job_tag.empty() || users_.contains(client)) return absl::OkStatus();
  if (job_tag != JobTag(job_)) {
    return absl::UnavailableError("it serves only job " + core::Quote(job_));
  }
  if (job_ended_) {
    return absl::UnavailableError("it is ending with an earlier run of job " + core::Quote(job_));
  }
  if (loop_.Now() >= closed_until_) return absl::OkStatus();
  return absl::UnavailableError("a node has just left, so it may be ending with an earlier run");
}

void Users::Saw(std::uint64_t client, const http::Request& request) {
  User& user = users_[client];
  user.seen = loop_.Now();
  user.node = !request.head.Field(kJobField).empty();
  user.connections.insert(request.connection);
}

// A node may be done a moment before its host, and be back at once for the next run.
void Users::Left(std::uint64_t client) {
  User& user = users_[client];
  user.left = true;
  if (user.node) closed_until_ = core::Later(loop_.Now(), kGrace);
}

std::size_t Users::CountPresent() {
  std::size_t present = 0;
  for (auto next = users_.begin(); next != users_.end();) {
    User& user = next->second;
    std::erase_if(user.connections, [](const auto& connection) { return connection.expired(); });
    std::erase_if(user.leases, [this](LeaseId lease) { return !engine_.HasLease(lease); });
    const bool active = core::Later(user.seen, kGrace) > loop_.Now() || !user.connections.empty() ||
                        !user.leases.empty();
    present += active && !user.left ? 1 : 0;
    next = active ? std::next(next) : users_.erase(next);
  }
  return present;
}

void Users::Sweep() {
  CountPresent();
  sweep_ = loop_.After(kSweepEvery, [this] { Sweep(); });
}

}  // namespace muster::embedded
