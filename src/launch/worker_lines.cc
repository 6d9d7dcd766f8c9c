#include "launch/worker_lines.h"

#include <charconv>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/percent.h"
#include "base/status.h"
#include "base/text.h"
#include "rendezvous/format/limits.h"

namespace muster::launch {
namespace {

constexpr const char* kMarks[] = {"round-over", "unreachable", "outcome-unknown"};
// Printable ASCII but for the space and the percent sign.
constexpr std::string_view kPlain = R"(!"#$&'()*+,/:;<=>?@[\]^`{|}~)";

absl::StatusCode CodeNamed(const std::string& name) {
  for (int i = 1; i <= static_cast<int>(absl::StatusCode::kUnauthenticated); ++i) {
    const auto code = static_cast<absl::StatusCode>(i);
    if (absl::StatusCodeToString(code) == name) return code;
  }
  return absl::StatusCode::kUnknown;
}

}  // namespace

std::string JoinFields(const Fields& fields) {
  return absl::StrJoin(fields, " ", [](std::string* line, const std::string& field) {
    *line += core::PercentEncode(field, kPlain);
  });
}

absl::StatusOr<Fields> SplitFields(std::string_view line) {
  Fields fields(1);
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (line[i] == ' ') {
      fields.emplace_back();
    } else if (line[i] != '%') {
      fields.back() += line[i];
    } else {
      const std::string_view digits = line.substr(i + 1, 2);
      unsigned char byte = 0;
      const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr;
      if (end - digits.data() != 2) {
        return absl::InvalidArgumentError(core::Quote(line.substr(i, 3)) +
                                          " is not a percent sign and two hexadecimal digits");
      }
      fields.back() += static_cast<char>(byte);
      i += 2;
    }
  }
  return fields;
}

std::string EncodeReply(const absl::StatusOr<Fields>& reply) {
  if (reply.ok()) return reply->empty() ? "ok" : "ok " + JoinFields(*reply);
  const absl::Status& error = reply.status();
  Fields marks;
  for (const char* mark : kMarks) {
    if (core::HasMark(error, mark)) marks.emplace_back(mark);
  }
  return absl::StrCat("error ", absl::StatusCodeToString(error.code()), " ",
                      marks.empty() ? "-" : absl::StrJoin(marks, ","), " ",
                      core::PercentEncode(core::MessageOf(error), std::string(kPlain) + ' '));
}

absl::StatusOr<Fields> DecodeReply(std::string_view line) {
  absl::StatusOr<Fields> fields = SplitFields(line);
  if (fields.ok() && fields->front() == "ok") {
    fields->erase(fields->begin());
    return fields;
  }
  if (!fields.ok() || fields->front() != "error" || fields->size() < 4) {
    return absl::InternalError("the launcher's answer makes no sense: " + core::Quote(line));
  }
  absl::Status error(CodeNamed((*fields)[1]),
                     absl::StrJoin(fields->begin() + 3, fields->end(), " "));
  for (const absl::string_view mark : absl::StrSplit((*fields)[2], ',')) {
    if (mark != "-") error = core::WithMark(error, core::ToStd(mark));
  }
  return error;
}

absl::Status CheckSizes(std::string_view key, std::string_view value) {
  if (key.empty() || key.size() > rendezvous::kMaxNameBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a key or name has 1 to ", rendezvous::kMaxNameBytes, " bytes, and this has ", key.size()));
  }
  if (value.size() <= rendezvous::kMaxValueBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the value has ", value.size(), " bytes, and the limit is 64 KiB"));
}

}  // namespace muster::launch
