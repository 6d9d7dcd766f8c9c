#include "embedded/node_routes.h"

#include <algorithm>

#include "embedded/node_calls.h"

namespace muster::embedded {

NodeRoutes::NodeRoutes(http::Router& router, core::Loop& loop, const memory::Engine& engine,
                       Users& users, TorchServer& torch)
    : loop_(loop), engine_(engine), users_(users), torch_(torch) {
  Add<GenerationCall>(router,
                      [this](const std::string& job, std::uint64_t node, GenerationCall call) {
                        return GenerationAnswer{Begin(job, node, call.generation)};
                      });
  Add<FinishCall>(router, [this](const std::string& job, std::uint64_t /*node*/, FinishCall) {
    users_.EndJob(job);
    return core::Nothing{};
  });
}

template <class Call, class Run>
void NodeRoutes::Add(http::Router& router, Run run) {
  const auto answer = [this, run](const http::Request& request) {
    std::string_view body = request.body;
    CallHeader header;
    Call call;
    const std::string job(request.head.Field(kJobField));
    if (job.empty() || !Decode(body, header) || !Decode(body, call) || !body.empty()) {
      return http::Refusal(http::kBadRequest, "this is not the call of a job's node");
    }
    if (const absl::Status admitted = users_.Admit(header.client, request); !admitted.ok()) {
      return ToRefusal(admitted);
    }
    users_.Saw(header.client, request);
    http::Response response{.type = "application/octet-stream"};
    Encode(AnswerHeader{.epoch = engine_.epoch()}, response.body);
    Encode(run(job, header.client, call), response.body);
    return response;
  };
  router.Add("POST", RouteOf<Call>(), answer, http::Load::kUrgent);
}

// The first node to begin a generation empties the store. No worker of that generation has started
// by then, and those of the last have all stopped, since the round could not form before.
bool NodeRoutes::Begin(const std::string& job, std::uint64_t node, std::int64_t number) {
  DropEndedJobs();
  Generation& latest = jobs_[job];
  if (number > latest.number) {
    // A worker does not say which job it is of, so the port serves one job at a time.
    const bool taken = std::any_of(jobs_.begin(), jobs_.end(), [&](const auto& other) {
      return other.first != job && other.second.has_port;
    });
    latest = {.number = number, .has_port = !taken};
    if (!taken) torch_.Reset(/*serve=*/true);
  }
  latest.nodes.insert(node);
  return latest.has_port;
}

void NodeRoutes::DropEndedJobs() {
  constexpr Duration kLookEvery{1'000};
  std::erase_if(jobs_, [this](const auto& job) {
    const std::set<std::uint64_t>& nodes = job.second.nodes;
    const bool ended = std::none_of(nodes.begin(), nodes.end(),
                                    [this](std::uint64_t node) { return users_.IsPresent(node); });
    if (ended && job.second.has_port) torch_.Reset(/*serve=*/false);
    return ended;
  });
  sweep_ = loop_.After(kLookEvery, [this] {
    if (!jobs_.empty()) DropEndedJobs();
  });
}

}  // namespace muster::embedded
