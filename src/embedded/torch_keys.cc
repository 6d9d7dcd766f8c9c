#include "embedded/torch_keys.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace muster::embedded {
namespace {

// In PyTorch's order. Before 2.2 there was no kGreet, so each number was one lower.
enum class TorchCall : std::uint8_t {
  kGreet,
  kSet,
  kCompareSet,
  kGet,
  kAdd,
  kCheck,
  kWait,
  kCount,
  kDelete,
  kAppend,
  kGetMany,
  kSetMany,
  kCancelWait,
  kPing,
  kPush,
  kPop,
  kQueueLength,
  kList,
  kBarrier,
};
// Each call's arguments: k key, v value, n number, w 4 bytes, K keys, P pairs of key and value.
constexpr std::string_view kTorchArguments[] = {"w",  "kv", "kvv", "k", "kn", "K", "K",
                                                "",   "k",  "kv",  "K", "P",  "",  "w",
                                                "kv", "k",  "k",   "",  "kn"};
constexpr std::string_view kGreeting("\0\xce\xf7\x85\x3c", 5);

// The limits of PyTorch's own server.
constexpr std::size_t kMaxTorchKeyBytes = std::size_t{8} << 10;
constexpr std::size_t kMaxTorchValueBytes = std::size_t{8} << 20;
constexpr std::size_t kMaxTorchKeys = std::size_t{128} << 10;
constexpr std::size_t kEntryOverhead = 200;

// The one-byte replies.
constexpr char kReady = 0, kNotReady = 1, kWaitIsOver = 0, kWaitIsCancelled = 1;

template <class T>
TorchKeys::Bytes Raw(T number) {
  return std::make_shared<const std::string>(reinterpret_cast<const char*>(&number), sizeof number);
}

void AddString(std::vector<TorchKeys::Bytes>& reply, TorchKeys::Bytes text) {
  reply.push_back(Raw<std::uint64_t>(text->size()));
  reply.push_back(std::move(text));
}

// Once the input is short or bad, all that it takes is empty.
struct TorchReader {
  std::string_view Take(std::size_t bytes) {
    whole &= bytes <= rest.size();
    if (!whole) return {};
    const std::string_view front = rest.substr(0, bytes);
    rest.remove_prefix(bytes);
    return front;
  }
  std::int64_t Number(std::size_t bytes = 8) {
    std::int64_t number = 0;
    const std::string_view raw = Take(bytes);
    if (whole) std::memcpy(&number, raw.data(), bytes);
    return number;
  }
  std::size_t Size(std::size_t most, const char* what) {
    const auto size = static_cast<std::uint64_t>(Number());
    if (size <= most) return size;
    status = absl::InvalidArgumentError(absl::StrCat(size, " ", what, ", and the limit is ", most));
    whole = false;
    return 0;
  }

  std::string_view rest;
  bool whole = true;
  absl::Status status{};
};

}  // namespace

struct TorchKeys::Request {
  TorchCall call{};
  std::vector<std::string> keys{};
  std::vector<std::string_view> values{};
  std::int64_t number = 0;
};

// No HTTP request begins with such a byte, and the first call is never a later kind.
bool TorchKeys::IsRequest(std::string_view start) {
  return !start.empty() && static_cast<unsigned char>(start[0]) < '\t';
}

absl::StatusOr<std::size_t> TorchKeys::Run(Client& client, std::string_view input) {
  // An older client's kSet cannot look like this: the key would be far too long.
  if (!client.greeted_ && kGreeting.starts_with(input.substr(0, kGreeting.size()))) {
    client.greeted_ = input.size() >= kGreeting.size();
    return client.greeted_ ? kGreeting.size() : 0;
  }
  TorchReader in{input};
  const std::size_t kind = in.Number(1) + (client.greeted_ ? 0 : 1);
  if (kind >= std::size(kTorchArguments)) {
    return absl::InvalidArgumentError(absl::StrCat("muster does not know its call number ", kind));
  }
  Request request{static_cast<TorchCall>(kind)};
  const auto key = [&] {
    request.keys.emplace_back(in.Take(in.Size(kMaxTorchKeyBytes, "bytes in a key")));
  };
  const auto value = [&] {
    request.values.push_back(in.Take(in.Size(kMaxTorchValueBytes, "bytes in a value")));
  };
  for (const char argument : kTorchArguments[kind]) {
    // Up to 2.0 the number of kAppend meant kDelete, whose sender waits after the key.
    if (argument == 'v' && request.call == TorchCall::kAppend && !client.greeted_ &&
        in.rest.empty()) {
      request.call = TorchCall::kDelete;
      break;
    }
    if (argument == 'k') key();
    if (argument == 'v') value();
    if (argument == 'n' || argument == 'w') request.number = in.Number(argument == 'n' ? 8 : 4);
    if (argument != 'K' && argument != 'P') continue;
    for (std::size_t left = in.Size(kMaxTorchKeys, "keys in a call"); left > 0 && in.whole;
         --left) {
      key();
      if (argument == 'P') value();
    }
  }
  if (!in.status.ok()) return in.status;
  if (!in.whole) return 0;
  Reply reply;
  if (absl::Status applied = Apply(client, request, reply); !applied.ok()) return applied;
  client.Send(reply);
  return input.size() - in.rest.size();
}

