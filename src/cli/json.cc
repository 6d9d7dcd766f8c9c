// The command's only file that includes nlohmann-json.
#include "cli/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "base/text.h"

namespace muster::cli {
namespace {

using Tree = nlohmann::ordered_json;

bool IsUtf8(std::string_view bytes) {
  const auto ascii = [](unsigned char byte) { return byte < 0x80; };
  if (std::all_of(bytes.begin(), bytes.end(), ascii)) return true;
  try {
    return !Tree(bytes).dump().empty();
  } catch (const Tree::type_error&) {
    return false;
  }
}

}  // namespace

struct Json::Value {
  Tree tree;
};

Json::Json(std::unique_ptr<Value> value) : value_(std::move(value)) {}
Json::Json(Json&& other) noexcept = default;
Json& Json::operator=(Json&& other) noexcept = default;
Json::~Json() = default;

Json Json::Object() { return Json(std::make_unique<Value>(Value{Tree::object()})); }
Json Json::Array() { return Json(std::make_unique<Value>(Value{Tree::array()})); }

Json& Json::Set(const std::string& name, std::string_view bytes) {
  value_->tree[name] = bytes;
  if (!IsUtf8(bytes)) value_->tree[name + "_base64"] = absl::Base64Escape(core::ToAbsl(bytes));
  return *this;
}

Json& Json::Set(const std::string& name, const std::vector<std::string>& items) {
  value_->tree[name] = items;
  if (std::all_of(items.begin(), items.end(), IsUtf8)) return *this;
  Tree& exact = value_->tree[name + "_base64"];
  for (const std::string& item : items) exact.push_back(absl::Base64Escape(item));
  return *this;
}

Json& Json::Set(const std::string& name, Json value) {
  value_->tree[name] = std::move(value.value_->tree);
  return *this;
}

Json& Json::SetBool(const std::string& name, bool value) {
  value_->tree[name] = value;
  return *this;
}

Json& Json::SetInteger(const std::string& name, std::int64_t value) {
  value_->tree[name] = value;
  return *this;
}

Json& Json::Append(Json item) {
  value_->tree.push_back(std::move(item.value_->tree));
  return *this;
}

std::string Json::Line() const {
  // ASCII, because some readers end a line at U+2028 and some terminals obey U+009B.
  return value_->tree.dump(-1, ' ', /*ensure_ascii=*/true, Tree::error_handler_t::replace) + '\n';
}

}  // namespace muster::cli
