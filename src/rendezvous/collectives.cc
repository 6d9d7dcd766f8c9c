#include "rendezvous/collectives.h"

#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/limits.h"
#include "rendezvous/format/names.h"
#include "rendezvous/options.h"
#include "rendezvous/requests.h"
#include "rendezvous/steps.h"
#include "store/connection.h"
#include "store/retry.h"

namespace muster::rendezvous {
namespace {

// The keys of one use of a name.
struct GatherKeys {
  GatherKeys(const RoundContext& round, std::string_view name, std::int64_t use) {
    const std::string base = absl::StrCat(DataPrefix(round.generation()), "g/", Escape(name), "/");
    inputs = absl::StrCat(base, use, "/in/");
    output = absl::StrCat(base, use, "/out");
    last_output = absl::StrCat(base, use - 1, "/out");
  }

  std::string inputs;
  std::string output;
  std::string last_output;
};

std::string PackValues(const std::map<int, std::string>& values, std::size_t max_request_bytes) {
  Gathered gathered;
  std::size_t inflated = kRequestOverheadBytes;
  for (const auto& [rank, value] : values) {
    inflated += value.size() + sizeof(std::uint32_t);
    if (inflated <= kMaxInflatedBytes) gathered.values.push_back(value);
  }
  if (inflated <= kMaxInflatedBytes) {
    std::string record = Encode(gathered);
    const std::size_t limit = std::min(kMaxCompressedBytes, max_request_bytes);
    if (record.size() + kRequestOverheadBytes <= limit) return record;
  }
  return Encode(Gathered{
      .error = "the values together are past the limit of 1.5 MiB compressed or 64 MiB plain"});
}

absl::Status AtGather(const absl::Status& error, std::string_view name) {
  return core::WithContext(error, "waiting for all at " + core::Quote(name));
}

}  // namespace

// A member's part in one gather. The round keeps it, so it goes on after its caller has timed out.
class Arrival {
 public:
  Arrival(const RoundContext& round, GatherKeys keys, std::string_view value)
      : client_(round.client.Persistent()),
        keys_(std::move(keys)),
        fence_(round.Fenced({}).when),
        lease_(round.sealed.lease),
        size_(round.size) {
    const std::string input = absl::StrCat(keys_.inputs, round.rank);
    unsent_ = Txn{.when = fence_, .then = {Op::Put(input, value, lease_)}};
    unsent_->when.push_back(Condition::Absent(input));
    unsent_->when.push_back(Condition::Absent(keys_.output));
    if (round.rank != 0) return;
    collection_ = client_.Watch(KeyRange::Prefix(keys_.inputs), std::nullopt,
                                [this](const absl::StatusOr<WatchUpdate>& news) { Collect(news); });
  }

  // Sends this member's input, at the pace of the latest call, unless the store has it already.
  void Send(const RoundContext& round, const CallOptions& call) {
    if (unsent_) put_ = Commit(round.client.Persistent(call, size_), *unsent_);
  }

  bool failed() const { return failed_; }
  core::Listeners<const absl::Status&> on_failure;

 private:
  // A guard that fails means that it is done already, or that the round is over.
  core::Pending Commit(const core::Client& client, Txn txn) {
    return client.Commit(std::move(txn), Delivery::kAtLeastOnce, {},
                         [this](const absl::StatusOr<TxnResult>& result) {
                           if (!result.ok()) return Fail(result.status());
                           unsent_.reset();
                         });
  }

  void Fail(const absl::Status& why) {
    failed_ = true;
    on_failure.NotifyOnce(why);
  }

  void Collect(const absl::StatusOr<WatchUpdate>& update) {
    if (!update.ok()) return Fail(update.status());
    const auto add = [this](const KeyValue& kv) {
      const std::optional<int> rank = RankIn(kv.key, keys_.inputs);
      if (rank && *rank < size_) values_[*rank] = kv.value;
    };
    if (update->snapshot) std::for_each(update->snapshot->begin(), update->snapshot->end(), add);
    for (const Event& event : update->events) {
      if (event.type == Event::Type::kPut) add(event.kv);
    }
    if (std::ssize(values_) < size_) return;
    const auto pack = [values = std::exchange(values_, {}),
                       limit = client_.connection().backend().max_request_bytes()] {
      return PackValues(values, limit);
    };
    collection_ = OffLoop<std::string>(client_.loop(), pack, [this](const auto& record) {
      if (!record.ok()) return Fail(record.status());
      // Everyone is here, so everyone has read the last result under this name.
      Txn txn{.when = fence_,
              .then = {Op::Put(keys_.output, *record, lease_),
                       Op::Delete(KeyRange::Prefix(keys_.inputs)),
                       Op::Delete(KeyRange::Key(keys_.last_output))}};
      txn.when.push_back(Condition::Absent(keys_.output));
      collection_ = Commit(client_, std::move(txn));
    });
  }

