// The parts that need no store: codecs, names and ranks.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "absl/strings/escaping.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/names.h"
#include "rendezvous/format/records.h"
#include "rendezvous/protocol/decision.h"
#include "rendezvous/protocol/ranks.h"

namespace muster::rendezvous {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Codec : public ::testing::Test {
 protected:
  template <class Record>
  absl::StatusOr<Record> Read(const std::string& bytes) {
    return Decode<Record>({}, {.key = "key", .value = bytes});
  }

  template <class Record>
  void CheckRecord(const Record& record) {
    const std::string bytes = Encode(record);
    EXPECT_EQ(Encode(Read<Record>(bytes).value()), bytes);
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      std::string flipped = bytes;
      flipped[i] ^= 0x10;
      EXPECT_THAT(Read<Record>(flipped).status().ToString(), HasSubstr("\"key\""));
      EXPECT_TRUE(absl::IsDataLoss(Read<Record>(bytes.substr(0, i)).status()));
    }
    // Nonsense under a right checksum is read as something, or refused, and never trusted for a
    // size.
    std::mt19937_64 random(1);
    for (int i = 0; i < 2000; ++i) {
      Writer out;
      for (int field = 0; field < 24; ++field)
        out.Number(random() >> random() % 64 >> 62 * (i % 2));
      const absl::Status status = Read<Record>(out.Frame(bytes[3], bytes[2])).status();
      EXPECT_TRUE(status.ok() || absl::IsDataLoss(status)) << status;
    }
  }
};

const State kState{.lineage = 9,
                   .generation = 2,
                   .phase = Phase::kSealed,
                   .last_sealed = 2,
                   .settings = {2, 4},
                   .restarts = 1,
                   .max_restarts = 3,
                   .retention_seconds = 300,
                   .events = 4,
                   .cause = {.kind = Cause::Kind::kPeerLeft, .peer = "b"},
                   .members = RevisionList({12, 10, 15})};

TEST_F(Codec, EveryRecordSurvivesAndDamageIsFound) {
  CheckRecord(kState);
  CheckRecord(MemberRecord{.incarnation = ~0ULL, .settings = {1, 2}, .rank = 1, .value = "v"});
  CheckRecord(Roster{.read_at = 7, .peers = {{"a", 0, ""}, {"b", 1, "\xff"}}});
  CheckRecord(Refusals{{absl::InvalidArgumentError("no"), RevisionList({5})}});
  CheckRecord(JoinProgress{3, {.present = 1, .names = {"a"}, .missing = {"b"}, .gone = {"c"}}});
  CheckRecord(LogEntry{1, {.time = std::chrono::system_clock::now(), .kind = "round"}});
  CheckRecord(Note{"note"});
  CheckRecord(WorkerFailure{.node = "a", .exit_code = -1, .stderr_tail = "tail"});
  CheckRecord(PastRound{.generation = 2, .cause = RestartCause{.node = "a"}});
  CheckRecord(WorkerActivity{.rank = 3, .detail = "barrier", .node = "a"});
  CheckRecord(Stacks{{{{0, 2}, "here"}}});
  CheckRecord(Pauses{.total = Duration(5)});
  CheckRecord(Gathered{.values = {"x", ""}});
}

TEST_F(Codec, TheStoredFormatIsAsDocumented) {
  const std::string bytes = Encode(kState);
  EXPECT_EQ(absl::BytesToHexString(bytes.substr(0, bytes.size() - 4)),
            "6d750153"
            "09010201020002040001"
            "03ac0204"
            "0201620000"
            "030a034201"
            "000000"
            "000000");
}

TEST_F(Codec, TheChecksumIsCrc32) {
  EXPECT_EQ(absl::BytesToHexString(Checksum("123456789")), "2639f4cb");
}

TEST_F(Codec, SkipsFieldsThatALaterReleaseAppends) {
  EXPECT_EQ(Read<Note>(Writer().Text("note").Number(7).Frame('N')).value().message, "note");
}

TEST_F(Codec, EachKindHasItsOwnNewestVersion) {
  EXPECT_THAT(Read<Note>(Writer().Text("").Frame('N', 2)).status().ToString(),
              HasSubstr("reads only up to 1: upgrade"));
  EXPECT_THAT(Read<Roster>(Writer().Frame('R', 3)).status().ToString(),
              HasSubstr("reads only up to 2: upgrade"));
  EXPECT_THAT(Read<Roster>(Writer().Frame('R', 1)).status().ToString(),
              HasSubstr("muster did not write it"));
}

