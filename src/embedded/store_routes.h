// The master's side of the calls in wire.h.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "embedded/lease_marker.h"
#include "embedded/receipts.h"
#include "embedded/users.h"
#include "embedded/wire.h"
#include "http/listener.h"
#include "io/loop.h"
#include "memory/engine.h"

namespace muster::http {

// It lives on the loop.
class StoreRoutes {
 public:
  StoreRoutes(core::Loop& loop, memory::Engine& engine, Users& users, LeaseMarker& marker);

  // As Routes::Handle, for a target under kReservedPrefix.
  core::Pending Handle(const Request& request, Respond respond);

 private:
  class Poll;

  template <class Call>
  Response Serve(const Request& request, const CallHeader& header, std::string_view body);
  template <class T>
  Response Answer(const absl::StatusOr<T>& result) const;

  Response Run(std::uint64_t client, const ReadCall& call);
  Response Run(std::uint64_t client, const CommitCall& call);
  Response Run(std::uint64_t client, const GrantCall& call);
  Response Run(std::uint64_t client, const RefreshCall& call);
  Response Run(std::uint64_t client, const RevokeCall& call);
  Response Run(std::uint64_t client, const TimeToLiveCall& call);
  Response Run(std::uint64_t client, const LeaveCall& call);
  PollAnswer Gather(const PollCall& call) const;

  core::Loop& loop_;
  memory::Engine& engine_;
  Users& users_;
  LeaseMarker& marker_;
  Receipts receipts_;
};

}  // namespace muster::http