  core::Client client_;
  GatherKeys keys_;
  std::vector<Condition> fence_;
  LeaseId lease_;
  int size_;
  std::optional<Txn> unsent_;
  bool failed_ = false;
  std::map<int, std::string> values_;
  core::Pending put_;
  core::Pending collection_;
};

namespace {

class Gather {
 public:
  Gather(RoundPtr round, std::string_view name, std::string_view value, const CallOptions& call,
         Done<KeyValue> done)
      : round_(std::move(round)),
        name_(name),
        use_(round_->passed[name_]),
        keys_(*round_, name_, use_),
        done_(std::move(done)) {
    if (!round_->change) {
      std::shared_ptr<Arrival>& arrival = round_->arrivals[name_];
      if (!arrival || arrival->failed()) arrival = std::make_shared<Arrival>(*round_, keys_, value);
      arrival->Send(*round_, call);
      failure_ = arrival->on_failure.Add([this](const absl::Status& why) { Finish(why); });
    }
    step_ = WaitForJobKey(round_, keys_.output, call, [this](const auto& output) {
      if (output.ok()) return Pass(*output);
      if (!absl::IsDeadlineExceeded(output.status())) return Finish(output.status());
      NameAbsentees(output.status());
    });
  }

 private:
  void Pass(const KeyValue& output) {
    if (round_->IsForeign(output)) return Finish(round_->Over());
    if (round_->passed[name_] == use_) {
      ++round_->passed[name_];
      round_->arrivals.erase(name_);
    }
    Finish(output);
  }

  void NameAbsentees(const absl::Status& timeout) {
    const core::Client client = round_->client.Persistent();
    const Budget budget(client, {.timeout = kCleanupTimeout});
    Txn reads{.then = {ReadKey(keys_.output),
                       Op::Read(KeyRange::Prefix(keys_.inputs), {.keys_only = true})}};
    step_ = Send(client, std::move(reads), budget.Rest(), [=, this](const auto& found) {
      if (!found.ok()) return Finish(found.status());
      if (!found->results[0].kvs.empty()) return Pass(found->results[0].kvs[0]);
      step_ = ReadRoster(
          client, round_->generation(), budget.Rest(),
          [this, timeout, inputs = found->results[1].kvs](const auto& stored) {
            const bool named = stored.ok() && stored->roster.ok();
            Finish(absl::DeadlineExceededError(absl::StrCat(
                timeout.message(), ": ", Absentees(inputs, named ? *stored->roster : Roster()))));
          });
    });
  }

  std::string Absentees(const std::vector<KeyValue>& inputs, const Roster& roster) const {
    std::set<int> came;
    for (const KeyValue& kv : inputs) came.insert(RankIn(kv.key, keys_.inputs).value_or(-1));
    std::vector<std::string> missing;
    for (int rank = 0; rank < round_->size; ++rank) {
      if (came.contains(rank)) continue;
      const bool named = rank < std::ssize(roster.peers);
      missing.push_back(
          absl::StrCat(named ? roster.peers[rank].name + " " : "", "(rank ", rank, ")"));
    }
    if (missing.empty()) return "all have come, but rank 0 has not answered";
    return absl::StrCat(round_->size - std::ssize(missing), "/", round_->size, ", missing ",
                        ShowList(missing));
  }

  void Finish(absl::StatusOr<KeyValue> result) {
    failure_.Cancel();
    if (!result.ok()) result = AtGather(result.status(), name_);
    step_ = Answer(round_->client.loop(), std::move(done_), std::move(result));
  }

  RoundPtr round_;
  std::string name_;
  std::int64_t use_;
  GatherKeys keys_;
  Done<KeyValue> done_;
  core::Pending failure_;
  core::Pending step_;
};

}  // namespace

core::Pending AllGather(const RoundPtr& round, std::string_view name, std::string_view value,
                        const CallOptions& call, Done<KeyValue> done) {
  absl::Status check = CheckName("the name of a barrier or all-gather", name);
  check.Update(CheckValue(value));
  if (call.retry) check.Update(core::CheckPolicy(*call.retry));
  if (!check.ok()) return Answer(round->client.loop(), std::move(done), check);
  return Owning(std::make_unique<Gather>(round, name, value, call, std::move(done)));
}

absl::StatusOr<std::vector<std::string>> UnpackGather(const core::View& keys, std::string_view name,
                                                      int size, const KeyValue& output) {
  absl::StatusOr<Gathered> gathered = Decode<Gathered>(keys, output);
  if (!gathered.ok()) return AtGather(gathered.status(), name);
  if (!gathered->error.empty())
    return AtGather(absl::ResourceExhaustedError(gathered->error), name);
  if (std::ssize(gathered->values) == size) return std::move(gathered->values);
  return AtGather(Damaged(keys, output.key, "it is another round's"), name);
}

}  // namespace muster::rendezvous
