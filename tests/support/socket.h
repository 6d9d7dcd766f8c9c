#pragma once

#include <optional>
#include <string>

#include "support/descriptor.h"

namespace muster::test {

// A non-blocking listener on a loopback address, or nothing if the port is taken.
Descriptor TryListen(int port, const std::string& host = "127.0.0.1");

// A non-blocking socket that has begun to connect to "host:port", or nothing if that failed at
// once.
Descriptor StartConnecting(const std::string& endpoint);

// The body of a 200 reply, or nothing after any other reply, a failure or 2 s of silence.
std::optional<std::string> HttpGet(const std::string& endpoint, const std::string& path);

}  // namespace muster::test
