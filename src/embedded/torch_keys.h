// The keys of PyTorch's TCPStore, and its requests. They are apart from muster's keys.
//
// A request is one byte for its kind and then its arguments. A number is 8 bytes in the machine's
// order, and a string or a list is its length and then its parts. There is no way to send an error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::embedded {

class TorchKeys {
 public:
  using Bytes = std::shared_ptr<const std::string>;

  // One connection. Call Forget before destroying it.
  class Client {
   public:
    virtual ~Client() = default;
    // It must not call back.
    virtual void Send(const std::vector<Bytes>& reply) = 0;

   private:
    friend class TorchKeys;
    bool greeted_ = false;  // PyTorch has opened each connection with a greeting since 2.2.
    std::set<std::string> awaited_;
  };

  // Whether a connection that begins so is PyTorch's.
  static bool IsRequest(std::string_view start);

  // Runs the request that `input` begins with, and returns its size, or 0 if it is not whole yet.
  // After an error the connection is of no more use.
  absl::StatusOr<std::size_t> Run(Client& client, std::string_view input);
  void Forget(Client& client);

  // With the values that are gone, but still being sent.
  std::size_t bytes() const { return *bytes_; }

 private:
  struct Request;
  using Reply = std::vector<Bytes>;

  absl::Status Apply(Client& client, const Request& request, Reply& reply);
  absl::StatusOr<std::int64_t> Add(const std::string& key, std::int64_t amount);
  bool Has(const std::string& key) const { return values_.contains(key) || queues_.contains(key); }
  const std::string& ValueOf(const std::string& key) const;
  Bytes Counted(const std::string& key, std::string value) const;
  void Set(const std::string& key, std::string value);
  void Await(Client& client, const std::vector<std::string>& keys);
  void Wake(const std::string& key, bool only_one = false);

  std::shared_ptr<std::size_t> bytes_ = std::make_shared<std::size_t>();
  std::map<std::string, Bytes> values_;
  std::map<std::string, std::deque<Bytes>> queues_;  // None is empty.
  std::map<std::string, std::set<Client*>> waiters_;
};

}  // namespace muster::embedded
