#include "base/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "base/text.h"
#include "base/utf8.h"

namespace muster::core {
namespace {

using Tree = nlohmann::json;

std::string Dump(const Tree& tree) {
  // ASCII, because some readers end a line at U+2028 and some terminals obey U+009B.
  return tree.dump(-1, ' ', /*ensure_ascii=*/true, Tree::error_handler_t::replace);
}

}  // namespace

Json& Json::Set(const std::string& name, std::string_view bytes) {
  Set(name, Json(Dump(bytes)));
  return IsUtf8(bytes) ? *this : Set(name + "_base64", absl::Base64Escape(core::ToAbsl(bytes)));
}

Json& Json::Set(const std::string& name, const std::vector<std::string>& items) {
  Set(name, Json(Dump(items)));
  if (std::all_of(items.begin(), items.end(), IsUtf8)) return *this;
  std::vector<std::string> exact = items;
  for (std::string& item : exact) item = absl::Base64Escape(item);
  return Set(name + "_base64", exact);
}

Json& Json::Set(const std::string& name, const Json& value) {
  return Append(Json(Dump(name) + ":" + value.text_));
}

Json& Json::Append(const Json& item) {
  text_.insert(text_.size() - 1, text_.size() == 2 ? item.text_ : "," + item.text_);
  return *this;
}

}  // namespace muster::core
