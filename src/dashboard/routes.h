// The page, the JSON that it asks for, and /metrics.
#pragma once

#include "dashboard/cache.h"
#include "http/router.h"

namespace muster::dashboard {

// Header lines for every response. The browser then runs and loads nothing but this server's files,
// and refuses to turn any string into markup.
inline constexpr char kSafetyFields[] =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'\r\n"
    "X-Content-Type-Options: nosniff\r\n"
    "Referrer-Policy: no-referrer\r\n"
    "Cache-Control: no-store\r\n";

// Two caches, so that a long list of jobs does not hold up the page of one.
void AddRoutes(http::Router& router, Cache& all_jobs, Cache& one_job);

}  // namespace muster::dashboard
