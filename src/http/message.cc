#include "http/message.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace muster::http {
namespace {

// Removes and returns what comes before `separator`, and removes that too.
std::string_view Cut(std::string_view& text, char separator) {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(front.size() + 1, text.size()));
  return front;
}

std::string_view CutLine(std::string_view& text) {
  std::string_view line = Cut(text, '\n');
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

bool HasControl(std::string_view text) {
  return std::any_of(text.begin(), text.end(),
                     [](char c) { return absl::ascii_iscntrl(c) && c != '\t'; });
}

}  // namespace

std::string_view Head::Field(std::string_view name) const {
  for (const auto& [known, value] : fields) {
    if (known == name) return value;
  }
  return {};
}

std::optional<std::size_t> HeadSize(std::string_view input) {
  input = input.substr(0, kMaxHeadBytes);
  for (std::size_t at = input.find('\n'); at != std::string_view::npos;
       at = input.find('\n', at + 1)) {
    const std::string_view rest = input.substr(at + 1);
    if (rest.starts_with('\n')) return at + 2;
    if (rest.starts_with("\r\n")) return at + 3;
  }
  return std::nullopt;
}

absl::StatusOr<Head> ParseHead(std::string_view text) {
  Head head;
  std::string_view line = CutLine(text);
  if (line.empty()) line = CutLine(text);  // Some clients end a body with an extra line end.
  const bool printable = !HasControl(line);
  head.first = Cut(line, ' ');
  head.second = Cut(line, ' ');
  head.third = line;
  if (!printable || head.first.empty() || head.second.empty()) {
    return absl::InvalidArgumentError("the first line is not HTTP");
  }
  bool has_length = false;
  while (!(line = CutLine(text)).empty()) {
    const bool well_formed = line.find(':') != std::string_view::npos && !HasControl(line);
    std::string name = absl::AsciiStrToLower(core::ToAbsl(Cut(line, ':')));
    if (!well_formed || name.empty() ||
        !std::all_of(name.begin(), name.end(), absl::ascii_isgraph)) {
      return absl::InvalidArgumentError("a header is not \"Name: value\"");
    }
    const std::string_view value = core::ToStd(absl::StripAsciiWhitespace(core::ToAbsl(line)));
    if (name == "content-length") {
      const char* end = value.data() + value.size();
      const auto [stop, error] = std::from_chars(value.data(), end, head.body_bytes);
      if (std::exchange(has_length, true) || value.empty() || stop != end) {
        return absl::InvalidArgumentError("Content-Length is not one number");
      }
      if (error != std::errc()) head.body_bytes = std::numeric_limits<std::size_t>::max();
    }
    head.fields.emplace_back(std::move(name), value);
  }
  return head;
}

Response Refusal(int code, const std::string& why, const std::string& field) {
  return {.code = code, .body = why + "\n", .fields = field.empty() ? "" : field + "\r\n"};
}

// Clients ignore the phrase after the code. A refusal's body gives the reason.
std::string FormatHead(const Response& response, bool close) {
  return absl::StrCat("HTTP/1.1 ", response.code, response.code == kOk ? " OK" : " Error",
                      "\r\nServer: muster\r\nContent-Type: ", response.type,
                      "\r\nContent-Length: ", response.body.size(), "\r\n", response.fields,
                      close ? "Connection: close\r\n\r\n" : "\r\n");
}

}  // namespace muster::http
