#include "etcd/shared_stream.h"

#include <utility>

namespace muster::etcd {

using core::Failure;

void SharedStream::Ask(std::shared_ptr<const Message> request, const core::Attempt& attempt) {
  unanswered_.push_back({std::move(request), attempt.timeout});
  if (stream_) return Send(unanswered_.back());
  if (link_) return;
  link_ = rpc_.FindRoute(attempt, /*anonymous=*/false, [this](core::Outcome<Route> outcome) {
    if (const auto* failure = std::get_if<Failure>(&outcome)) return End(*failure);
    Open(std::move(*std::get_if<Route>(&outcome)));
  });
}

void SharedStream::Open(Route route) {
  route_ = std::move(route);
  stream_ = route_.member->channel->Open(method_, {.token = route_.token},
                                         [this](const absl::StatusOr<Message*>& message) {
                                           if (!message.ok())
                                             return End(rpc_.Interpret(route_, message.status()));
                                           handlers_.on_message(**message);
                                         });
  link_ = rpc_.router().TrackStream(/*may_be_quiet=*/method_ == StreamMethod::kWatch,
                                    [this](const Failure& why) { End(why); });
  for (Question& question : unanswered_) Send(question);
}

// Only the oldest question is timed: the others are in line behind it, and may be thousands.
void SharedStream::Send(Question& question) {
  stream_->Send(*question.request);
  question.request.reset();
  if (&question == &unanswered_.front()) TimeOldest();
}

void SharedStream::TimeOldest() {
  oldest_ = rpc_.router().Track(unanswered_.front().timeout, /*patient=*/false,
                                [this](const Failure& why) { End(why); });
}

void SharedStream::Answered(const wire::ResponseHeader& header) {
  Heard(header);
  oldest_.Cancel();
  if (!unanswered_.empty()) unanswered_.pop_front();
  if (!unanswered_.empty()) TimeOldest();
}

void SharedStream::Tell(const Message& request) {
  if (stream_) stream_->Send(request);
}

void SharedStream::Heard(const wire::ResponseHeader& header) {
  rpc_.router().Heard(*route_.member, header);
}

void SharedStream::End(const Failure& why) {
  Close();
  handlers_.on_end(why);
}

void SharedStream::Close() {
  link_.Cancel();
  oldest_.Cancel();
  stream_.reset();
  unanswered_.clear();
}

}  // namespace muster::etcd
