// Gathers concurrent exactly-once puts into one transaction with one receipt.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "core/backend.h"
#include "etcd/caller.h"
#include "etcd/receipts.h"

namespace muster::etcd {

// One batch is under way at a time, and the puts that come meanwhile form the next. So a lone put
// waits for nothing, and two puts of one key, which never share a batch, keep their order. Each put
// still has its own retry loop: a batch is tried whenever one of its puts is.
class Batcher {
 public:
  Batcher(Caller& caller, Receipts& receipts, std::size_t max_request_bytes);
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher();

  std::unique_ptr<core::Write> NewPut(Op put);

 private:
  class Put;

  void Remove(Put& put);
  void Schedule();
  void Advance();
  void Gather();
  void Finished(core::Outcome<TxnResult> outcome);
  void Dissolve();

  Caller& caller_;
  Receipts& receipts_;
  const std::size_t max_bytes_;
  std::list<Put*> queue_;      // Every unfinished put, in the order of their calls.
  std::vector<Put*> members_;  // Of the batch. Null for one that was abandoned.
  std::unique_ptr<core::Write> batch_;
  core::Pending attempt_;
  core::Pending next_;
};

}  // namespace muster::etcd
