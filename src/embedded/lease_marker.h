// Keeps locks exclusive across a restart of the master.
//
// A holder that is frozen or cut off does not hear of the restart, and trusts its lease until a TTL
// after its last refresh. So a master leaves an empty file on its machine, whose name says until
// when any of its leases is trusted, and the next master at that address grants none before then.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "base/log.h"
#include "http/address.h"
#include "io/loop.h"
#include "muster/kv.h"

namespace muster::embedded {

// It lives on the loop.
class LeaseMarker {
 public:
  // A longer lease is taken to keep data, as that of a job's record does, and holds nobody up.
  static constexpr std::chrono::seconds kLongestTtl{300};

  // `bound` is the address that this master now listens on, so an earlier one there has ended.
  LeaseMarker(core::Loop& loop, const http::Address& bound);
  LeaseMarker(const LeaseMarker&) = delete;
  LeaseMarker& operator=(const LeaseMarker&) = delete;
  ~LeaseMarker();

  // For how much longer a lease of an earlier master may be trusted.
  Duration Wait() const;

  // Before the client is told that its lease was granted or refreshed.
  void Trusts(std::uint64_t client, const Lease& lease);
  void Revoked(std::uint64_t client, LeaseId lease);
  // A client that has closed its store holds nothing.
  void Left(std::uint64_t client);

 private:
  using Holder = std::pair<std::uint64_t, LeaseId>;
  using UnixTime = std::int64_t;  // In seconds. No other clock goes on across a reboot.

  void Forget(Holder holder);
  void Update();

  core::Loop& loop_;
  const core::HostPort address_;
  const std::uint64_t life_;
  core::TimePoint wait_until_;
  std::map<Holder, UnixTime> ends_;
  std::set<std::pair<UnixTime, Holder>> by_end_;
  UnixTime marked_ = 0;  // 0: there is no file.
  core::LogThrottle log_;
};

}  // namespace muster::embedded
