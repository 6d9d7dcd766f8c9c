// The records that are Protobuf messages, from proto/muster_job.proto. Only messages.cc sees that.
#pragma once

#include <string>
#include <string_view>

#include "rendezvous/format/records.h"

namespace muster::rendezvous {

// For WorkerFailure, History, PastRound, WorkerActivity, Stacks and Pauses.
template <class Record>
std::string ToMessage(const Record& record);
// False if `bytes` is no such message.
template <class Record>
bool FromMessage(std::string_view bytes, Record& record);

}  // namespace muster::rendezvous
