#include "embedded/lease_marker.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace muster::embedded {
namespace {

// A service or container that is restarted often keeps only one of them. TMPDIR is not used, since
// it differs from one shell or batch job to the next.
constexpr const char* kMarkerFolders[] = {"/dev/shm/", "/tmp/"};
constexpr char kMarkerPrefix[] = "muster-leases";

Duration SinceUnixEpoch() {
  return std::chrono::floor<Duration>(std::chrono::system_clock::now().time_since_epoch());
}

std::string MarkerName(const core::HostPort& address, std::uint64_t life, std::int64_t until) {
  return absl::StrCat(kMarkerPrefix, "_", until, "_", absl::Hex(life), "_", address.port, "_",
                      address.host);
}

bool Overlap(std::string_view host, std::string_view other) {
  const auto wildcard = [](std::string_view any) { return any == "0.0.0.0" || any == "::"; };
  return host == other || wildcard(host) || wildcard(other);
}

// The time left on this user's markers for `address`. Deletes those of any address that have none.
Duration ReadMarkers(const core::HostPort& address) {
  Duration longest{};
  for (const char* folder : kMarkerFolders) {
    std::error_code error;
    for (std::filesystem::directory_iterator next(folder, error), end; !error && next != end;
         next.increment(error)) {
      const std::vector<std::string> parts =
          absl::StrSplit(next->path().filename().string(), absl::MaxSplits('_', 4));
      std::uint32_t until = 0;
      struct stat file {};
      if (parts.size() != 5 || parts[0] != kMarkerPrefix || !absl::SimpleAtoi(parts[1], &until) ||
          lstat(next->path().c_str(), &file) != 0 || file.st_uid != geteuid()) {
        continue;
      }
      const Duration left = std::chrono::seconds(until) - SinceUnixEpoch();
      if (left <= Duration::zero()) {
        unlink(next->path().c_str());
      } else if (parts[3] == std::to_string(address.port) && Overlap(parts[4], address.host)) {
        longest = std::max(longest, left);
      }
    }
  }
  // The clock may have been set back.
  return std::min<Duration>(longest, LeaseMarker::kLongestTtl + std::chrono::seconds(2));
}

}  // namespace

LeaseMarker::LeaseMarker(core::Loop& loop, const http::Address& bound)
    : loop_(loop), address_(bound.Numeric()), life_(loop.Random()) {
  wait_until_ = core::Later(loop_.Now(), ReadMarkers(address_));
}

LeaseMarker::~LeaseMarker() { Update(); }

Duration LeaseMarker::Wait() const {
  return std::max(std::chrono::ceil<Duration>(wait_until_ - loop_.Now()), Duration::zero());
}

void LeaseMarker::Trusts(std::uint64_t client, const Lease& lease) {
  if (lease.ttl > kLongestTtl) return;
  // The holder needs a moment to pause its work. Whole seconds mean one new file a second at most.
  constexpr Duration kMargin{250};
  const UnixTime end =
      std::chrono::ceil<std::chrono::seconds>(SinceUnixEpoch() + lease.ttl + kMargin).count();
  const Holder holder(client, lease.id);
  Forget(holder);
  ends_.emplace(holder, end);
  by_end_.emplace(end, holder);
  Update();
}

void LeaseMarker::Revoked(std::uint64_t client, LeaseId lease) {
  Forget({client, lease});
  Update();
}

void LeaseMarker::Left(std::uint64_t client) {
  auto next = ends_.lower_bound({client, LeaseId::kNone});
  while (next != ends_.end() && next->first.first == client) Forget((next++)->first);
  Update();
}

void LeaseMarker::Forget(Holder holder) {
  if (const auto known = ends_.extract(holder)) by_end_.erase({known.mapped(), holder});
}

void LeaseMarker::Update() {
  const UnixTime now = std::chrono::floor<std::chrono::seconds>(SinceUnixEpoch()).count();
  while (!by_end_.empty() && by_end_.begin()->first <= now) Forget(by_end_.begin()->second);
  const UnixTime until = by_end_.empty() ? 0 : by_end_.rbegin()->first;
  if (until == marked_) return;
  bool made = until == 0;
  int error = 0;
  for (const std::string folder : kMarkerFolders) {
    // The new file comes first, so that a crash in between leaves one.
    if (until != 0) {
      const std::string path = folder + MarkerName(address_, life_, until);
      const core::Fd file(open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, S_IRUSR));
      error = errno;
      if (file) made = true;
    }
    if (marked_ != 0) unlink((folder + MarkerName(address_, life_, marked_)).c_str());
  }
  marked_ = until;
  if (made) return;
  log_.Log(loop_.Now(), LogLevel::kWarning,
           "the master cannot make a file in /dev/shm or /tmp (" + core::ErrorText(error) +
               "), so locks will not exclude across its restart");
}

}  // namespace muster::embedded
