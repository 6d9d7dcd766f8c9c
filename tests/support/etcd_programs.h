#pragma once

#include <string>
#include <vector>

#include "support/process.h"

namespace muster::test {

// The etcd server: MUSTER_TEST_ETCD, else the one that scripts/setup unpacked, else "etcd" on PATH.
std::string EtcdProgram();

// The etcdctl that lies beside the server, else the one on PATH.
std::string EtcdctlProgram();

// What has `snapshot restore`: etcdutl, which alone has it from etcd 3.6, else etcdctl.
std::string RestoreProgram();

RunResult RunEtcdctl(const std::vector<std::string>& endpoints,
                     const std::vector<std::string>& args, const ProcessOptions& options = {});

std::string JoinWithCommas(const std::vector<std::string>& items);

}  // namespace muster::test
