#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace muster::cli {

// A JSON object or array to print, built in order:
//   Json peer = Json::Object();
//   peer.Set("name", name).Set("rank", rank);
class Json {
 public:
  static Json Object();
  static Json Array();
  Json(Json&& other) noexcept;
  Json& operator=(Json&& other) noexcept;
  ~Json();

  // Takes any bytes. Where they are not UTF-8, the field shows U+FFFD for the bad ones, and
  // another, `name` + "_base64", has them all.
  Json& Set(const std::string& name, std::string_view bytes);
  // Likewise: if any item is not UTF-8, the other field has the exact bytes of each.
  Json& Set(const std::string& name, const std::vector<std::string>& items);
  Json& Set(const std::string& name, Json value);
  template <std::integral Integer>
  Json& Set(const std::string& name, Integer value) {
    if constexpr (std::same_as<Integer, bool>) return SetBool(name, value);
    return SetInteger(name, static_cast<std::int64_t>(value));
  }

  Json& Append(Json item);

  // One line of ASCII, with its newline.
  std::string Line() const;

 private:
  struct Value;
  explicit Json(std::unique_ptr<Value> value);
  Json& SetBool(const std::string& name, bool value);
  Json& SetInteger(const std::string& name, std::int64_t value);

  std::unique_ptr<Value> value_;
};

}  // namespace muster::cli
