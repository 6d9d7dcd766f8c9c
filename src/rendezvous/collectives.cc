#include "rendezvous/collectives.h"

#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "rendezvous/limits.h"
#include "rendezvous/names.h"
#include "rendezvous/options.h"
#include "rendezvous/steps.h"
#include "store/connection.h"
#include "store/retry.h"

namespace muster::rendezvous {
namespace {

constexpr std::size_t kRequestOverheadBytes = std::size_t{8} << 10;

// The keys of one use of a name.
struct GatherKeys {
  GatherKeys(const Seat& seat, std::string_view name, std::int64_t use) {
    const std::string base = absl::StrCat(DataPrefix(seat.generation()), "g/", Escape(name), "/");
    inputs = absl::StrCat(base, use, "/in/");
    output = absl::StrCat(base, use, "/out");
    last_output = absl::StrCat(base, use - 1, "/out");
  }

  std::string inputs;
  std::string output;
  std::string last_output;
};

}  // namespace

// A member's part in one gather. The seat keeps it, so it goes on after its caller has timed out.
class Arrival {
 public:
  Arrival(const Seat& seat, GatherKeys keys, std::string_view value)
      : client_(seat.client.Persistent()),
        keys_(std::move(keys)),
        fence_(seat.Fence()),
        lease_(seat.sealed.lease),
        size_(seat.size) {
    const std::string input = absl::StrCat(keys_.inputs, seat.rank);
    unsent_ = Txn{.when = fence_, .then = {Op::Put(input, value, lease_)}};
    unsent_->when.push_back(Condition::Absent(input));
    unsent_->when.push_back(Condition::Absent(keys_.output));
    if (seat.rank != 0) return;
    collection_ = client_.Watch(KeyRange::Prefix(keys_.inputs), std::nullopt,
                                [this](const absl::StatusOr<WatchUpdate>& news) { Collect(news); });
  }

  // Sends this member's input, at the pace of the latest call, unless the store has it already.
  void Send(const Seat& seat, const CallOptions& call) {
    if (unsent_) put_ = Commit(seat.client.Persistent(call, size_), *unsent_);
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
    // Everyone is here, so everyone has read the last result under this name.
    Txn txn{.when = fence_,
            .then = {Op::Put(keys_.output, Result(), lease_),
                     Op::Delete(KeyRange::Prefix(keys_.inputs)),
                     Op::Delete(KeyRange::Key(keys_.last_output))}};
    txn.when.push_back(Condition::Absent(keys_.output));
    collection_ = Commit(client_, std::move(txn));
  }

  std::string Result() {
    Gathered gathered;
    std::size_t inflated = kRequestOverheadBytes;
    for (auto& [rank, value] : std::exchange(values_, {})) {
      inflated += value.size() + sizeof(std::uint32_t);
      gathered.values.push_back(std::move(value));
    }
    const std::size_t limit =
        std::min(kMaxCompressedBytes, client_.connection().backend().max_request_bytes());
    if (inflated <= kMaxInflatedBytes) {
      std::string record = Encode(gathered);
      if (record.size() + kRequestOverheadBytes <= limit) return record;
    }
    return Encode(Gathered{
        .error = "the values together are past the limit of 1.5 MiB compressed or 64 MiB plain"});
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
  Gather(SeatPtr seat, std::string_view name, std::string_view value, const CallOptions& call,
         Done<std::vector<std::string>> done)
      : seat_(std::move(seat)),
        name_(name),
        use_(seat_->passed[name_]),
        keys_(*seat_, name_, use_),
        done_(std::move(done)) {
    if (!seat_->change) {
      std::shared_ptr<Arrival>& arrival = seat_->arrivals[name_];
      if (!arrival || arrival->failed()) arrival = std::make_shared<Arrival>(*seat_, keys_, value);
      arrival->Send(*seat_, call);
      failure_ = arrival->on_failure.Add([this](const absl::Status& why) { Finish(why); });
    }
    step_ = WaitForJobKey(seat_, keys_.output, call, [this](const auto& output) {
      if (output.ok()) return Pass(*output);
      if (!absl::IsDeadlineExceeded(output.status())) return Finish(output.status());
      NameAbsentees(output.status());
    });
  }

 private:
  void Pass(const KeyValue& output) {
    if (seat_->passed[name_] == use_) {
      ++seat_->passed[name_];
      seat_->arrivals.erase(name_);
    }
    absl::StatusOr<Gathered> gathered = Decode<Gathered>(seat_->client, output);
    if (!gathered.ok()) return Finish(gathered.status());
    if (!gathered->error.empty()) return Finish(absl::ResourceExhaustedError(gathered->error));
    if (std::ssize(gathered->values) != seat_->size) {
      return Finish(Damaged(seat_->client, keys_.output, "it is another round's"));
    }
    Finish(std::move(gathered->values));
  }

  void NameAbsentees(const absl::Status& timeout) {
    step_ = ReadKeys(seat_->client.Persistent(),
                     {Op::Read(KeyRange::Key(keys_.output)),
                      Op::Read(KeyRange::Prefix(keys_.inputs), {.keys_only = true}),
                      Op::Read(KeyRange::Key(RosterKey(seat_->generation())))},
                     {.timeout = kCleanupTimeout},
                     [this, timeout](const absl::StatusOr<TxnResult>& found) {
                       if (!found.ok()) return Finish(found.status());
                       if (!found->results[0].kvs.empty()) return Pass(found->results[0].kvs[0]);
                       Finish(absl::DeadlineExceededError(
                           absl::StrCat(timeout.message(), ": ", Absentees(*found))));
                     });
  }

  std::string Absentees(const TxnResult& found) const {
    std::set<int> came;
    for (const KeyValue& kv : found.results[1].kvs) {
      if (const auto rank = RankIn(kv.key, keys_.inputs)) came.insert(*rank);
    }
    Roster roster;
    for (const KeyValue& kv : found.results[2].kvs) {
      roster = Decode<Roster>(seat_->client, kv).value_or(Roster());
    }
    std::vector<std::string> missing;
    for (int rank = 0; rank < seat_->size; ++rank) {
      if (came.contains(rank)) continue;
      const bool named = rank < std::ssize(roster.peers);
      missing.push_back(
          absl::StrCat(named ? roster.peers[rank].name + " " : "", "(rank ", rank, ")"));
    }
    if (missing.empty()) return "all have come, but rank 0 has not answered";
    return absl::StrCat(seat_->size - std::ssize(missing), "/", seat_->size, ", missing ",
                        ShowList(missing));
  }

  void Finish(absl::StatusOr<std::vector<std::string>> result) {
    failure_.Cancel();
    if (!result.ok()) {
      result = core::WithContext(result.status(), "waiting for all at " + core::Quote(name_));
    }
    step_ = Answer(seat_->client.loop(), std::move(done_), std::move(result));
  }

  SeatPtr seat_;
  std::string name_;
  std::int64_t use_;
  GatherKeys keys_;
  Done<std::vector<std::string>> done_;
  core::Pending failure_;
  core::Pending step_;
};

}  // namespace

core::Pending AllGather(const SeatPtr& seat, std::string_view name, std::string_view value,
                        const CallOptions& call, Done<std::vector<std::string>> done) {
  absl::Status check = CheckName("the name of a barrier or all-gather", name);
  check.Update(CheckValue(value));
  if (call.retry) check.Update(core::CheckPolicy(*call.retry));
  if (!check.ok()) return Answer(seat->client.loop(), std::move(done), check);
  return Owning(std::make_unique<Gather>(seat, name, value, call, std::move(done)));
}

}  // namespace muster::rendezvous
