#include "embedded/wire.h"

#include <algorithm>
#include <chrono>
#include <concepts>
#include <type_traits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "store/keys.h"

namespace muster::http {
namespace {

template <class T, class Wanted>
constexpr bool kIs = std::same_as<std::remove_const_t<T>, Wanted>;

// The one list of each message's fields, for writing and for reading.
template <class Io, class T>
void Fields(Io& io, T& m) {
  if constexpr (kIs<T, CallHeader>) {
    io(m.client, m.epoch);
  } else if constexpr (kIs<T, AnswerHeader>) {
    io(m.epoch, m.receipts);
  } else if constexpr (kIs<T, KeyValue>) {
    io(m.key, m.value, m.create_revision, m.mod_revision, m.version, m.lease);
  } else if constexpr (kIs<T, Query>) {
    io(m.limit, m.sort_by, m.order, m.keys_only, m.count_only, m.max_create_revision);
  } else if constexpr (kIs<T, Condition>) {
    io(m.range, m.field, m.relation, m.value, m.number);
  } else if constexpr (kIs<T, Op>) {
    io(m.kind, m.range, m.value, m.lease, m.previous, m.query);
  } else if constexpr (kIs<T, OpResult>) {
    io(m.kvs, m.count, m.more, m.deleted);
  } else if constexpr (kIs<T, TxnResult>) {
    io(m.succeeded, m.results, m.revision);
  } else if constexpr (kIs<T, ListResult>) {
    io(m.kvs, m.more, m.revision, m.count);
  } else if constexpr (kIs<T, Lease>) {
    io(m.id, m.ttl);
  } else if constexpr (kIs<T, LeaseInfo>) {
    io(m.lease, m.remaining, m.keys);
  } else if constexpr (kIs<T, Event>) {
    io(m.type, m.kv);
  } else if constexpr (kIs<T, ReadCall>) {
    io(m.range, m.query);
  } else if constexpr (kIs<T, CommitCall>) {
    io(m.txn.when, m.txn.then, m.txn.otherwise, m.write, m.since, m.finished);
  } else if constexpr (kIs<T, GrantCall>) {
    io(m.lease);
  } else if constexpr (kIs<T, RefreshCall> || kIs<T, RevokeCall>) {
    io(m.id);
  } else if constexpr (kIs<T, TimeToLiveCall>) {
    io(m.id, m.keys);
  } else if constexpr (kIs<T, WatchPosition>) {
    io(m.range, m.after);
  } else if constexpr (kIs<T, WatchNews>) {
    io(m.compacted, m.through, m.events);
  } else if constexpr (kIs<T, PollAnswer>) {
    io(m.revision, m.news);
  } else if constexpr (kIs<T, PollCall>) {
    io(m.watches, m.wait);
  } else {
    static_assert(std::is_empty_v<T>);
  }
}

// etcd's longest TTL, which leaves room to convert and add.
constexpr std::chrono::seconds kLongestDuration{9'000'000'000};
// A client counts at least 32 bytes of the body for each.
constexpr std::size_t kMaxWatches = kMaxBodyBytes / 32;

// A key or a prefix is sent once, not as both ends of its range.
enum class RangeShape { kKey, kPrefix, kFrom, kBetween };

constexpr RangeShape Last(RangeShape) { return RangeShape::kBetween; }
constexpr SortBy Last(SortBy) { return SortBy::kValue; }
constexpr Order Last(Order) { return Order::kDescending; }
constexpr Condition::Field Last(Condition::Field) { return Condition::Field::kModRevision; }
constexpr Condition::Relation Last(Condition::Relation) { return Condition::Relation::kGreater; }
constexpr Op::Kind Last(Op::Kind) { return Op::Kind::kDelete; }
constexpr Event::Type Last(Event::Type) { return Event::Type::kDelete; }

class Writer {
 public:
  explicit Writer(std::string& out) : out_(out) {}

  template <class... T>
  void operator()(const T&... fields) {
    (Put(fields), ...);
  }

 private:
  template <class T>
  void Put(const T& value) {
    if constexpr (std::is_class_v<T>) {
      Fields(*this, value);
    } else {
      auto rest = static_cast<std::uint64_t>(value);
      for (; rest >= 0x80; rest >>= 7) out_ += static_cast<char>(rest | 0x80);
      out_ += static_cast<char>(rest);
    }
  }
  template <class Rep, class Period>
  void Put(const std::chrono::duration<Rep, Period>& duration) {
    Put(duration.count());
  }
  template <class T>
  void Put(const std::vector<T>& items) {
    Put(items.size());
    for (const T& item : items) Put(item);
  }
  void Put(const std::optional<Revision>& revision) {
    (*this)(revision.has_value(), revision.value_or(0));
  }
  void Put(const std::string& text) {
    Put(text.size());
    out_ += text;
  }
  void Put(const KeyRange& range) {
    if (core::IsSingleKey(range)) return (*this)(RangeShape::kKey, range.first());
    if (!range.limit()) return (*this)(RangeShape::kFrom, range.first());
    if (range == KeyRange::Prefix(range.first()))
      return (*this)(RangeShape::kPrefix, range.first());
    (*this)(RangeShape::kBetween, range.first(), *range.limit());
  }

  std::string& out_;
};

class Reader {
 public:
  explicit Reader(std::string_view& in) : in_(in) {}

  bool ok() const { return ok_; }
  template <class... T>
  void operator()(T&... fields) {
    (Get(fields), ...);
  }

 private:
  std::uint64_t Number() {
    std::uint64_t number = 0;
    for (int shift = 0; shift < 64 && !in_.empty(); shift += 7) {
      const auto byte = static_cast<unsigned char>(in_.front());
      in_.remove_prefix(1);
      if (shift == 63 && byte > 1) break;
      number |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return number;
    }
    ok_ = false;
    return 0;
  }
  std::uint64_t NumberUpTo(std::uint64_t most) {
    const std::uint64_t number = Number();
    ok_ &= number <= most;
    return ok_ ? number : 0;
  }

  template <class T>
  void Get(T& value) {
    if constexpr (std::is_class_v<T>) {
      Fields(*this, value);
    } else if constexpr (std::is_enum_v<T> && !kIs<T, LeaseId>) {
      value = static_cast<T>(NumberUpTo(static_cast<std::uint64_t>(Last(T()))));
    } else {
      value = static_cast<T>(Number());
    }
  }
  template <class Rep, class Period>
  void Get(std::chrono::duration<Rep, Period>& duration) {
    using Unit = std::chrono::duration<Rep, Period>;
    duration = Unit(static_cast<Rep>(NumberUpTo(Unit(kLongestDuration).count())));
  }
  template <class T>
  void Get(std::vector<T>& items) {
    // Each watch costs the master far more than its few bytes.
    const std::size_t most = kIs<T, WatchPosition> ? kMaxWatches : in_.size();
    for (std::uint64_t left = NumberUpTo(most); left > 0 && ok_; --left) {
      Get(items.emplace_back());
    }
  }
  void Get(std::optional<Revision>& revision) {
    const bool present = Number() != 0;
    const auto number = static_cast<Revision>(Number());
    if (present) revision = number;
  }
  void Get(std::string& text) {
    const std::uint64_t size = Number();
    ok_ &= size <= in_.size();
    if (!ok_) return;
    text = in_.substr(0, size);
    in_.remove_prefix(size);
  }
  void Get(KeyRange& range) {
    RangeShape shape{};
    std::string first;
    std::string limit;
    (*this)(shape, first);
    if (shape == RangeShape::kKey) range = KeyRange::Key(first);
    if (shape == RangeShape::kPrefix) range = KeyRange::Prefix(first);
    if (shape == RangeShape::kFrom) range = KeyRange::From(first);
    if (shape != RangeShape::kBetween) return;
    Get(limit);
    range = KeyRange::Between(first, limit);
  }

  std::string_view& in_;
  bool ok_ = true;
};

constexpr std::pair<int, absl::StatusCode> kRefusals[] = {
    {kBadRequest, absl::StatusCode::kInvalidArgument},
    {kContentTooLarge, absl::StatusCode::kInvalidArgument},
    {kUnauthorized, absl::StatusCode::kUnauthenticated},
    {kRequestTimeout, absl::StatusCode::kUnavailable},
    {kConflict, absl::StatusCode::kAlreadyExists},
    {kGone, absl::StatusCode::kNotFound},
    {kPreconditionFailed, absl::StatusCode::kDataLoss},
    {kPreconditionRequired, absl::StatusCode::kAborted},
    {kInsufficientStorage, absl::StatusCode::kResourceExhausted}};

}  // namespace

template <class T>
void Encode(const T& message, std::string& out) {
  Writer writer(out);
  writer(message);
}

template <class T>
bool Decode(std::string_view& in, T& message) {
  Reader reader(in);
  reader(message);
  return reader.ok();
}

#define MUSTER_MESSAGE(T)                       \
  template void Encode(const T&, std::string&); \
  template bool Decode(std::string_view&, T&)
MUSTER_MESSAGE(CallHeader);
MUSTER_MESSAGE(AnswerHeader);
MUSTER_MESSAGE(ReadCall);
MUSTER_MESSAGE(CommitCall);
MUSTER_MESSAGE(GrantCall);
MUSTER_MESSAGE(RefreshCall);
MUSTER_MESSAGE(RevokeCall);
MUSTER_MESSAGE(TimeToLiveCall);
MUSTER_MESSAGE(LeaveCall);
MUSTER_MESSAGE(PollCall);
MUSTER_MESSAGE(ListResult);
MUSTER_MESSAGE(TxnResult);
MUSTER_MESSAGE(Lease);
MUSTER_MESSAGE(LeaseInfo);
MUSTER_MESSAGE(PollAnswer);
MUSTER_MESSAGE(core::Nothing);
#undef MUSTER_MESSAGE

std::string JobTag(std::string_view job) {
  constexpr std::size_t kLongest = 1'024;
  return absl::BytesToHexString({job.data(), std::min(job.size(), kLongest)});
}

Response ToRefusal(const absl::Status& status) {
  for (const auto& [code, status_code] : kRefusals) {
    if (status_code == status.code()) return Refusal(code, core::MessageOf(status));
  }
  return Refusal(kBadRequest, core::MessageOf(status));
}

std::string ReasonOf(std::string_view body) {
  std::string why(body.substr(0, std::min<std::size_t>(body.find('\n'), 2'000)));
  std::replace_if(
      why.begin(), why.end(), [](char c) { return !absl::ascii_isprint(c); }, '?');
  return why;
}

absl::Status FromRefusal(int code, std::string_view body) {
  const std::string why = ReasonOf(body);
  if (code == kGone) return core::LeaseLostError(why);
  if (code == kPreconditionFailed) return core::StoreResetError(why);
  for (const auto& [known, status_code] : kRefusals) {
    if (known == code) return absl::Status(status_code, why);
  }
  return absl::FailedPreconditionError(absl::StrCat(why, " (HTTP ", code, ")"));
}

}  // namespace muster::http
