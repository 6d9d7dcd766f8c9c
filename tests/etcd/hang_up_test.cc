// Dropping a client while another thread is in the middle of its channel's affairs.
#include <grpc/grpc.h>
#include <grpc/support/log.h>
#include <grpcpp/version_info.h>

#include <list>
#include <thread>

#include "absl/strings/match.h"
#include "fixtures.h"

namespace muster::test {
namespace {

using HangUp = RelayedEtcd;

// Holds up the thread that finds a connection broken, as a busy machine may. Later releases of gRPC
// have no such hook, which leaves the race to chance.
class SlowToGoIdle {
#if GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR < 60
 public:
  SlowToGoIdle() {
    gpr_set_log_function([](gpr_log_func_args* line) {
      if (absl::StrContains(line->message, "client_channel") &&
          absl::EndsWith(line->message, "READY -> IDLE")) {
        std::this_thread::sleep_for(20ms);
      }
    });
    gpr_set_log_verbosity(GPR_LOG_SEVERITY_INFO);
    grpc_tracer_set_enabled("connectivity_state", 1);
  }
  ~SlowToGoIdle() {
    grpc_tracer_set_enabled("connectivity_state", 0);
    gpr_set_log_verbosity(GPR_LOG_SEVERITY_ERROR);
    gpr_set_log_function(nullptr);
  }
#endif
};

TEST_F(HangUp, AClientDroppedAsItsConnectionBreaksLeavesNoNewOne) {
  Must(direct_.Get("its loop now polls for the others too"));
  const LogCapture quiet;
  [[maybe_unused]] const SlowToGoIdle slow;
  std::list<Relay> relays;
  for (int i = 0; i < 100; ++i) {
    Relay& relay = relays.emplace_back(cluster_.endpoint());
    const RetryingEtcdClient client = ClientOf({relay.endpoint()});
    const Session session = Must(Session::Create(client));
    relay.CutConnections();
    const Subscription watch = client.Subscribe(KeyRange::Key("k"), {}, [](const auto&) {});
    client.PutAsync("k", "v", {}, [](const auto&) {});
  }
  for (const Relay& relay : relays) {
    ASSERT_TRUE(Eventually([&] { return relay.stats().open_sockets == 0; }));
  }
}

}  // namespace
}  // namespace muster::test
