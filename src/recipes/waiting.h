#pragma once

#include <string>

#include "absl/functional/any_invocable.h"
#include "io/loop.h"
#include "muster/store.h"
#include "store/client.h"
#include "store/connection.h"

namespace muster::recipes {

// Ends a wait at its timeout, at a stop or when the connection closes, and logs it if it is long.
// Both say what `awaited` returns at that moment. On the loop.
core::Pending LimitWait(core::Connection& connection, const CallOptions& call,
                        absl::AnyInvocable<std::string() const> awaited, StatusDone interrupted);

// `call` with the timeout that a request would have, for several requests that wait for nobody.
CallOptions AsRequest(const core::Client& client, CallOptions call);

// Whether the store is known not to be answering.
bool IsDown(const core::Connection& connection);

}  // namespace muster::recipes