absl::Status TorchKeys::Apply(Client& client, const Request& request, Reply& reply) {
  const auto& [call, keys, values, number] = request;
  const auto copy = [](std::string_view text) { return std::make_shared<const std::string>(text); };
  const auto has = [this](const std::string& key) { return Has(key); };
  switch (call) {
    case TorchCall::kGreet:
      break;
    case TorchCall::kPing:
      reply = {Raw(static_cast<std::uint32_t>(number))};
      break;
    case TorchCall::kSet:
    case TorchCall::kSetMany:
      for (std::size_t i = 0; i < keys.size(); ++i) Set(keys[i], std::string(values[i]));
      break;
    case TorchCall::kAppend:
      Set(keys[0], std::string(ValueOf(keys[0])).append(values[0]));
      break;
    case TorchCall::kCompareSet:
      if (ValueOf(keys[0]) == values[0]) Set(keys[0], std::string(values[1]));
      // For a key that is still absent, PyTorch answers with what was expected.
      AddString(reply, values_.contains(keys[0]) ? values_[keys[0]] : copy(values[0]));
      break;
    case TorchCall::kGet:
    case TorchCall::kGetMany:
      for (const std::string& key : keys)
        AddString(reply, values_.contains(key) ? values_[key] : copy(""));
      break;
    case TorchCall::kAdd:
    case TorchCall::kBarrier: {
      const absl::StatusOr<std::int64_t> sum = Add(keys[0], call == TorchCall::kAdd ? number : 1);
      if (!sum.ok()) return sum.status();
      call == TorchCall::kAdd ? reply.push_back(Raw(*sum)) : Await(client, keys);
      if (call == TorchCall::kAdd || *sum >= number) Wake(keys[0]);
      break;
    }
    case TorchCall::kCheck:
      reply = {Raw(std::all_of(keys.begin(), keys.end(), has) ? kReady : kNotReady)};
      break;
    case TorchCall::kWait: {
      std::vector<std::string> missing = keys;
      std::erase_if(missing, has);
      missing.empty() ? reply.push_back(Raw(kWaitIsOver)) : Await(client, missing);
      break;
    }
    case TorchCall::kCancelWait:
      Forget(client);
      reply = {Raw(kWaitIsCancelled)};
      break;
    case TorchCall::kDelete:
      reply = {Raw<std::uint64_t>(values_.erase(keys[0]))};
      break;
    case TorchCall::kCount:
    case TorchCall::kList:
      reply = {Raw<std::uint64_t>(values_.size())};
      if (call == TorchCall::kCount) break;
      for (const auto& entry : values_) AddString(reply, Counted("", entry.first));
      break;
    case TorchCall::kPush:
      queues_[keys[0]].push_back(Counted(keys[0], std::string(values[0])));
      Wake(keys[0], /*only_one=*/true);
      break;
    case TorchCall::kPop:
    case TorchCall::kQueueLength: {
      std::deque<Bytes>& queue = queues_[keys[0]];
      reply = {Raw<std::uint64_t>(queue.size())};
      if (call == TorchCall::kPop && !queue.empty()) {
        AddString(reply, queue.front());
        queue.pop_front();
      }
      if (queue.empty()) queues_.erase(keys[0]);
      break;
    }
  }
  return absl::OkStatus();
}

// It wakes nobody.
absl::StatusOr<std::int64_t> TorchKeys::Add(const std::string& key, std::int64_t amount) {
  std::int64_t sum = 0;
  if (values_.contains(key) && !absl::SimpleAtoi(ValueOf(key), &sum)) {
    return absl::InvalidArgumentError("it added to " + core::Quote(key) + ", which is no number");
  }
  if (__builtin_add_overflow(sum, amount, &sum)) {
    return absl::InvalidArgumentError("the sum in " + core::Quote(key) + " overflows");
  }
  values_[key] = Counted(key, std::to_string(sum));
  return sum;
}

const std::string& TorchKeys::ValueOf(const std::string& key) const {
  static const auto& absent = *new std::string();
  const auto found = values_.find(key);
  return found == values_.end() ? absent : *found->second;
}

TorchKeys::Bytes TorchKeys::Counted(const std::string& key, std::string value) const {
  const std::size_t size = kEntryOverhead + key.size() + value.size();
  *bytes_ += size;
  return Bytes(new std::string(std::move(value)), [total = bytes_, size](const std::string* gone) {
    *total -= size;
    delete gone;
  });
}

void TorchKeys::Set(const std::string& key, std::string value) {
  values_[key] = Counted(key, std::move(value));
  Wake(key);
}

void TorchKeys::Await(Client& client, const std::vector<std::string>& keys) {
  for (const std::string& key : keys) {
    if (client.awaited_.insert(key).second) *bytes_ += kEntryOverhead + key.size();
    waiters_[key].insert(&client);
  }
}

void TorchKeys::Wake(const std::string& key, bool only_one) {
  const auto found = waiters_.find(key);
  if (found == waiters_.end()) return;
  std::set<Client*>& clients = found->second;
  do {
    Client& client = *clients.extract(clients.begin()).value();
    client.awaited_.erase(key);
    *bytes_ -= kEntryOverhead + key.size();
    if (client.awaited_.empty()) client.Send({Raw(kWaitIsOver)});
  } while (!only_one && !clients.empty());
  if (clients.empty()) waiters_.erase(found);
}

void TorchKeys::Forget(Client& client) {
  for (const std::string& key : std::exchange(client.awaited_, {})) {
    *bytes_ -= kEntryOverhead + key.size();
    waiters_[key].erase(&client);
    if (waiters_[key].empty()) waiters_.erase(key);
  }
}

}  // namespace muster::embedded
