#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <vector>

namespace muster::core {

// A JSON object or array to print, built in order:
//   Json peer = Json::Object();
//   peer.Set("name", name).Set("rank", rank);
class Json {
 public:
  static Json Object() { return Json("{}"); }
  static Json Array() { return Json("[]"); }

  // Takes any bytes. Where they are not UTF-8, the field shows U+FFFD for the bad ones, and
  // another, `name` + "_base64", has them all.
  Json& Set(const std::string& name, std::string_view bytes);
  // Likewise: if any item is not UTF-8, the other field has the exact bytes of each.
  Json& Set(const std::string& name, const std::vector<std::string>& items);
  Json& Set(const std::string& name, const Json& value);
  Json& Set(const std::string& name, double value) {
    return Set(name, Json(std::to_string(value)));
  }
  template <std::integral Integer>
  Json& Set(const std::string& name, Integer value) {
    if constexpr (std::same_as<Integer, bool>) return Set(name, Json(value ? "true" : "false"));
    return Set(name, Json(std::to_string(value)));
  }

  Json& Append(const Json& item);

  // One line of ASCII, with its newline.
  std::string Line() const { return text_ + '\n'; }

 private:
  explicit Json(std::string text) : text_(std::move(text)) {}

  std::string text_;
};

}  // namespace muster::core
