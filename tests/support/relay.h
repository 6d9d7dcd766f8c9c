#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace muster::test {

struct RelayStats {
  int connections = 0;      // Accepted so far.
  int open_sockets = 0;     // Of the connections that it holds now.
  int streams = 0;          // HTTP/2 streams that clients opened, one for each gRPC call.
  int replies_dropped = 0;  // By DropNextReply.
  int requests_held = 0;    // By HoldNextRequest.
  int requests_landed = 0;  // Held, then released and answered by the server.
  std::int64_t bytes_to_server = 0, bytes_to_client = 0;
};

// A TCP relay in front of one endpoint, which injects network faults. Thread-safe; each method has
// taken effect when it returns.
class Relay {
 public:
  explicit Relay(std::string target);  // "host:port"
  // A balancer, which gives each new connection to the next of `targets`.
  explicit Relay(std::vector<std::string> targets);
  // Listens on another loopback address, such as 127.0.0.2, at a port that the caller has reserved.
  Relay(std::string target, std::string host, int port);
  ~Relay();

  // The "host:port" that clients connect to.
  const std::string& endpoint() const;
  RelayStats stats() const;

  // Resets every client's connection. New ones are accepted as before.
  void CutConnections();
  void RefuseConnections(bool refuse = true);
  // Passes nothing in either direction, on old and new connections, and loses nothing.
  void Stall(bool stall = true);
  void DelayRequests(std::chrono::milliseconds delay);
  void DelayReplies(std::chrono::milliseconds delay);
  // Cuts the connections, now and later, on which a client sends one of `texts`. Replaces the last
  // list.
  void Ban(std::vector<std::string> texts);

  // Loses each request that contains `text`, so its call waits while others are answered.
  void SwallowRequests(std::string text);

  // Changes the first byte of `text` wherever it arrives from the server in one piece.
  void GarbleReplies(std::string text);

  // The next two arm one fault each, for the next request that contains `text`; "" matches any. A
  // request is a plain-text gRPC message, or for other protocols what arrives in one piece.

  // Forwards the request, waits for the server's answer to it, drops that and cuts the connection.
  void DropNextReply(std::string text);
  // Keeps the request from the server and cuts the client off. The call's deadline starts afresh
  // on release, unless the request is so large that flow control holds up its end.
  void HoldNextRequest(std::string text);
  // Delivers the held requests and waits for the server. Returns how many of them it answered.
  int ReleaseHeld();

  // Ends refusals, stalls, delays, bans, swallowing and garbling, and disarms the faults that have
  // not fired.
  void Heal();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace muster::test
