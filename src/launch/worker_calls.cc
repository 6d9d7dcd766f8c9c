#include "launch/worker_calls.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "rendezvous/format/names.h"
#include "rendezvous/protocol/errors.h"

namespace muster::launch {
namespace {

constexpr std::size_t kMaxCallsOfWorker = 256, kMaxOpenNames = 1'024;
// With the sizes of kMaxWorkers values, this just fits a node's value.
constexpr std::size_t kMaxNodeBytes = 60 << 10, kSizeDigits = 4;
constexpr std::size_t kMaxJobBytes = 1 << 20;  // Each worker is sent a copy.
// In place of a node's values, so that the other nodes' workers do not wait for them.
constexpr std::string_view kTooLarge = "!";

// The timeout is last and required, so a line that was cut short is never a valid call with a
// shorter value.
constexpr std::string_view kForms[] = {"info TIMEOUT",         "set KEY VALUE TIMEOUT",
                                       "get KEY TIMEOUT",      "wait KEY TIMEOUT",
                                       "barrier NAME TIMEOUT", "gather NAME VALUE TIMEOUT"};

std::string_view VerbOf(std::string_view line) { return line.substr(0, line.find(' ')); }
bool IsGather(const std::string& verb) { return verb == "barrier" || verb == "gather"; }
bool IsWait(const std::string& verb) { return verb == "wait" || IsGather(verb); }

absl::Status AtName(const absl::Status& error, const std::string& name) {
  return core::WithContext(error, "waiting for all at " + core::Quote(name));
}

// Each value follows its size, in hexadecimal.
std::string PackNodeValues(const std::map<int, std::string>& values) {
  std::string packed;
  std::size_t bytes = 0;
  for (const auto& [local_rank, value] : values) {
    bytes += value.size();
    if (bytes > kMaxNodeBytes) return std::string(kTooLarge);
    absl::StrAppend(&packed, absl::Hex(value.size(), absl::kZeroPad4), value);
  }
  return packed;
}

bool UnpackNodeValues(std::string_view packed, int count, Fields& values) {
  for (; count > 0; --count) {
    std::size_t size = 0;
    if (!absl::SimpleHexAtoi(core::ToAbsl(packed.substr(0, kSizeDigits)), &size) ||
        packed.size() < kSizeDigits + size) {
      return false;
    }
    values.emplace_back(packed.substr(kSizeDigits, size));
    packed.remove_prefix(kSizeDigits + size);
  }
  return packed.empty();
}

// A worker's `timeout`, with what the node's own call has found out.
absl::Status WithMissingNodes(const absl::Status& timeout, const absl::Status& found) {
  constexpr std::string_view kBeforeNodes = ", missing ";
  const std::string message = core::MessageOf(found);
  const std::size_t at = message.rfind(kBeforeNodes);
  if (at == std::string::npos) return core::WithContext(found, core::MessageOf(timeout));
  return absl::DeadlineExceededError(absl::StrCat(timeout.message(), ": missing workers of ",
                                                  message.substr(at + kBeforeNodes.size())));
}

}  // namespace

void WorkerCalls::Begin(const Master& master, const std::string& job, const Roster& roster,
                        Post post) {
  post_ = std::move(post);
  round_.emplace(master, roster.round);
  job_ = job;
  generation_ = roster.round.generation;
  node_rank_ = roster.round.rank;
  first_rank_ = roster.first_rank;
  world_size_ = roster.world_size;
  for (const Peer& peer : roster.round.peers) {
    nodes_.emplace_back(peer.name, roster.nodes[peer.rank].workers());
  }
  workers_.resize(nodes_[node_rank_].second);
}

bool WorkerCalls::OnLine(int local_rank, std::int64_t connection, const std::string& line) {
  if (line == "cancel") {
    if (!round_) return true;
    const auto call = workers_[local_rank].calls.find(connection);
    if (call != workers_[local_rank].calls.end()) call->second.request->stop.request_stop();
    return true;
  }
  const auto* form = std::find_if(std::begin(kForms), std::end(kForms),
                                  [&](auto one) { return VerbOf(one) == VerbOf(line); });
  if (form == std::end(kForms)) return false;
  const absl::StatusOr<Fields> fields = SplitFields(line);
  absl::Status started = fields.status();
  if (started.ok() && std::ssize(*fields) != std::count(form->begin(), form->end(), ' ') + 1) {
    started = absl::InvalidArgumentError("the line must be " + core::Quote(*form));
  }
  if (started.ok()) started = Start({local_rank, connection}, *fields);
  if (!started.ok()) socket_of_(local_rank)->Reply(connection, EncodeReply(started));
  return true;
}

template <class T, class Handler>
AsyncRound::Callback<T> WorkerCalls::OnLoop(const std::shared_ptr<Request>& request,
                                            Handler handler) const {
  return [post = post_, wanted = std::weak_ptr(request), handler](absl::StatusOr<T> answer) {
    post([wanted, handler, answer = std::move(answer)] {
      if (!wanted.expired()) handler(answer);
    });
  };
}

absl::Status WorkerCalls::Start(Caller caller, const Fields& fields) {
  if (!round_) return absl::FailedPreconditionError("this process is a standby, and has no rank");
  std::map<std::int64_t, Call>& calls = workers_[caller.local_rank].calls;
  if (calls.contains(caller.connection)) {
    return absl::FailedPreconditionError("the last call on this connection has no answer yet");
  }
  CallOptions options;
  if (fields.back() != "-") {
    const absl::StatusOr<Duration> timeout = core::ParseDuration(fields.back());
    if (!timeout.ok()) return timeout.status();
    options.timeout = *timeout;
  }
  const std::string& verb = fields[0];
  if (verb == "info") {
    const Fields info = {job_,
                         nodes_[node_rank_].first,
                         std::to_string(generation_),
                         std::to_string(first_rank_ + caller.local_rank),
                         std::to_string(world_size_),
                         std::to_string(caller.local_rank)};
    socket_of_(caller.local_rank)->Reply(caller.connection, EncodeReply(info));
    return absl::OkStatus();
  }
  const std::string& key = fields[1];
  const std::string value = fields.size() > 3 ? fields[2] : "";
  if (absl::Status fits = CheckSizes(key, value); !fits.ok()) return fits;
  if (calls.size() >= kMaxCallsOfWorker) {
    return absl::FailedPreconditionError(
        absl::StrCat("this worker has ", kMaxCallsOfWorker, " calls under way, the limit"));
  }
  if (IsGather(verb) && gathers_.size() >= kMaxOpenNames && !gathers_.contains(key)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "this node has ", kMaxOpenNames, " unfinished barriers and all-gathers, the limit"));
  }

  const auto request = (calls[caller.connection] = {verb, key}).request;
  options.stop = request->stop.get_token();
  if (verb == "set") {
    const auto done = [this, caller](const auto& set) {
      Answer(caller, set.ok() ? EncodeReply(Fields()) : EncodeReply(set.status()));
    };
    request->answer = round_->Set(key, value, options, OnLoop<core::Nothing>(request, done));
  } else if (verb == "get") {
    const auto done = [this, caller](const auto& got) {
      if (!got.ok()) return Answer(caller, EncodeReply(got.status()));
      Answer(caller, EncodeReply(*got ? Fields{**got} : Fields()));
    };
    request->answer = round_->Get(key, options, OnLoop<std::optional<std::string>>(request, done));
  } else if (verb == "wait") {
    const auto done = [this, caller](const auto& got) {
      Answer(caller, got.ok() ? EncodeReply(Fields{*got}) : EncodeReply(got.status()));
    };
    request->answer = round_->WaitFor(key, options, OnLoop<std::string>(request, done));
  } else {
    // This ends at the worker's timeout, at its stop, and with the round.
    const auto done = [this, caller, key, timeout = options.timeout](const auto& change) {
      absl::Status why = change.status();
      if (change.ok()) why = rendezvous::RoundOverError(generation_, change->message);
      if (absl::IsCancelled(why)) why = core::StoppedError();
      if (absl::IsDeadlineExceeded(why) && timeout) {
        why = absl::DeadlineExceededError("timed out after " + core::FormatDuration(*timeout));
      }
      GiveUp(caller.local_rank, key, AtName(why, key));
    };
    request->answer = round_->WaitForChange(options, OnLoop<Change>(request, done));
    Arrive(caller, key, value);
  }
  return absl::OkStatus();
}

