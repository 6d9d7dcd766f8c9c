#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "support/descriptor.h"
#include "support/process.h"
#include "support/temp_dir.h"

namespace muster::test {

// One tab of a headless Chromium, driven through its DevTools pipe. It can reach only 127.0.0.1.
class Browser {
 public:
  using Json = nlohmann::json;

  Browser();

  Json Call(const std::string& method, const Json& parameters = Json::object());
  void Open(const std::string& url) { Call("Page.navigate", {{"url", url}}); }
  // The value of a JavaScript expression, or null if it throws.
  Json Evaluate(const std::string& expression);
  // What is visible of the first element that matches.
  std::string Text(const std::string& selector);
  int Count(const std::string& selector);
  void Click(const std::string& selector);
  void Type(const std::string& selector, const std::string& text);

  std::optional<std::string> password;  // What to answer when a server asks for a login.
  std::vector<std::string> requests;    // The URLs that pages have asked for.
  std::vector<std::string> errors;      // Exceptions that no script caught, and refused loads.

 private:
  int Send(const std::string& method, const Json& parameters);
  Json Receive();
  void Notice(const std::string& event, const Json& parameters);

  TempDir folder_;
  Descriptor commands_, replies_;
  std::optional<Process> process_;
  std::string session_, input_;
  int sent_ = 0;
};

}  // namespace muster::test
