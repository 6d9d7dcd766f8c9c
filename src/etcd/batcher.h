// Gathers concurrent exactly-once puts into one transaction with one receipt.
#pragma once

#include <array>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "etcd/receipts.h"
#include "etcd/rpc_client.h"
#include "etcd/write.h"
#include "store/backend.h"

namespace muster::etcd {

// The puts that come while a batch is under way form the next, so a lone put waits for nothing. If
// they are many, they go at once as a second batch. A put stays back while an earlier one of its
// key is unfinished. Each put has its own retry loop: a batch is tried whenever one of its puts is.
class Batcher {
 public:
  Batcher(RpcClient& rpc, Receipts& receipts, std::size_t max_request_bytes);
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher();

  std::unique_ptr<core::Write> NewPut(Op put);

 private:
  class Put;
  using ByKey = std::multimap<std::string_view, Put*>;

  struct Batch {
    std::vector<Put*> members;  // Null for one that was abandoned.
    std::vector<std::string> abandoned_keys;
    std::unique_ptr<Write> write;  // Null if there is no batch.
    core::Pending attempt;
  };

  void Remove(Put& put);
  void Schedule();
  void Advance();
  std::vector<Put*> Choose() const;
  void Gather(Batch& batch);
  void Finished(Batch& batch, core::Outcome<TxnResult> outcome);
  static void Dissolve(Batch& batch);

  RpcClient& rpc_;
  Receipts& receipts_;
  const std::size_t max_bytes_;
  ByKey by_key_;  // Every unfinished put. Those of one key are in the order of their calls.
  std::list<Put*> queue_;  // The first of each key, in the order that they became so.
  std::array<Batch, 2> batches_;
  core::Pending next_;
};

}  // namespace muster::etcd
