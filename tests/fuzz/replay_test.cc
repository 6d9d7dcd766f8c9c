// Runs the fuzz targets without a fuzzer.
#include <gtest/gtest.h>

#include <filesystem>
#include <random>

#include "support/temp_dir.h"
#include "target.h"

namespace muster::fuzz {

void PrintTo(const Target& target, std::ostream* stream) { *stream << target.name; }

namespace {

class Replay : public testing::TestWithParam<Target> {
 protected:
  static void Check(const std::string& input) {
    EXPECT_NO_THROW(GetParam().run(input)) << testing::PrintToString(input);
  }
};

INSTANTIATE_TEST_SUITE_P(, Replay, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

TEST_P(Replay, SeedsTheirDamagedCopiesAndFinds) {
  std::mt19937 random(1);
  for (const std::string& seed : GetParam().seeds) {
    EXPECT_TRUE(GetParam().run(seed)) << testing::PrintToString(seed);
    for (std::size_t size = 0; size < seed.size(); ++size) {
      Check(seed.substr(0, size));
      std::string changed = seed;
      changed[size] = static_cast<char>(random());
      Check(changed);
    }
  }
  const std::filesystem::path finds = std::filesystem::path(FINDS_PATH) / GetParam().name;
  if (!exists(finds)) return;
  for (const auto& find : std::filesystem::directory_iterator(finds)) {
    SCOPED_TRACE(find.path());
    Check(test::ReadFile(find.path()));
  }
}

TEST(Finds, EachBelongsToATarget) {
  const std::vector<Target> targets = AllTargets();
  for (const auto& folder : std::filesystem::directory_iterator(FINDS_PATH)) {
    const auto owns = [&](const Target& target) { return target.name == folder.path().filename(); };
    EXPECT_TRUE(std::any_of(targets.begin(), targets.end(), owns)) << folder.path();
  }
}

}  // namespace
}  // namespace muster::fuzz
