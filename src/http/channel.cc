#include "http/channel.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "http/dialer.h"
#include "http/stream.h"

namespace muster::http {
namespace {

// In each lane. The server has one thread, so more would only use up its descriptors.
constexpr std::size_t kMaxBusy = 4;
// Well before the server's limit, so that it does not close a connection as a request sets out.
constexpr Duration kKeepIdle{20'000};
// For a refusal, and for whatever answers that is no master: only a line or two of it is used.
constexpr std::size_t kMaxOtherReplyBytes = std::size_t{64} << 10;

// Judged by the head, so that no memory goes to a body that would be refused.
absl::Status CheckSize(const Head& head) {
  const bool result = head.Field("server") == "muster" && head.second == "200";
  if (head.body_bytes <= (result ? kMaxReplyBytes : kMaxOtherReplyBytes)) return absl::OkStatus();
  if (!result) return absl::InvalidArgumentError("its answer is no master's");
  return absl::OutOfRangeError(
      absl::StrCat("has ", head.body_bytes, " bytes, and the limit is 1 GiB: ask for fewer keys"));
}

}  // namespace

struct Channel::Job {
  Job(Channel& owner, std::shared_ptr<Exchange> request, Finished callback)
      : channel(owner),
        queue(owner.queues_[request->lane]),
        exchange(std::move(request)),
        finished(std::move(callback)) {}
  ~Job() { channel.End(*this, /*reusable=*/false); }

  // It may destroy this.
  void Finish(absl::Status error, bool reusable = false) {
    const std::shared_ptr<Exchange> result = exchange;
    result->error = std::move(error);
    channel.End(*this, reusable);
    std::exchange(finished, nullptr)(*result);
  }

  Channel& channel;
  Queue& queue;
  std::shared_ptr<Exchange> exchange;
  Finished finished;
  std::optional<std::list<Job*>::iterator> place;  // While it waits.
  bool counted = false;
  std::unique_ptr<Line> line;
  core::Pending dial;
  core::Pending deadline;
};

// One connection.
class Channel::Line {
 public:
  Line(Channel& channel, core::Fd socket)
      : channel_(channel), stream_(channel.reactor_, std::move(socket), [this] { Changed(); }) {}

  void Carry(Job& job) {
    job_ = &job;
    has_head_ = false;
    expiry_.Cancel();
    job.exchange->sent = true;
    stream_.Write(std::exchange(job.exchange->request, {}));
  }

  void Rest() {
    job_ = nullptr;
    expiry_ = channel_.reactor_.loop().After(kKeepIdle, [this] { Drop(); });
  }

 private:
  void Drop() {
    channel_.idle_.remove_if([self = this](const auto& line) { return line.get() == self; });
  }

  void Changed() {
    if (job_ == nullptr) return Drop();
    Exchange& exchange = *job_->exchange;
    if (const absl::Status status = ReadHead(exchange); !status.ok()) return job_->Finish(status);
    if (has_head_ && stream_.input().size() >= exchange.head.body_bytes) {
      exchange.body = stream_.Take(exchange.head.body_bytes);
      const bool reusable = exchange.head.Field("server") == "muster" &&
                            exchange.head.Field("connection").empty() && stream_.flushed() &&
                            stream_.input().empty() && !stream_.ended();
      return job_->Finish(absl::OkStatus(), reusable);
    }
    if (stream_.ended()) job_->Finish(absl::UnavailableError(stream_.why_ended()));
  }

  absl::Status ReadHead(Exchange& exchange) {
    if (has_head_) return absl::OkStatus();
    const auto not_http = [] { return absl::InvalidArgumentError("its answer is not HTTP"); };
    const std::string_view input = stream_.input();
    if (!std::string_view("HTTP/1.").starts_with(input.substr(0, 7))) return not_http();
    const std::optional<std::size_t> size = HeadSize(input);
    if (!size) return input.size() < kMaxHeadBytes ? absl::OkStatus() : not_http();
    absl::StatusOr<Head> head = ParseHead(stream_.Take(*size));
    if (!head.ok()) return not_http();
    exchange.head = *std::move(head);
    has_head_ = true;
    return CheckSize(exchange.head);
  }

  Channel& channel_;
  Stream stream_;
  Job* job_ = nullptr;
  bool has_head_ = false;
  core::Pending expiry_;
};

Channel::Channel(Reactor& reactor, HostPort server)
    : reactor_(reactor), server_(std::move(server)) {}

Channel::~Channel() = default;

void Channel::CloseIdle() { idle_.clear(); }

core::Pending Channel::Send(std::shared_ptr<Exchange> exchange, Duration timeout,
                            Finished finished) {
  auto job = std::make_unique<Job>(*this, std::move(exchange), std::move(finished));
  job->deadline = reactor_.loop().After(timeout, [&self = *job, timeout] {
    self.Finish(absl::UnavailableError("no answer in " + core::FormatDuration(timeout)));
  });
  Queue& queue = job->queue;
  if (queue.busy < kMaxBusy && queue.waiting.empty()) {
    Begin(*job);
  } else {
    job->place = queue.waiting.insert(queue.waiting.end(), job.get());
  }
  return core::Pending([job = std::move(job)] {});
}

void Channel::Begin(Job& job) {
  job.counted = true;
  ++job.queue.busy;
  if (!idle_.empty()) {
    job.line = std::move(idle_.back());
    idle_.pop_back();
    return job.line->Carry(job);
  }
  job.dial = Dial(reactor_, server_, [this, &job](absl::StatusOr<core::Fd> socket) {
    if (!socket.ok()) return job.Finish(socket.status());
    job.line = std::make_unique<Line>(*this, *std::move(socket));
    job.line->Carry(job);
  });
}

void Channel::End(Job& job, bool reusable) {
  job.deadline.Cancel();
  job.dial.Cancel();
  if (job.place) job.queue.waiting.erase(*std::exchange(job.place, std::nullopt));
  if (reusable && idle_.size() <= kMaxBusy) {
    job.line->Rest();
    idle_.push_back(std::move(job.line));
  }
  job.line.reset();
  // What broke one connection has most likely broken the others, perhaps silently.
  if (!job.exchange->error.ok() && job.exchange->sent && job.finished) CloseIdle();
  if (!std::exchange(job.counted, false)) return;
  --job.queue.busy;
  // Later, so that requests that are all being cancelled are not sent one after another.
  if (!job.queue.waiting.empty()) next_ = reactor_.loop().Soon([this] { BeginWaiting(); });
}

void Channel::BeginWaiting() {
  for (auto& [lane, queue] : queues_) {
    while (queue.busy < kMaxBusy && !queue.waiting.empty()) {
      Job& job = *queue.waiting.front();
      queue.waiting.pop_front();
      job.place.reset();
      Begin(job);
    }
  }
}

}  // namespace muster::http
