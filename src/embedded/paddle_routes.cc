#include "embedded/paddle_routes.h"

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "embedded/wire.h"

namespace muster::embedded {
namespace {

constexpr char kHealthEntry[] = R"("/healthy": "ok")";

http::Response JsonResponse(int code, std::string body = "") {
  return {.code = code, .body = std::move(body), .type = "application/json; charset=utf8"};
}

// As Python writes it, in ASCII. Nothing if it is not UTF-8.
std::optional<std::string> JsonString(const std::string& text) {
  try {
    return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true);
  } catch (const nlohmann::json::type_error&) {
    return std::nullopt;
  }
}

std::size_t Footprint(const std::string& key, const std::string& json) {
  return 128 + key.size() + json.size();
}

// The job's id if the key is a node's entry, "/<job>/info/...", and otherwise empty.
std::string JoinedJob(std::string_view key) {
  const std::size_t end = key.find('/', 1);
  const bool joins = end != std::string_view::npos && key.substr(end).starts_with("/info/");
  return joins ? std::string(key.substr(1, end - 1)) : "";
}

}  // namespace

PaddleRoutes::PaddleRoutes(http::Router& router, core::Loop& loop, memory::Engine& engine,
                           Users& users)
    : loop_(loop), engine_(engine) {
  entries_[kHealthTarget] = {added_++, kHealthEntry};
  router.Add(
      "GET", kHealthTarget,
      [](const http::Request&) {
        return JsonResponse(http::kOk, std::string("{") + kHealthEntry + "}");
      },
      http::Load::kUrgent);
  router.Add("", kHealthTarget, [](const http::Request&) {
    return http::Refusal(http::kForbidden, "/healthy cannot be changed");
  });
  for (const std::string method : {"GET", "PUT", "POST", "DELETE"}) {
    router.Add(
        method, "/*",
        [this, &users, method](const http::Request& request) {
          DropOldRuns();
          const std::string& key = request.target();
          http::Response response = method == "GET"      ? Get(key)
                                    : method == "DELETE" ? Delete(key)
                                                         : Put(key, request.body);
          if (response.code == http::kOk && !JoinedJob(key + "/").empty())
            users.Saw(Users::kPaddle);
          return response;
        },
        method == "GET" ? http::Load::kRead : http::Load::kWrite);
  }
}

http::Response PaddleRoutes::Get(const std::string& prefix) const {
  std::vector<const Entry*> found;
  for (auto next = entries_.lower_bound(prefix);
       next != entries_.end() && next->first.starts_with(prefix); ++next) {
    found.push_back(&next->second);
  }
  if (found.empty()) return JsonResponse(http::kNotFound);
  std::sort(found.begin(), found.end(),
            [](const Entry* a, const Entry* b) { return a->order < b->order; });
  std::string body = "{";
  for (const Entry* entry : found) body.append(body.size() > 1 ? ", " : "").append(entry->json);
  return JsonResponse(http::kOk, std::move(body) + "}");
}

http::Response PaddleRoutes::Put(const std::string& key, const std::string& value) {
  const std::optional<std::string> quoted_key = JsonString(key);
  const std::optional<std::string> quoted_value = JsonString(value);
  if (!quoted_key || !quoted_value) {
    return http::Refusal(http::kBadRequest,
                         "a key and its value must be UTF-8, since GET returns JSON");
  }
  std::string json = *quoted_key + ": " + *quoted_value;
  const auto old = entries_.find(key);
  const bool fresh = old == entries_.end();
  const absl::Status room =
      engine_.Reserve(Footprint(key, json), fresh ? 0 : Footprint(key, old->second.json));
  if (!room.ok()) return ToRefusal(room);
  entries_[key] = {fresh ? added_++ : old->second.order, std::move(json), loop_.Now()};
  return JsonResponse(http::kOk);
}

http::Response PaddleRoutes::Delete(const std::string& key) {
  const auto deleted = entries_.extract(key);
  if (deleted.empty()) return JsonResponse(http::kNotFound);
  engine_.Release(Footprint(key, deleted.mapped().json));
  return JsonResponse(http::kOk);
}

// Paddle never deletes its entries, and a later run waits for an exact count. A job's entries go
// all at once, so that the count is never met by a mix of two runs. Waiting nodes put theirs back.
void PaddleRoutes::DropOldRuns() {
  constexpr Duration kSweepEvery{10'000};
  constexpr Duration kKeep = std::chrono::minutes(5);
  const core::TimePoint now = loop_.Now();
  if (now < next_sweep_) return;
  next_sweep_ = core::Later(now, kSweepEvery);
  std::set<std::string> old;
  for (const auto& [key, entry] : entries_) {
    if (core::Later(entry.put, kKeep) <= now) old.insert(JoinedJob(key));
  }
  old.erase("");
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto& [key, entry] = *next;
    const bool drop = old.contains(JoinedJob(key));
    if (drop) engine_.Release(Footprint(key, entry.json));
    next = drop ? entries_.erase(next) : std::next(next);
  }
}

}  // namespace muster::embedded
