#include <gtest/gtest.h>

#include <filesystem>

#include "support/process.h"
#include "support/temp_dir.h"

namespace muster::test {
namespace {

// Checks a tree whose only file has this one include.
RunResult CheckLayers(const std::string& file, const std::string& header) {
  const TempDir tree;
  for (const char* folder :
       {"include/muster", "src/base", "src/http", "src/process", "src/store", "src/etcd",
        "src/launch", "src/recipes", "src/rendezvous", "src/novel"}) {
    std::filesystem::create_directories(tree / folder);
  }
  tree.Write(file, "// A comment.\n#include " + header + "\n");
  return Run({CHECK_LAYERS_PATH, tree.path()});
}

TEST(Layers, IncludesMayRunDown) {
  EXPECT_EQ(CheckLayers("src/launch/a.cc", "\"rendezvous/b.h\"").exit_code, 0);
  EXPECT_EQ(CheckLayers("src/etcd/a.cc", "<grpcpp/grpcpp.h>").exit_code, 0);
  EXPECT_EQ(CheckLayers("include/muster/master.h", "\"muster/store.h\"").exit_code, 0);
}

TEST(Layers, AnyOtherIncludeFailsWithItsLine) {
  const std::pair<std::string, std::string> kFaults[] = {
      {"src/store/a.cc", "\"rendezvous/b.h\""},
      {"src/store/a.h", "\"muster/launcher.h\""},
      {"src/store/a.cc", "\"../launch/b.h\""},
      {"src/base/a.cc", "\"store/b.h\""},
      {"src/http/a.cc", "\"muster/store.h\""},
      {"src/process/a.cc", "\"store/b.h\""},
      {"src/recipes/a.cc", "\"rendezvous/b.h\""},
      {"src/rendezvous/a.cc", "<grpcpp/grpcpp.h>"},
      {"src/etcd/a.cc", "<event2/event.h>"},
      {"src/novel/a.cc", "\"store/b.h\""},
      {"include/muster/store.h", "\"muster/master.h\""},
      {"include/muster/store.h", "\"store/b.h\""},
  };
  for (const auto& [file, header] : kFaults) {
    const RunResult result = CheckLayers(file, header);
    EXPECT_EQ(result.exit_code, 1) << file << " includes " << header;
    EXPECT_TRUE(result.err.starts_with(file + ":2: ")) << result;
  }
}

}  // namespace
}  // namespace muster::test
