#include "fixture.h"

namespace muster::test {
namespace {

TEST(RecipeExamples, TwoWorkersFindEachOther) {
  const TestEtcd etcd;
  Process first({EXAMPLES_REGISTRY_PATH, etcd.url(), "a:1", "2"});
  Process second({EXAMPLES_REGISTRY_PATH, etcd.url(), "b:2", "2"});
  for (Process* worker : {&first, &second}) {
    EXPECT_EQ(worker->Wait(), 0) << worker->err();
    EXPECT_EQ(worker->out(), "worker 0 is at a:1\nworker 1 is at b:2\n");
  }
}

TEST(RecipeExamples, TwoCandidatesLeadInTurn) {
  const TestEtcd etcd;
  Process first({EXAMPLES_ELECTION_PATH, etcd.url(), "a"});
  ASSERT_TRUE(first.WaitForOut("step 1 by a")) << first.err();
  EXPECT_EQ(OutputOf(test::Run({EXAMPLES_ELECTION_PATH, etcd.url(), "b"})),
            "step 1 by b\nstep 2 by b\nstep 3 by b\n");
  EXPECT_EQ(first.Wait(), 0);
  EXPECT_EQ(Must(Must(Connect(etcd.url())).Get("checkpoint")).kv.value().value, "step 3 by b");
}

}  // namespace
}  // namespace muster::test
