// The master's side of the calls in wire.h. The constructor lists them.
#pragma once

#include <optional>

#include "embedded/lease_marker.h"
#include "embedded/receipts.h"
#include "embedded/users.h"
#include "embedded/wire.h"
#include "http/router.h"
#include "memory/engine.h"

namespace muster::embedded {

// It lives on the loop, and answers every target under kReservedPrefix.
class StoreRoutes {
 public:
  StoreRoutes(http::Router& router, core::Loop& loop, memory::Engine& engine, Users& users,
              LeaseMarker& marker);

 private:
  class Poll;
  using Client = std::uint64_t;

  // `run(client, call)` returns the response.
  template <class Call, class Run>
  void Add(http::Router& router, Run run);
  // Reads a request into `header` and `call`, or returns its refusal.
  template <class Call>
  std::optional<http::Response> Accept(const http::Request& request, CallHeader& header,
                                       Call& call);
  template <class T>
  http::Response Answer(const absl::StatusOr<T>& result) const;

  http::Response Commit(const CommitCall& call);
  http::Response Grant(Client client, const Lease& lease);
  http::Response Held(Client client, const absl::StatusOr<Lease>& lease);
  core::Pending StartPoll(const http::Request& request, http::Respond respond);
  PollAnswer Gather(const PollCall& call) const;

  core::Loop& loop_;
  memory::Engine& engine_;
  Users& users_;
  LeaseMarker& marker_;
  Receipts receipts_;
};

}  // namespace muster::embedded
