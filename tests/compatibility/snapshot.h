// All of an etcd's keys as text. Records mention revisions and leases, so those are kept too.
// A line is "CREATED MODIFIED VERSION LEASE =KEY =VALUE", with %XX for all but visible ASCII.
#pragma once

#include <string>

#include "support/etcd_cluster.h"

namespace muster::test {

std::string TakeSnapshot(const EtcdCluster& etcd);

// Replays the writes into an etcd that has had none, so that every key gets its revisions, version
// and lease back. Throws unless a new snapshot would be the same.
void LoadSnapshot(const EtcdCluster& etcd, const std::string& snapshot);

}  // namespace muster::test
