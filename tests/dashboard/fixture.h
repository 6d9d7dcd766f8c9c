#pragma once

#include <optional>
#include <stdexcept>
#include <string>

#include "../cli/muster_command.h"
#include "../rendezvous/job_fixture.h"
#include "support/relay.h"

namespace muster::test {

// The command, once it has printed its URL.
struct RunningDashboard {
  explicit RunningDashboard(const Words& words, const ProcessOptions& options = {})
      : process(MusterArgv(Concat({"dashboard"}, words)), options) {
    if (!process.WaitForOut("\n")) throw std::runtime_error("no URL: " + process.err());
    const std::string out = process.out();
    // On a wildcard it prints the machine's outward address.
    url = "http://127.0.0.1" + out.substr(out.rfind(':'), out.size() - out.rfind(':') - 1);
  }

  Process process;
  std::string url;
};

// An embedded master, which the dashboard reaches through a relay.
class DashboardFixture : public ::testing::Test, protected JobFixture {
 protected:
  Store Connect() override { return muster::Connect(master_.url()).value(); }
  void TearDown() override { Disconnect(); }

  const std::string& Start(const Words& words = {"--listen", "127.0.0.1:0"},
                           const ProcessOptions& options = {}) {
    return dashboard_.emplace(Concat({"--master", relay_.endpoint()}, words), options).url;
  }

  // Ends the round of `members` with a failure on one of them, and forms the next.
  void Fail(const Names& members, const std::string& name, const WorkerFailure& failure) {
    ASSERT_THAT(node(name).master.ReportFailure(node(name).round, failure), IsOk());
    Sync(members);
  }

  HttpStoreServer master_ = HttpStoreServer::Start({.listen = "127.0.0.1:0"}).value();
  Relay relay_{master_.url().substr(std::string("http://").size())};
  std::optional<RunningDashboard> dashboard_;
};

}  // namespace muster::test
