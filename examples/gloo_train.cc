// Fits a linear model with Gloo's all-reduce, and goes on from its checkpoint when a node is lost.
//
//   muster run ... -- gloo_train CHECKPOINT STEPS      the launcher starts it again
//   gloo_train CHECKPOINT STEPS URL JOB MIN:MAX NAME   it joins again, in the same process
//
// CHECKPOINT is a file that all nodes can reach. GLOO_SOCKET_IFNAME names the network interface;
// without it, Gloo uses the address of the host's name.
#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>

#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iomanip>
#include <iostream>
#include <random>
#include <string>
#include <thread>

#include "muster/connect.h"
#include "muster/gloo_store.h"
#include "muster/master.h"
#include "muster/worker.h"

namespace {

using namespace std::chrono_literals;

constexpr int kFeatures = 4, kBatch = 48, kStepsPerCheckpoint = 20;
constexpr std::array<double, kFeatures> kTruth = {2, -3, 0.5, 1};
constexpr double kRate = 0.1;
// Gradients are summed as integers. So the order of the sum does not matter, and any number of
// ranks gives the same weights, to the last bit.
constexpr double kScale = 1e12;
using Gradient = std::array<std::int64_t, kFeatures>;

struct Model {
  std::int64_t step = 0;
  std::array<double, kFeatures> weights{};
};

struct Task {
  std::string checkpoint;
  int steps = 0;
};

// One generation, as Train needs it.
struct Group {
  std::int64_t generation = 0;
  int rank = 0, size = 0;
  muster::GlooStore store;
  std::function<absl::Status()> before_reduce, after_step, barrier;
};

absl::Status Load(const std::string& path, Model& model) {
  std::error_code error;
  if (!std::filesystem::exists(path, error) && !error) return absl::OkStatus();
  std::ifstream file(path);
  file >> model.step;
  for (double& weight : model.weights) file >> weight;
  return file ? absl::OkStatus() : absl::DataLossError("cannot read the checkpoint " + path);
}

// By a rename, so that a death leaves the old checkpoint or the new.
absl::Status Save(const std::string& path, std::int64_t generation, const Model& model) {
  const std::string draft = path + ".draft-" + std::to_string(generation);
  std::ofstream file(draft);
  file << std::setprecision(17) << model.step;
  for (const double weight : model.weights) file << ' ' << weight;
  file << '\n';
  file.close();
  if (file && std::rename(draft.c_str(), path.c_str()) == 0) return absl::OkStatus();
  return absl::UnavailableError("cannot write the checkpoint " + path);
}

// The batch depends on the step alone, and each rank takes its share of it.
Gradient ComputeGradient(const Model& model, int rank, int size) {
  Gradient sum{};
  for (int sample = rank; sample < kBatch; sample += size) {
    std::mt19937_64 random(model.step * kBatch + sample);
    std::array<double, kFeatures> x{};
    double error = 0;
    for (int i = 0; i < kFeatures; ++i) {
      x[i] = std::uniform_real_distribution(-1.0, 1.0)(random);
      error += (model.weights[i] - kTruth[i]) * x[i];
    }
    for (int i = 0; i < kFeatures; ++i) sum[i] += std::llround(error * x[i] * kScale);
  }
  std::this_thread::sleep_for(10ms);  // As a larger model would take.
  return sum;
}

std::shared_ptr<gloo::Context> ConnectRanks(Group& group) {
  gloo::transport::tcp::attr where;
  if (const char* name = std::getenv("GLOO_SOCKET_IFNAME")) where.iface = name;
  auto device = gloo::transport::tcp::CreateDevice(where);
  auto context = std::make_shared<gloo::rendezvous::Context>(group.rank, group.size);
  context->connectFullMesh(group.store, device);
  return context;
}

void AllReduce(const std::shared_ptr<gloo::Context>& context, Gradient& gradient) {
  gloo::AllreduceOptions options(context);
  options.setOutput(gradient.data(), gradient.size());
  options.setReduceFunction([](void* sum, const void* a, const void* b, std::size_t count) {
    gloo::sum<std::int64_t>(sum, a, b, count);
  });
  gloo::allreduce(options);
}

// Returning closes Gloo's connections, so one rank's error reaches those that wait for it.
absl::Status Train(const Task& task, Group group) try {
  const std::shared_ptr<gloo::Context> context = ConnectRanks(group);
  Model model;
  absl::Status status = group.rank == 0 ? Load(task.checkpoint, model) : absl::OkStatus();
  if (!status.ok()) return status;
  gloo::BroadcastOptions from_first(context);
  from_first.setOutput(&model, 1);
  from_first.setRoot(0);
  gloo::broadcast(from_first);
  std::cout << "generation " << group.generation << ": rank " << group.rank << " of " << group.size
            << ", from step " << model.step << std::endl;

  while (status.ok() && model.step < task.steps) {
    Gradient gradient = ComputeGradient(model, group.rank, group.size);
    status = group.before_reduce();
    if (!status.ok()) break;
    AllReduce(context, gradient);
    for (int i = 0; i < kFeatures; ++i) {
      model.weights[i] -= kRate * static_cast<double>(gradient[i]) / kScale / kBatch;
    }
    ++model.step;
    status = group.after_step();
    if (group.rank == 0 && (model.step % kStepsPerCheckpoint == 0 || model.step == task.steps)) {
      status.Update(Save(task.checkpoint, group.generation, model));
    }
  }
  // No rank may close its connections while another still reads from them.
  if (status.ok()) status = group.barrier();
  if (!status.ok()) return status;
  std::cout << "weights" << std::setprecision(17);
  for (const double weight : model.weights) std::cout << ' ' << weight;
  std::cout << std::endl;
  return absl::OkStatus();
} catch (const std::exception& error) {
  return absl::UnavailableError(std::string("gloo: ") + error.what());
}

absl::Status RunAsWorker(const Task& task) {
  const auto worker = muster::Worker::Attach();
  if (!worker.ok()) return worker.status();
  return Train(task, {.generation = worker->generation(),
                      .rank = worker->rank(),
                      .size = worker->world_size(),
                      .store = muster::GlooStore(*worker),
                      .before_reduce = [&] { return worker->ReportWaiting("all-reduce"); },
                      .after_step = [&] { return worker->ReportProgress(); },
                      .barrier = [&] { return worker->Barrier("trained", {.timeout = 60s}); }});
}

// Returns what ended the round.
absl::StatusOr<muster::Change> RunRound(const Task& task, muster::Master& master,
                                        const muster::Round& round) {
  std::stop_source over;
  const auto subscription =
      master.SubscribeToChange(round, [&](const auto& /*change*/) { over.request_stop(); });
  const auto check = [&] {
    return over.stop_requested() ? absl::AbortedError("the round is over") : absl::OkStatus();
  };
  const absl::Status trained =
      Train(task, {.generation = round.generation,
                   .rank = round.rank,
                   .size = round.size,
                   .store = muster::GlooStore(master, round),
                   .before_reduce = check,
                   .after_step = check,
                   .barrier = [&] { return master.Barrier(round, "trained", {.timeout = 60s}); }});
  if (trained.ok()) return master.Finish(round);
  std::cerr << trained.message() << '\n';
  // If a node is lost, this costs the job no restart.
  const absl::Status reported = master.ReportFailure(
      round, {.rank = round.rank, .exit_code = 1, .stderr_tail = std::string(trained.message())});
  if (!reported.ok() && !muster::IsRoundOver(reported)) return reported;
  return master.WaitForChange(round);
}

absl::Status RunRounds(const Task& task, muster::Master& master) {
  for (;;) {
    const auto round = master.SyncPeers({.rank_only = true, .call = {.timeout = 10min}});
    if (muster::IsJobEnded(round.status())) {  // A spare is released.
      const auto status = master.GetStatus();
      if (status.ok() && status->state == muster::JobState::kCompleted) return absl::OkStatus();
    }
    if (!round.ok()) return round.status();
    const auto change = RunRound(task, master, *round);
    if (!change.ok()) return change.status();
    if (change->job_state == muster::JobState::kCompleted) return absl::OkStatus();
  }
}

absl::Status RunAsNode(const Task& task, char** words) {
  const auto store = muster::Connect(words[0]);
  if (!store.ok()) return store.status();
  const auto size = muster::ParseJobSize(words[2]);
  if (!size.ok()) return size.status();
  auto master = muster::Master::Create(*store, {.job = words[1],
                                                .name = words[3],
                                                .min_peers = size->min_peers,
                                                .max_peers = size->max_peers,
                                                .heartbeat_ttl = 3s});
  if (!master.ok()) return master.status();
  absl::Status status = RunRounds(task, *master);
  status.Update(master->Leave());
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  Task task;
  const std::string_view steps = argc == 3 || argc == 7 ? argv[2] : "";
  if (std::from_chars(steps.begin(), steps.end(), task.steps).ptr != steps.end() ||
      task.steps < 1) {
    std::cerr << "usage: gloo_train CHECKPOINT STEPS [URL JOB MIN:MAX NAME]\n";
    return 2;
  }
  task.checkpoint = argv[1];
  std::signal(SIGPIPE, SIG_IGN);  // Gloo may write to a peer that has died.
  const absl::Status status = argc == 3 ? RunAsWorker(task) : RunAsNode(task, argv + 3);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
