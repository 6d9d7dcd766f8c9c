// As much of HTTP/1.1 as the master needs: a head, and a body of a stated length.
//
// libevent's evhttp is not used because it reads a whole body before the token can be checked,
// refuses large and slow requests without saying why, and cannot tell a client whether a request
// left the process.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::http {

inline constexpr std::size_t kMaxHeadBytes = std::size_t{16} << 10;
inline constexpr std::size_t kMaxBodyBytes = std::size_t{2} << 20;
// A listing is one reply, and may be all that a master holds by default.
inline constexpr std::size_t kMaxReplyBytes = std::size_t{1} << 30;

enum Code : int {
  kOk = 200,
  kBadRequest = 400,
  kUnauthorized = 401,
  kForbidden = 403,
  kNotFound = 404,
  kMethodNotAllowed = 405,
  kRequestTimeout = 408,
  kConflict = 409,
  kGone = 410,
  kLengthRequired = 411,
  kPreconditionFailed = 412,
  kContentTooLarge = 413,
  kPreconditionRequired = 428,
  kHeadTooLarge = 431,
  kUnavailable = 503,
  kVersionNotSupported = 505,
  kInsufficientStorage = 507,
};

struct Head {
  // The first line: method, target and version, or version, code and reason.
  std::string first{}, second{}, third{};
  std::vector<std::pair<std::string, std::string>> fields{};  // Names are in lower case.
  std::size_t body_bytes = 0;

  // Empty if there is none.
  std::string_view Field(std::string_view name) const;
};

// The size of the head that `input` starts with, once all of it is there.
std::optional<std::size_t> HeadSize(std::string_view input);
// The error quotes nothing, as a head may hold a token.
absl::StatusOr<Head> ParseHead(std::string_view text);

struct Response {
  int code = kOk;
  std::string body{};
  const char* type = "text/plain; charset=utf-8";
  std::string fields{};  // More header lines, each with its line end.
};

// A line of text for a person. `field` is one more header line, without its end.
Response Refusal(int code, const std::string& why, const std::string& field = "");
// All that comes before the body.
std::string FormatHead(const Response& response, bool close);

}  // namespace muster::http
