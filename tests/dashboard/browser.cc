#include "browser.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <stdexcept>

namespace muster::test {
namespace {

constexpr char kLaunch[] = R"sh(
  program=$(command -v chromium-headless-shell chromium | head -n 1)
  exec "${program:?no Chromium is on PATH: run scripts/setup}" --headless --no-sandbox \
    --disable-gpu --disable-dev-shm-usage --no-first-run --no-proxy-server --disable-extensions \
    --disable-background-networking --disable-component-update --disable-sync \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --user-data-dir="$HOME/profile" \
    --remote-debugging-pipe about:blank 3<"$HOME/commands" 4>"$HOME/replies")sh";

// Opened for both directions, which does not wait for the other end.
Descriptor NamedPipe(const std::string& path) {
  CheckCall(mkfifo(path.c_str(), 0600), "mkfifo");
  return Descriptor(open(path.c_str(), O_RDWR | O_CLOEXEC));
}

std::string Find(const std::string& selector) {
  return "document.querySelector(" + Browser::Json(selector).dump() + ")";
}

}  // namespace

Browser::Browser()
    : commands_(NamedPipe(folder_ / "commands")), replies_(NamedPipe(folder_ / "replies")) {
  process_.emplace(std::vector<std::string>{"bash", "-c", kLaunch},
                   ProcessOptions{.env = {{"HOME", folder_.path()},
                                          {"XDG_CACHE_HOME", folder_.path()},
                                          {"TMPDIR", folder_.path()}}});
  const Json tab = Call("Target.createTarget", {{"url", "about:blank"}}).at("targetId");
  session_ = Call("Target.attachToTarget", {{"targetId", tab}, {"flatten", true}}).at("sessionId");
  Call("Runtime.enable");
  Call("Log.enable");
  Call("Fetch.enable", {{"handleAuthRequests", true}});
}

Browser::Json Browser::Call(const std::string& method, const Json& parameters) {
  const int id = Send(method, parameters);
  for (;;) {
    const Json message = Receive();
    if (message.contains("method")) Notice(message["method"], message.value("params", Json()));
    if (message.value("id", 0) != id) continue;
    // An expression can meet a page that is just being left.
    if (message.contains("error") && method != "Runtime.evaluate") {
      throw std::runtime_error(method + ": " + message.dump());
    }
    return message.value("result", Json::object());
  }
}

Browser::Json Browser::Evaluate(const std::string& expression) {
  Json reply = Call("Runtime.evaluate", {{"expression", expression}, {"returnByValue", true}});
  return reply.contains("exceptionDetails") ? Json() : reply["result"]["value"];
}

std::string Browser::Text(const std::string& selector) {
  const Json text =
      Evaluate(Find(selector) + ".checkVisibility() && " + Find(selector) + ".innerText");
  return text.is_string() ? text.get<std::string>() : "";
}

int Browser::Count(const std::string& selector) {
  return Evaluate("document.querySelectorAll(" + Json(selector).dump() + ").length");
}

void Browser::Click(const std::string& selector) {
  if (Evaluate(Find(selector) + ".click(), true") != true) {
    throw std::runtime_error("the page has no " + selector);
  }
}

void Browser::Type(const std::string& selector, const std::string& text) {
  Evaluate(Find(selector) + ".focus(), " + Find(selector) + ".select()");
  Call("Input.insertText", {{"text", text}});
}

int Browser::Send(const std::string& method, const Json& parameters) {
  Json message = {{"id", ++sent_}, {"method", method}, {"params", parameters}};
  if (!session_.empty()) message["sessionId"] = session_;
  const std::string bytes = message.dump() + '\0';
  CheckCall(write(commands_.get(), bytes.data(), bytes.size()), "write");
  return sent_;
}

Browser::Json Browser::Receive() {
  const auto deadline = std::chrono::steady_clock::now() + 2 * kPatience;
  while (input_.find('\0') == std::string::npos) {
    if (!process_->Running() || std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("the browser does not answer: " + process_->err());
    }
    pollfd wanted{.fd = replies_.get(), .events = POLLIN, .revents = 0};
    if (poll(&wanted, 1, 100) != 1) continue;
    char buffer[1 << 16];
    const ssize_t size = read(replies_.get(), buffer, sizeof buffer);
    if (size > 0) input_.append(buffer, size);
  }
  const std::string text = input_.c_str();
  input_.erase(0, text.size() + 1);
  return Json::parse(text);
}

void Browser::Notice(const std::string& event, const Json& parameters) {
  if (event == "Fetch.requestPaused") {
    requests.push_back(parameters.at("request").at("url"));
    Send("Fetch.continueRequest", {{"requestId", parameters.at("requestId")}});
  } else if (event == "Fetch.authRequired") {
    const Json login = {{"response", password ? "ProvideCredentials" : "CancelAuth"},
                        {"username", "anyone"},
                        {"password", password.value_or("")}};
    Send("Fetch.continueWithAuth",
         {{"requestId", parameters.at("requestId")}, {"authChallengeResponse", login}});
  } else if (event == "Runtime.exceptionThrown" ||
             (event == "Log.entryAdded" && parameters.at("entry").at("source") == "security")) {
    errors.push_back(parameters.dump());
  }
}

}  // namespace muster::test
