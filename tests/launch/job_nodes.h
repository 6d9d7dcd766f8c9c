// Launchers of one job, on an etcd of their own.
#pragma once

#include "muster/connect.h"
#include "muster/job.h"
#include "nodes.h"
#include "support/etcd_cluster.h"

namespace muster::test {

class JobNodesTest : public NodesTest {
 protected:
  // Later flags override these.
  Process& Join(const std::string& name, const std::string& flags, const std::string& worker) {
    return Start(
        "--master " + etcd_.url() + " --job j --host 127.0.0.1 --name " + name + " " + flags,
        worker);
  }
  JobStatus Status() const { return GetJobStatus(store_, "j").value_or(JobStatus{}); }
  bool HasSpare() const {
    return Eventually([&] { return Status().waiting.size() == 1; });
  }
  bool HasFinished(int rank) const {
    return Eventually([&] {
      const JobStatus status = Status();
      return std::ssize(status.peers) > rank && status.peers[rank].finished;
    });
  }

  EtcdCluster etcd_;
  Store store_ = Connect(etcd_.url()).value();
};

}  // namespace muster::test
