// scripts/test-slurm and scripts/test-kubernetes run the examples, so the pages must show those.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "support/temp_dir.h"

namespace muster::test {
namespace {

TEST(SchedulerPages, QuoteEachExampleWhole) {
  for (const std::string scheduler : {"slurm", "kubernetes"}) {
    const std::string page = ReadFile(SOURCE_PATH "/docs/" + scheduler + ".md");
    for (const auto& file :
         std::filesystem::directory_iterator(SOURCE_PATH "/examples/" + scheduler)) {
      EXPECT_THAT(page, testing::HasSubstr(ReadFile(file.path()) + "```")) << file;
    }
  }
}

}  // namespace
}  // namespace muster::test
