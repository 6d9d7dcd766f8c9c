// Writes and reads the messages of wire.h.
#pragma once

#include <chrono>
#include <concepts>
#include <memory>
#include <type_traits>

#include "embedded/wire.h"
#include "store/keys.h"
#include "store/txn.h"

namespace muster::embedded {

template <class T, class Wanted>
concept Is = std::same_as<std::remove_const_t<T>, Wanted>;

// The one list of each message's fields, for writing and for reading. `Rare` fields are sent only
// if one of them is set, and must come just before a field that always is.
void Fields(auto& io, Is<CallHeader> auto& m) { io(m.client, m.epoch); }
void Fields(auto& io, Is<AnswerHeader> auto& m) { io(m.epoch, m.receipts); }
void Fields(auto& io, Is<KeyValue> auto& m) {
  io(m.key, m.value, m.create_revision, m.mod_revision, m.version, m.lease);
}
void Fields(auto& io, Is<Query> auto& m) {
  io.Rare(m.min_create_revision, m.max_mod_revision, m.min_mod_revision);
  io(m.limit, m.sort_by, m.order, m.keys_only, m.count_only, m.max_create_revision);
}
void Fields(auto& io, Is<Condition> auto& m) {
  io(m.range, m.field, m.relation, m.value, m.number);
}
void Fields(auto& io, Is<Op> auto& m) {
  io.Rare(m.ignore_value, m.ignore_lease, m.txn);
  io(m.kind, m.range, m.value, m.lease, m.previous, m.query);
}
void Fields(auto& io, Is<Txn> auto& m) { io(m.when, m.then, m.otherwise); }
void Fields(auto& io, Is<OpResult> auto& m) {
  io.Rare(m.succeeded, m.results);
  io(m.kvs, m.count, m.more, m.deleted);
}
void Fields(auto& io, Is<TxnResult> auto& m) { io(m.succeeded, m.results, m.revision); }
void Fields(auto& io, Is<ListResult> auto& m) { io(m.kvs, m.more, m.revision, m.count); }
void Fields(auto& io, Is<Lease> auto& m) { io(m.id, m.ttl); }
void Fields(auto& io, Is<LeaseInfo> auto& m) { io(m.lease, m.remaining, m.keys); }
void Fields(auto& io, Is<Event> auto& m) {
  io.Rare(m.previous);
  io(m.type, m.kv);
}
void Fields(auto& io, Is<ReadCall> auto& m) {
  io.Rare(m.revision);
  io(m.range, m.query);
}
void Fields(auto& io, Is<CommitCall> auto& m) { io(m.txn, m.write, m.since, m.finished); }
void Fields(auto& io, Is<GrantCall> auto& m) { io(m.lease); }
void Fields(auto& io, Is<RefreshCall> auto& m) { io(m.id); }
void Fields(auto& io, Is<RevokeCall> auto& m) { io(m.id); }
void Fields(auto& io, Is<TimeToLiveCall> auto& m) { io(m.id, m.keys); }
void Fields(auto& io, Is<WatchPosition> auto& m) {
  io.Rare(m.previous);
  io(m.range, m.after);
}
void Fields(auto& io, Is<WatchNews> auto& m) { io(m.compacted, m.through, m.events); }
void Fields(auto& io, Is<PollAnswer> auto& m) { io(m.revision, m.news); }
void Fields(auto& io, Is<PollCall> auto& m) { io(m.watches, m.wait); }
template <class T>
void Fields(auto& /*io*/, T& /*m*/) requires std::is_empty_v<T> {}

// etcd's longest TTL, which leaves room to convert and add.
inline constexpr std::chrono::seconds kLongestDuration{9'000'000'000};
// A client counts at least 32 bytes of the body for each.
inline constexpr std::size_t kMaxWatches = http::kMaxBodyBytes / 32;

// It comes before rare fields. No number begins so, and so a peer that does not know them refuses.
inline constexpr std::string_view kRareMark = "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff";

// A key or a prefix is sent once, not as both ends of its range.
enum class RangeShape { kKey, kPrefix, kFrom, kBetween };

constexpr RangeShape Last(RangeShape) { return RangeShape::kBetween; }
constexpr SortBy Last(SortBy) { return SortBy::kValue; }
constexpr Order Last(Order) { return Order::kDescending; }
constexpr Condition::Field Last(Condition::Field) { return Condition::Field::kLease; }
constexpr Condition::Relation Last(Condition::Relation) { return Condition::Relation::kGreater; }
constexpr Op::Kind Last(Op::Kind) { return Op::Kind::kTxn; }
constexpr Event::Type Last(Event::Type) { return Event::Type::kDelete; }

class Writer {
 public:
  explicit Writer(std::string& out) : out_(out) {}

  template <class... T>
  void operator()(const T&... fields) {
    (Put(fields), ...);
  }
  void Rare(const auto&... fields) {
    if (!(IsSet(fields) || ...)) return;
    out_ += kRareMark;
    (*this)(fields...);
  }

 private:
  static bool IsSet(const auto& field) { return static_cast<bool>(field); }
  static bool IsSet(const std::vector<OpResult>& results) { return !results.empty(); }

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
  void Put(const std::optional<KeyValue>& kv) { kv ? (*this)(true, *kv) : Put(false); }
  void Put(const std::shared_ptr<const Txn>& txn) { txn ? (*this)(true, *txn) : Put(false); }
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
  // Messages nest only through these. The innermost transaction's steps and their queries add two.
  void Rare(auto&... fields) {
    if (!in_.starts_with(kRareMark)) return;
    in_.remove_prefix(kRareMark.size());
    ok_ &= ++depth_ <= core::kMaxNesting + 2;
    if (ok_) (*this)(fields...);
    --depth_;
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
    } else if constexpr (std::is_enum_v<T> && !Is<T, LeaseId>) {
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
    const std::size_t most = Is<T, WatchPosition> ? kMaxWatches : in_.size();
    for (std::uint64_t left = NumberUpTo(most); left > 0 && ok_; --left) {
      Get(items.emplace_back());
    }
  }
  void Get(std::optional<Revision>& revision) {
    const bool present = Number() != 0;
    const auto number = static_cast<Revision>(Number());
    if (present) revision = number;
  }
  void Get(std::optional<KeyValue>& kv) {
    if (Number() != 0) Get(kv.emplace());
  }
  void Get(std::shared_ptr<const Txn>& nested) {
    if (Number() == 0) return;
    auto txn = std::make_shared<Txn>();
    Get(*txn);
    nested = std::move(txn);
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
  int depth_ = 0;
};

template <class T>
void Encode(const T& message, std::string& out) {
  Writer writer(out);
  writer(message);
}

// Removes what it reads, or returns false.
template <class T>
bool Decode(std::string_view& in, T& message) {
  Reader reader(in);
  reader(message);
  return reader.ok();
}

}  // namespace muster::embedded
