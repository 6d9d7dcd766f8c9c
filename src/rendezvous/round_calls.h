// What a member does within its round. Each is one of Master's calls, as seen from the loop.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/loop.h"
#include "muster/master.h"
#include "rendezvous/seat.h"

namespace muster::rendezvous {

using SeatPtr = std::shared_ptr<Seat>;
using Acknowledge = Done<core::Nothing>;

core::Pending WaitForChange(const SeatPtr& seat, const CallOptions& call, Done<Change> done);
core::Pending GetPeers(const SeatPtr& seat, const CallOptions& call, Done<std::vector<Peer>> done);

core::Pending RequestRestart(const SeatPtr& seat, std::string reason, const CallOptions& call,
                             Acknowledge done);
core::Pending ReportFailure(const SeatPtr& seat, WorkerFailure failure, int max_restarts,
                            const CallOptions& call, Acknowledge done);
core::Pending SetStatus(const SeatPtr& seat, JobState state, std::string message,
                        const CallOptions& call, Acknowledge done);
core::Pending Finish(const SeatPtr& seat, const CallOptions& call, Done<Change> done);

// Puts `key` while the round runs.
core::Pending PutFenced(const SeatPtr& seat, const std::string& key, std::string_view value,
                        std::optional<Delivery> delivery, const CallOptions& call,
                        Acknowledge done);

}  // namespace muster::rendezvous
