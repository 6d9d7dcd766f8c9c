// Who may read the dashboard.
#pragma once

#include <optional>
#include <string>

#include "http/router.h"

namespace muster::dashboard {

struct AccessRule {
  std::string token{};     // Empty: none is needed.
  bool loopback = false;   // The server listens there.
  std::string own_name{};  // The host that it was told to listen on.
};

// The refusal, if the request is not to be answered.
std::optional<http::Response> CheckAccess(const AccessRule& rule, const http::Request& request);

}  // namespace muster::dashboard
