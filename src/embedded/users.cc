#include "embedded/users.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "embedded/node_calls.h"

namespace muster::embedded {
namespace {

// Covers a client that is reconnecting, and Paddle's pause of half a second.
constexpr Duration kGrace{2'000};
constexpr Duration kSweepEvery{5'000};
// How long a job that has its least number of nodes waits for more, before it shares the master.
constexpr Duration kWaitForMore{5'000};

template <class Waiting>
void DropDisconnected(Waiting& waiting) {
  std::erase_if(waiting, [](const auto& node) { return node.second.expired(); });
}

}  // namespace

Users::Users(core::Loop& loop, const memory::Engine& engine, std::string job)
    : loop_(loop), engine_(engine), hosts_job_(std::move(job)) {
  if (!hosts_job_.empty()) jobs_[JobTag(hosts_job_)] = {.open = true, .hosts = true};
  Sweep();
}

absl::Status Users::Admit(std::uint64_t client, const http::Request& request) {
  const std::string_view tag = request.head.Field(kJobField);
  if (hosts_job_.empty() || tag.empty() || users_.contains(client)) return absl::OkStatus();
  const auto not_yet = [](const std::string& why) {
    return absl::UnavailableError("is not this job's yet: " + why);
  };
  Job& job = jobs_[std::string(tag)];
  if (!job.open) {
    if (job.waiting.empty()) job.waiting_since = loop_.Now();
    job.waiting[client] = request.connection;
    if (MayShare(job, request.head.Field(kSizeField))) job = {.open = true};
  }
  if (!job.open && (job.nodes > 0 || tag == JobTag(hosts_job_))) {
    return not_yet("it is ending with an earlier run of this job");
  }
  if (!job.open) {
    return not_yet("it serves only job " + core::Quote(hosts_job_) +
                   ", and shares its port with a job whose nodes have all come while that runs");
  }
  if (loop_.Now() >= job.closed_until) return absl::OkStatus();
  return not_yet("a node has just left, so it may be ending with an earlier run");
}

// Only if the master stays for another job anyway, and this one has its nodes. It then cannot be
// waiting for one that starts when the host has ended.
bool Users::MayShare(Job& job, std::string_view size) const {
  const std::pair<std::string, std::string> ends = absl::StrSplit(core::ToAbsl(size), ':');
  std::size_t needed = 0;
  const bool waited = core::Later(job.waiting_since, kWaitForMore) <= loop_.Now();
  const bool known = absl::SimpleAtoi(waited ? ends.first : ends.second, &needed) && needed > 0;
  const bool stays = std::any_of(jobs_.begin(), jobs_.end(), [this](const auto& entry) {
    const Job& other = entry.second;
    return other.open && other.nodes > 0 && other.closed_until <= loop_.Now();
  });
  if (!known || !stays || job.nodes > 0 || job.waiting.size() < needed) return false;
  DropDisconnected(job.waiting);
  return job.waiting.size() >= needed;
}

void Users::EndJob(const std::string& tag) {
  jobs_[tag].open = false;
  jobs_[tag].hosts = false;
}

void Users::EndHostsJob() {
  for (const auto& [tag, job] : jobs_) {
    if (job.hosts) EndJob(tag);
  }
}

void Users::Saw(std::uint64_t client, const http::Request& request) {
  User& user = users_[client];
  user.seen = loop_.Now();
  user.connections.insert(request.connection);
  if (!user.job.empty() || user.left) return;
  user.job = request.head.Field(kJobField);
  if (!user.job.empty()) ++jobs_[user.job].nodes;
}

// A node may be done a moment before its host, and be back at once for the next run.
void Users::Left(std::uint64_t client) {
  User& user = users_[client];
  if (std::exchange(user.left, true) || user.job.empty()) return;
  --jobs_[user.job].nodes;
  jobs_[user.job].closed_until = core::Later(loop_.Now(), kGrace);
}

bool Users::IsActive(User& user) const {
  std::erase_if(user.connections, [](const auto& connection) { return connection.expired(); });
  std::erase_if(user.leases, [this](LeaseId lease) { return !engine_.HasLease(lease); });
  return core::Later(user.seen, kGrace) > loop_.Now() || !user.connections.empty() ||
         !user.leases.empty();
}

bool Users::IsPresent(std::uint64_t client) {
  const auto user = users_.find(client);
  return user != users_.end() && !user->second.left && IsActive(user->second);
}

bool Users::HasNodes() const {
  return std::any_of(jobs_.begin(), jobs_.end(),
                     [](const auto& job) { return job.second.nodes > 0; });
}

std::size_t Users::CountPresent() {
  std::size_t present = 0;
  for (auto next = users_.begin(); next != users_.end();) {
    User& user = next->second;
    const bool active = IsActive(user);
    present += active && !user.left ? 1 : 0;
    if (!active && !user.left && !user.job.empty()) --jobs_[user.job].nodes;
    next = active ? std::next(next) : users_.erase(next);
  }
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    Job& job = next->second;
    DropDisconnected(job.waiting);
    const bool over = !job.hosts && job.nodes == 0 && job.waiting.empty();
    next = over ? jobs_.erase(next) : std::next(next);
  }
  return present;
}

void Users::Sweep() {
  CountPresent();
  sweep_ = loop_.After(kSweepEvery, [this] { Sweep(); });
}

}  // namespace muster::embedded