void WorkerCalls::Answer(Caller caller, const std::string& reply) {
  Worker& worker = workers_[caller.local_rank];
  const Call call = std::move(worker.calls.extract(caller.connection).mapped());
  const bool ok = VerbOf(reply) == "ok";
  if (ok && IsWait(call.verb)) ++worker.waits_passed;
  socket_of_(caller.local_rank)
      ->Reply(caller.connection, ok && call.verb == "barrier" ? "ok" : reply);
}

void WorkerCalls::AddEvidence(int local_rank, Observation& seen) const {
  const Worker& worker = workers_[local_rank];
  seen.steps += worker.waits_passed;
  for (const auto& [connection, call] : worker.calls) {
    if (IsWait(call.verb)) seen.waits_in = call.verb + " " + rendezvous::Show(call.key);
  }
}

void WorkerCalls::Arrive(Caller caller, const std::string& name, const std::string& value) {
  Gather& gather = gathers_[name];
  if (const auto owed = gather.owed.extract(caller.local_rank)) {
    if (gather.owed.empty() && gather.values.empty()) gathers_.erase(name);
    return Answer(caller, *owed.mapped());
  }
  // The earlier caller may be a process that has died, so it cannot keep the place.
  if (const auto earlier = gather.waiters.extract(caller.local_rank)) {
    const absl::Status why = absl::AbortedError("a later call of this worker has taken over");
    Answer({caller.local_rank, earlier.mapped().connection}, EncodeReply(AtName(why, name)));
  }
  gather.values.try_emplace(caller.local_rank, value);
  gather.waiters[caller.local_rank] = {caller.connection};
  if (gather.values.size() == workers_.size() && !gather.request) CallNodes(name, /*brief=*/false);
}

