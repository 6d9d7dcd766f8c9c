#include "dashboard/routes.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "dashboard/metrics.h"
#include "rendezvous/options.h"

namespace muster::dashboard {
namespace {

constexpr char kHtml[] =
#include "dashboard.html.inc"
    ;
constexpr char kStyle[] =
#include "dashboard.css.inc"
    ;
constexpr char kScript[] =
#include "dashboard.js.inc"
    ;

std::string PercentDecode(absl::string_view text) {
  std::string bytes;
  while (!text.empty()) {
    const bool escape = text.size() >= 3 && text[0] == '%' && absl::ascii_isxdigit(text[1]) &&
                        absl::ascii_isxdigit(text[2]);
    bytes += escape ? absl::HexStringToBytes(text.substr(1, 2)) : std::string(1, text[0]);
    text.remove_prefix(escape ? 3 : 1);
  }
  return bytes;
}

// Empty if the query has none of that name.
std::string Parameter(const http::Request& request, const char* name) {
  const std::string query = request.target().substr(request.target().find('?') + 1);
  for (const absl::string_view item : absl::StrSplit(query, '&')) {
    const std::pair<std::string, std::string> pair = absl::StrSplit(item, absl::MaxSplits('=', 1));
    if (pair.first == name) return PercentDecode(pair.second);
  }
  return "";
}

Duration AgeOf(const Snapshot& snapshot) {
  return core::Elapsed(snapshot.read_at, std::chrono::steady_clock::now());
}

Cache::Answer AsJson(http::Respond respond) {
  return [respond = std::move(respond)](const Snapshot& snapshot) mutable {
    core::Json json = core::Json::Object();
    json.Set("error", core::MessageOf(snapshot.error));
    json.Set("unreachable", IsUnreachable(snapshot.error));
    if (snapshot.document) {
      json.Set("age_ms", AgeOf(snapshot).count()).Set("data", snapshot.document->json);
    }
    std::move(respond)({.body = json.Line(), .type = "application/json"});
  };
}

// Without the store there are no jobs' figures, since old ones would be recorded as new.
Cache::Answer AsMetrics(http::Respond respond) {
  return [respond = std::move(respond)](const Snapshot& snapshot) mutable {
    const bool up = snapshot.error.ok();
    Metrics store;
    store.AddStore(up ? std::optional(AgeOf(snapshot)) : std::nullopt);
    std::move(respond)({.body = store.Text() + (up ? snapshot.document->metrics : ""),
                        .type = "text/plain; version=0.0.4; charset=utf-8"});
  };
}

core::Pending RefuseQuery(http::Respond respond, const std::string& why) {
  std::move(respond)(http::Refusal(http::kBadRequest, why));
  return {};
}

core::Pending AnswerJob(Cache& cache, const http::Request& request, http::Respond respond) {
  const std::string job = Parameter(request, "job");
  if (const absl::Status check = rendezvous::CheckName("the job id", job); !check.ok()) {
    return RefuseQuery(std::move(respond), core::MessageOf(check));
  }
  if (request.target().starts_with("/api/job?")) {
    return cache.Get("job " + job, std::bind_front(ReadJob, job), AsJson(std::move(respond)));
  }
  std::int64_t generation = 0;
  if (!absl::SimpleAtoi(Parameter(request, "generation"), &generation) || generation < 1) {
    return RefuseQuery(std::move(respond), "the generation is not a positive number");
  }
  return cache.Get(absl::StrCat("stacks ", generation, " ", job),
                   std::bind_front(ReadStacks, job, generation), AsJson(std::move(respond)));
}

}  // namespace

void AddRoutes(http::Router& router, Cache& all_jobs, Cache& one_job) {
  const auto file = [&](const char* path, const char* text, const char* type) {
    const auto answer = [=](const http::Request&) {
      return http::Response{.body = text, .type = type};
    };
    router.Add("GET", path, answer, http::Load::kRead);
  };
  for (const char* path : {"/", "/?*"}) file(path, kHtml, "text/html; charset=utf-8");
  file("/dashboard.css", kStyle, "text/css; charset=utf-8");
  file("/dashboard.js", kScript, "text/javascript; charset=utf-8");

  const auto list = [&](const char* path, Cache::Answer (*as)(http::Respond)) {
    router.AddWaiting("GET", path, [&all_jobs, as](const http::Request&, http::Respond respond) {
      return all_jobs.Get("", ReadJobs, as(std::move(respond)));
    });
  };
  list("/api/jobs", AsJson);
  for (const char* path : {"/metrics", "/metrics?*"}) list(path, AsMetrics);
  for (const char* path : {"/api/job?*", "/api/stacks?*"}) {
    router.AddWaiting("GET", path, std::bind_front(AnswerJob, std::ref(one_job)));
  }
}

}  // namespace muster::dashboard
