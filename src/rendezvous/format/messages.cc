#include "rendezvous/format/messages.h"

#include <algorithm>

#include "muster_job.pb.h"
#include "rendezvous/format/limits.h"
#include "rendezvous/format/names.h"

namespace muster::rendezvous {
namespace {

namespace pb = muster_job;

// Whatever was stored, sums and differences of these cannot overflow.
Duration SpanOf(std::int64_t millis) {
  return Duration(std::clamp<std::int64_t>(millis, 0, kMaxTimeMillis / 4));
}
WallTime TimeOf(std::int64_t millis) {
  return WallTime(Duration(std::clamp<std::int64_t>(millis, 0, kMaxTimeMillis)));
}
int CountOf(int count) { return std::clamp(count, 0, 1 << 30); }
std::int64_t MillisOf(WallTime time) {
  return std::chrono::floor<Duration>(time.time_since_epoch()).count();
}

// A kind that a later release adds is read as the first.
template <class Enum>
Enum KindOf(std::uint32_t number, Enum last) {
  return static_cast<Enum>(number <= static_cast<std::uint32_t>(last) ? number : 0);
}

pb::Failure Pack(const WorkerFailure& in) {
  pb::Failure out;
  out.set_node(std::string(Head(in.node, kMaxNameBytes)));
  out.set_rank(in.rank);
  out.set_exit_code(in.exit_code);
  out.set_signal(in.signal);
  out.set_stderr_tail(std::string(Tail(in.stderr_tail, kMaxStderrBytes)));
  out.set_generation(in.generation);
  out.set_kind(static_cast<int>(in.kind));
  out.set_stalled(in.stalled.count());
  out.set_secondary(in.secondary);
  out.set_fatal(in.fatal);
  out.set_detail(std::string(Tail(in.detail, kMaxStderrBytes)));
  return out;
}

WorkerFailure Unpack(const pb::Failure& in) {
  return {in.node(),
          in.rank(),
          in.exit_code(),
          in.signal(),
          in.stderr_tail(),
          in.generation(),
          KindOf(in.kind(), WorkerFailure::Kind::kOverdue),
          SpanOf(in.stalled()),
          in.secondary(),
          in.fatal(),
          in.detail()};
}

pb::Cause Pack(const RestartCause& in) {
  pb::Cause out;
  out.set_kind(static_cast<int>(in.kind));
  out.set_node(in.node);
  out.set_rank(in.rank);
  out.set_generation(in.generation);
  out.set_message(std::string(Head(in.message, kMaxMessageBytes)));
  return out;
}

RestartCause Unpack(const pb::Cause& in) {
  return {KindOf(in.kind(), RestartCause::Kind::kDrain), in.node(), in.rank(), in.generation(),
          in.message()};
}

using Spans = google::protobuf::RepeatedPtrField<pb::Span>;

void PackSpans(const std::map<std::string, Duration>& in, Spans& out) {
  for (const auto& [name, span] : in) {
    pb::Span& added = *out.Add();
    added.set_name(name);
    added.set_span(span.count());
  }
}

std::map<std::string, Duration> Unpack(const Spans& in) {
  std::map<std::string, Duration> out;
  for (const pb::Span& span : in) out[span.name()] = SpanOf(span.span());
  return out;
}

pb::History Pack(const History& in) {
  pb::History out;
  out.set_changed_at(MillisOf(in.changed_at));
  if (in.cause) *out.mutable_cause() = Pack(*in.cause);
  out.set_settled(in.settled);
  out.set_charged(in.charged);
  out.set_healthy(in.healthy.count());
  out.set_quick_failures(in.quick_failures);
  out.set_suspect(in.suspect);
  out.set_suspect_restarts(in.suspect_restarts);
  out.set_moved_from(in.moved_from);
  out.set_moved_rank(in.moved_rank);
  out.set_moved_code(in.moved_code);
  out.set_started_at(MillisOf(in.started_at));
  out.set_nodes(in.nodes);
  out.set_running(in.time.running.count());
  out.set_forming(in.time.forming.count());
  PackSpans(in.time.lost_by_cause, *out.mutable_lost_by_cause());
  PackSpans(in.time.lost_by_node, *out.mutable_lost_by_node());
  return out;
}

History Unpack(const pb::History& in) {
  return {.changed_at = TimeOf(in.changed_at()),
          .started_at = TimeOf(in.started_at()),
          .nodes = in.nodes(),
          .cause = in.has_cause() ? std::optional(Unpack(in.cause())) : std::nullopt,
          .settled = in.settled(),
          .charged = in.charged(),
          .healthy = SpanOf(in.healthy()),
          .quick_failures = CountOf(in.quick_failures()),
          .suspect = in.suspect(),
          .suspect_restarts = CountOf(in.suspect_restarts()),
          .moved_from = in.moved_from(),
          .moved_rank = in.moved_rank(),
          .moved_code = in.moved_code(),
          .time = {.running = SpanOf(in.running()),
                   .forming = SpanOf(in.forming()),
                   .lost_by_cause = Unpack(in.lost_by_cause()),
                   .lost_by_node = Unpack(in.lost_by_node())}};
}

pb::Round Pack(const PastRound& in) {
  pb::Round out;
  out.set_generation(in.generation);
  out.set_nodes(in.nodes);
  out.set_started(MillisOf(in.started));
  out.set_ended(MillisOf(in.ended));
  if (in.cause) *out.mutable_cause() = Pack(*in.cause);
  if (in.failure) *out.mutable_failure() = Pack(*in.failure);
  return out;
}

PastRound Unpack(const pb::Round& in) {
  PastRound out{in.generation(), in.nodes(), TimeOf(in.started()), TimeOf(in.ended())};
  if (in.has_cause()) out.cause = Unpack(in.cause());
  if (in.has_failure()) out.failure = Unpack(in.failure());
  return out;
}

pb::Activity Pack(const WorkerActivity& in) {
  pb::Activity out;
  out.set_kind(static_cast<int>(in.kind));
  out.set_node(in.node);
  out.set_rank(in.rank);
  out.set_generation(in.generation);
  out.set_since(MillisOf(in.since));
  out.set_detail(std::string(Head(in.detail, kMaxNameBytes)));
  return out;
}

WorkerActivity Unpack(const pb::Activity& in) {
  return {KindOf(in.kind(), WorkerActivity::Kind::kStraggling),
          in.rank(),
          in.detail(),
          in.node(),
          in.generation(),
          TimeOf(in.since())};
}

pb::Stacks Pack(const Stacks& in) {
  pb::Stacks out;
  std::size_t bytes = 0;
  for (const StackGroup& group : in.groups) {
    const std::string_view stack = Head(group.stack, kMaxStderrBytes);
    bytes += stack.size();
    pb::Stacks::Group& added = *out.add_groups();
    added.mutable_ranks()->Add(group.ranks.begin(), group.ranks.end());
    added.set_stack(bytes <= kMaxValueBytes ? std::string(stack) : "(left out for lack of room)\n");
  }
  return out;
}

Stacks Unpack(const pb::Stacks& in) {
  Stacks out;
  for (const pb::Stacks::Group& group : in.groups()) {
    out.groups.push_back({{group.ranks().begin(), group.ranks().end()}, group.stack()});
  }
  return out;
}

pb::Pauses Pack(const Pauses& in) {
  pb::Pauses out;
  out.set_total(in.total.count());
  for (const TimeSpan& pause : in.latest) {
    pb::Pauses::Pause& added = *out.add_latest();
    added.set_began(MillisOf(pause.began));
    added.set_ended(MillisOf(pause.ended));
  }
  return out;
}

Pauses Unpack(const pb::Pauses& in) {
  Pauses out{SpanOf(in.total())};
  for (const pb::Pauses::Pause& pause : in.latest()) {
    out.latest.push_back({TimeOf(pause.began()), TimeOf(pause.ended())});
  }
  return out;
}

}  // namespace

template <class Record>
std::string ToMessage(const Record& record) {
  return Pack(record).SerializeAsString();
}

template <class Record>
bool FromMessage(std::string_view bytes, Record& record) {
  decltype(Pack(record)) message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return false;
  record = Unpack(message);
  return true;
}

template std::string ToMessage(const WorkerFailure&);
template std::string ToMessage(const History&);
template std::string ToMessage(const PastRound&);
template std::string ToMessage(const WorkerActivity&);
template std::string ToMessage(const Stacks&);
template std::string ToMessage(const Pauses&);
template bool FromMessage(std::string_view, WorkerFailure&);
template bool FromMessage(std::string_view, History&);
template bool FromMessage(std::string_view, PastRound&);
template bool FromMessage(std::string_view, WorkerActivity&);
template bool FromMessage(std::string_view, Stacks&);
template bool FromMessage(std::string_view, Pauses&);

}  // namespace muster::rendezvous