TEST_F(Codec, LargeValuesThatAreAlikePackAsOne) {
  std::mt19937 random(1);
  std::string value(60'000, ' ');
  for (char& byte : value) byte = static_cast<char>(random());
  EXPECT_LT(Encode(Gathered{.values = std::vector(64, value)}).size(), 2 * value.size());
}

TEST_F(Codec, RefusesARosterThatInflatesPastItsLimit) {
  const Roster huge{.peers = std::vector(1100, Peer{"n", 0, std::string(64 << 10, 'v')})};
  EXPECT_THAT(Read<Roster>(Encode(huge)).status().ToString(), HasSubstr("past its limit"));
}

TEST(RevisionLists, HoldAnySpreadAndTakeTenBitsForEachOfAThousand) {
  std::mt19937_64 random(1);
  for (int width = 1; width <= 60; ++width) {
    std::vector<Revision> revisions(1 + random() % 40);
    for (Revision& revision : revisions) revision = 1000 + (random() >> (64 - width));
    const RevisionList list(revisions);
    for (int i = 0; i < list.size(); ++i) ASSERT_EQ(list.at(i), revisions[i]);
    EXPECT_FALSE(list.Find(999));
  }
  std::vector<Revision> joins(1024);
  std::iota(joins.begin(), joins.end(), 5'000'000);
  std::shuffle(joins.begin(), joins.end(), random);
  EXPECT_LE(Writer().Revisions(RevisionList(joins)).Frame('S').size(), 1280 + 16);
}

TEST(Names, SortNaturally) {
  const std::vector<std::string> sorted = {"",
                                           "9",
                                           "10",
                                           "n",
                                           "n007",
                                           "n07",
                                           "n7",
                                           "n7a",
                                           "n8",
                                           "n66",
                                           "n99999999999999999999",
                                           "n100000000000000000000",
                                           "r2-n9",
                                           "r2-n10",
                                           "r10-n1",
                                           "\xff"};
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    for (std::size_t j = 0; j < sorted.size(); ++j) {
      EXPECT_EQ(NaturalLess(sorted[i], sorted[j]), i < j) << sorted[i] << " " << sorted[j];
    }
  }
}

TEST(Names, AreEscapedInKeysAndInMessages) {
  for (int byte = 0; byte < 256; ++byte) {
    const std::string name = "a" + std::string(1, static_cast<char>(byte));
    EXPECT_EQ(Unescape(Escape(name)), name);
    EXPECT_EQ(Escape(name).find('/'), std::string::npos);
  }
  for (const char* foreign : {"", "%", "%2", "%2f", "%41", "a b"}) EXPECT_FALSE(Unescape(foreign));
  EXPECT_EQ(ShowList({"a", "\033[2J"}, 5), "a, \"\\x1b[2J\" and 3 more");
}

TEST(JobSizes, AreParsedAsPeopleTypeThem) {
  EXPECT_EQ(ParseJobSize("4").value().max_peers, 4);
  EXPECT_EQ(ParseJobSize(" 2 : 8 ").value().min_peers, 2);
  for (const std::string bad : {"", "0", "-1", "2:", ":2", "4:2", "1:2:3", "2.5", "32769", "two"}) {
    EXPECT_THAT(ParseJobSize(bad).status().ToString(), HasSubstr("\"" + bad + "\""));
  }
}

TEST(Decisions, AMarkOfAnEarlierRoundDoesNotCompleteThisOne) {
  const State state{.generation = 2,
                    .phase = Phase::kSealed,
                    .last_sealed = 2,
                    .settings = {1, 1},
                    .members = RevisionList({10}),
                    .revision = 20};
  const MasterOptions options;
  const Refusals refusals;
  const RanksByName last_round = {{"a", 0}};
  MemberTable table;
  table.members["a"] = {.name = "a", .record = {.run = 1, .generation = 2}, .revision = 10};
  const auto decide = [&](Revision marked) {
    table.finished[0] = marked;
    return Decide({options, state, refusals, table, last_round, absl::OkStatus(), {}, {}});
  };
  EXPECT_TRUE(std::holds_alternative<decision::Wait>(decide(9)));
  EXPECT_TRUE(std::holds_alternative<decision::End>(decide(21)));
}

std::vector<std::string> Ranked(const std::vector<Member>& members, const RanksByName& previous,
                                RankOrder order = RankOrder::kStable) {
  std::vector<const Member*> pointers;
  for (const Member& member : members) pointers.push_back(&member);
  std::vector<std::string> names;
  for (const Member* member : AssignRanks(pointers, order, previous)) names.push_back(member->name);
  return names;
}

TEST(Ranks, FollowRequestThenAddressThenLastRankThenHostThenName) {
  const std::vector<Member> members = {{"a", {.address = "4"}},
                                       {"asks", {.rank = 1, .address = "5"}},
                                       {"b", {.address = "1"}},
                                       {"host", {.hosts_store = true, .address = "3"}},
                                       {"old", {.address = "2"}}};
  EXPECT_THAT(Ranked(members, {{"old", 0}, {"asks", 4}}, RankOrder::kAddress),
              ElementsAre("b", "asks", "old", "host", "a"));
  std::vector<Member> plain = members;
  for (Member& member : plain) member.record.address.clear();
  EXPECT_THAT(Ranked(plain, {{"old", 0}, {"asks", 4}}),
              ElementsAre("old", "asks", "host", "a", "b"));
}

TEST(Ranks, ARequestAboveTheRoundsSizeFillsAHole) {
  EXPECT_THAT(Ranked({{"a", {.rank = 3}}, {"b", {.rank = 2}}, {"c", {.rank = 0}}}, {}),
              ElementsAre("c", "a", "b"));
}

}  // namespace
}  // namespace muster::rendezvous
