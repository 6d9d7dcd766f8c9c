#include "base/text.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/status.h"
#include "store/keys.h"
#include "store/view.h"

namespace muster::core {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Text, DurationsAsPeopleTypeThem) {
  const std::vector<std::pair<const char*, Duration>> cases = {
      {"30", 30s},      {"30s", 30s}, {"500ms", 500ms}, {"1m30s", 90s},  {" 2H\r\n", 2h},
      {"1.5", 1'500ms}, {"7d", 168h}, {"0", 0ms},       {".25s", 250ms}, {"0.0001", 1ms}};
  for (const auto& [text, expected] : cases) EXPECT_EQ(ParseDuration(text).value(), expected);
}

TEST(Text, ABadDurationIsQuoted) {
  for (const char* text : {"", "s", "-1", "1m30", "1,5", "1e3", "1..2", "ten", "99999999999999d"}) {
    EXPECT_THAT(MessageOf(ParseDuration(text).status()), HasSubstr(Quote(text))) << text;
  }
}

TEST(Text, QuotingLeavesNoControlCharactersAndIsBounded) {
  EXPECT_EQ(Quote("a\"\n\x1b[2J\xff"), R"("a\"\n\x1b[2J\xff")");
  EXPECT_LT(Quote(std::string(1 << 20, 'x')).size(), 300);
}

TEST(Keys, APrefixEndsAtTheNextKeyThatLacksIt) {
  EXPECT_EQ(KeyRange::Prefix("a").limit(), "b");
  EXPECT_EQ(KeyRange::Prefix("a\xff\xff").limit(), "b");
  EXPECT_EQ(KeyRange::Prefix("\x7f").limit(), "\x80");
  EXPECT_EQ(KeyRange::Prefix("\xff").limit(), std::nullopt);
  EXPECT_EQ(KeyRange::Prefix("").limit(), std::nullopt);
}

TEST(Keys, Subtract) {
  const KeyRange hole = KeyRange::Prefix("m");
  EXPECT_THAT(Subtract(KeyRange::Prefix(""), hole),
              ElementsAre(KeyRange::Between("", "m"), KeyRange::From("n")));
  EXPECT_THAT(Subtract(KeyRange::Between("a", "n"), hole),
              ElementsAre(KeyRange::Between("a", "m")));
  EXPECT_THAT(Subtract(KeyRange::Key("mm"), hole), ElementsAre());
  EXPECT_THAT(Subtract(KeyRange::Key("n"), hole), ElementsAre(KeyRange::Key("n")));
}

TEST(View, NoRangeLeavesIt) {
  const View view = View().WithDirectory("./d/");
  EXPECT_EQ(view.ToStore("../k"), "/d/k");
  EXPECT_EQ(view.ToStore(KeyRange::Prefix("/")), KeyRange::Prefix("/d/"));
  EXPECT_EQ(view.ToStore(KeyRange::From("k")), KeyRange::Between("/d/k", "/d0"));
  EXPECT_EQ(view.ToStore(KeyRange::Prefix("\xff")), KeyRange::Between("/d/\xff", "/d0"));
  EXPECT_EQ(view.WithPrefix("/p/").ToStore("/k"), "/d/p//k");
}

}  // namespace
}  // namespace muster::core