void WorkerCalls::GiveUp(int local_rank, const std::string& name, const absl::Status& why) {
  Gather& gather = gathers_.at(name);
  Waiter& waiter = gather.waiters.at(local_rank);
  if (gather.request && !absl::IsCancelled(why)) {
    // The node's call may yet pass, and otherwise says why not. It ends with the round by itself.
    waiter.given_up = why;
    if (!IsRoundOver(why) && !gather.brief) gather.request->stop.request_stop();
    return;
  }
  const bool late = absl::IsDeadlineExceeded(why);
  Answer(
      {local_rank, waiter.connection},
      EncodeReply(late ? core::WithMessage(why, core::MessageOf(why) + MissingHere(gather)) : why));
  gather.waiters.erase(local_rank);
}

std::string WorkerCalls::MissingHere(const Gather& gather) const {
  std::vector<std::string> ranks;
  for (int local_rank = 0; local_rank < std::ssize(workers_); ++local_rank) {
    if (gather.values.contains(local_rank)) continue;
    ranks.push_back(absl::StrCat("rank ", first_rank_ + local_rank));
  }
  return ": missing " + rendezvous::ShowList(ranks) + " on this node";
}

// A node makes one such call at a time, and always hears its end. So it counts a name's uses as
// the other nodes do.
void WorkerCalls::CallNodes(const std::string& name, bool brief) {
  Gather& gather = gathers_.at(name);
  gather.request = std::make_shared<Request>();
  gather.brief = brief;
  const CallOptions options{.timeout = brief ? Duration(1) : kForever,
                            .stop = gather.request->stop.get_token()};
  gather.request->answer = round_->AllGather(
      name, PackNodeValues(gather.values), options,
      OnLoop<AsyncRound::Passed>(gather.request,
                                 [this, name](const auto& passed) { OnNodes(name, passed); }));
}

void WorkerCalls::OnNodes(const std::string& name,
                          const absl::StatusOr<AsyncRound::Passed>& passed) {
  Gather& gather = gathers_.at(name);
  const bool stopped = std::exchange(gather.request, nullptr)->stop.stop_requested();
  if (passed.ok()) {
    const auto reply = std::make_shared<const std::string>(EncodeReply(Unpack(name, *passed)));
    for (const auto& [local_rank, value] : std::exchange(gather.values, {})) {
      const auto waiter = gather.waiters.extract(local_rank);
      if (waiter) Answer({local_rank, waiter.mapped().connection}, *reply);
      if (!waiter) gather.owed[local_rank] = reply;
    }
    if (gather.owed.empty()) gathers_.erase(name);
    return;
  }
  const absl::Status& error = passed.status();
  if (stopped && absl::IsCancelled(error)) return CallNodes(name, /*brief=*/true);
  const bool goes_on = gather.brief && absl::IsDeadlineExceeded(error);
  std::erase_if(gather.waiters, [&](const auto& entry) {
    const auto& [local_rank, waiter] = entry;
    if (goes_on && waiter.given_up.ok()) return false;
    absl::Status why = goes_on ? waiter.given_up : error;
    if (goes_on && absl::IsDeadlineExceeded(why)) why = WithMissingNodes(why, error);
    Answer({local_rank, waiter.connection}, EncodeReply(why));
    return true;
  });
  if (goes_on) CallNodes(name, /*brief=*/false);
}

absl::StatusOr<Fields> WorkerCalls::Unpack(const std::string& name,
                                           const AsyncRound::Passed& passed) const {
  if (!passed.values.ok()) return passed.values.status();
  Fields values;
  std::size_t bytes = 0;
  for (std::size_t rank = 0; rank < nodes_.size(); ++rank) {
    const auto& [node, count] = nodes_[rank];
    const std::string& packed = (*passed.values)[rank];
    const auto of_node = [&, &node = node] { return "the values of " + rendezvous::Show(node); };
    if (packed == kTooLarge) {
      return AtName(absl::ResourceExhaustedError(of_node() + " are past a node's limit of 60 KiB"),
                    name);
    }
    if (!UnpackNodeValues(packed, count, values)) {
      return AtName(absl::DataLossError(of_node() + " are damaged"), name);
    }
    bytes += packed.size() - count * kSizeDigits;
    if (bytes > kMaxJobBytes) {
      return AtName(absl::ResourceExhaustedError("the values are past a job's limit of 1 MiB"),
                    name);
    }
  }
  return values;
}

}  // namespace muster::launch
