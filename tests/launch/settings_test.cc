// Command lines and environments as people write them. Nothing here looks up or dials a name.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "launch/config/settings.h"
#include "launch/roster.h"
#include "support/temp_dir.h"

namespace muster::launch {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using Words = std::vector<std::string>;

Words Split(const std::string& line) { return absl::StrSplit(line, ' ', absl::SkipEmpty()); }

absl::StatusOr<LaunchSettings> Parse(const std::string& variables, const std::string& line) {
  Environment env;
  for (const std::string& word : Split(variables))
    env[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  env.emplace("CUDA_VISIBLE_DEVICES", "");  // Whatever this machine has.
  return ParseLaunchSettings(Split(line), env, {{"log-level", "LEVEL"}});
}

// The options that differ from those of a bare command.
std::string Summary(const LaunchOptions& o) {
  Words parts;
  const auto add = [&](bool differs, const std::string& text) {
    if (differs) parts.push_back(text);
  };
  const auto seconds = [](Duration d) { return std::to_string(d.count() / 1000); };
  add(!o.store_url.empty(), o.store_url);
  add(o.node.job != "default", "job=" + o.node.job);
  add(o.node.max_peers != 1,
      "nodes=" + std::to_string(o.node.min_peers) + ":" + std::to_string(o.node.max_peers));
  add(o.node_rank.has_value(), "rank=" + std::to_string(o.node_rank.value_or(0)));
  add(o.workers != 1, "workers=" + std::to_string(o.workers));
  add(o.node.max_restarts != 3, "restarts=" + std::to_string(o.node.max_restarts));
  add(!o.node.name.empty(), "name=" + o.node.name);
  add(!o.node.expected.empty(), "expect=" + absl::StrJoin(o.node.expected, ","));
  add(!o.node.address.empty(), "host=" + o.node.address);
  add(o.node.order == RankOrder::kAddress, "by-address");
  add(!o.devices.empty(), o.device_kind + "=" + absl::StrJoin(o.devices, ","));
  add(!o.log_dir.empty(), "logs=" + o.log_dir);
  add(!o.console.show_stdout, "no-stdout");
  add(!o.console.local_ranks.empty(), "show=" + absl::StrJoin(o.console.local_ranks, ","));
  add(o.role != "default", "role=" + o.role);
  add(o.join_timeout != 600s, "join=" + seconds(o.join_timeout));
  add(o.node.last_call != 10s, "last-call=" + seconds(o.node.last_call));
  add(o.node.heartbeat_ttl != 10s, "ttl=" + seconds(o.node.heartbeat_ttl));
  add(o.grace_period != 10s, "grace=" + seconds(o.grace_period));
  add(o.outage_limit != 300s, "outage=" + seconds(o.outage_limit));
  add(o.argv != Words{"python3", "-u", "t.py"}, "| " + absl::StrJoin(o.argv, " "));
  return absl::StrJoin(parts, " ");
}

struct Case {
  std::string variables, line, expected;
};

const std::string kSlurm =
    "SLURM_JOB_ID=4100 SLURM_NNODES=3 SLURM_NODEID=1 SLURM_JOB_NODELIST=gpu[08-10] "
    "SLURM_STEP_NUM_NODES=3 ";
const std::string kPod = "KUBERNETES_SERVICE_HOST=api POD_NAMESPACE=ml ";

void ExpectSummaries(const std::vector<Case>& cases,
                     std::string (*summary)(const LaunchOptions&) = Summary) {
  for (const auto& [variables, line, expected] : cases) {
    const auto settings = Parse(variables, line);
    EXPECT_EQ(settings.ok() ? summary(settings->options) : settings.status().ToString(), expected)
        << variables << " " << line;
  }
}

TEST(Settings, UsualCommandLines) {
  ExpectSummaries({
      // muster
      {"", "--nproc-per-node 4 -- ./train --lr 1", "workers=4 | ./train --lr 1"},
      {"MUSTER_MASTER=etcd://e:2379", "--job j --nnodes 2:4 --ttl 5 --stop-in-doubt -- t.py",
       "etcd://e:2379 job=j nodes=2:4 ttl=5 outage=0"},
      {"PET_RDZV_ID=j\r PET_LOG_DIR=L\r\n PET_ROLE=r\r PET_RDZV_ENDPOINT=a\r "
       "PET_RDZV_BACKEND=c10d\r",
       "t.py", "a:29400 job=j logs=L role=r"},
      // torchrun
      {"MUSTER_MASTER=etcd://e:2379", "--standalone --nnodes=1 --nproc_per_node=8 t.py --nnodes 9",
       "memory:// workers=8 | python3 -u t.py --nnodes 9"},
      {"", "--nproc_per_node=2 --master_port=29501 t.py", "workers=2"},
      {"", "--nnodes=2 --node_rank=1 --master_addr=n0 --master_port=1234 --nproc_per_node=8 t.py",
       "n0:1234 nodes=2:2 rank=1 workers=8"},
      {"", "--nnodes 2 --node-rank 0 --master-addr fd00::1 t.py",
       "[fd00::1]:29500 nodes=2:2 rank=0"},
      {"", "--nnodes=1:4 --max-restarts=5 --rdzv-id=42 --rdzv-backend=c10d --rdzv-endpoint=n0 t.py",
       "n0:29400 job=42 nodes=1:4 restarts=5"},
      {"", "--rdzv-backend=c10d --rdzv-endpoint=localhost:0 --nproc-per-node=2 t.py",
       "memory:// workers=2"},
      {"",
       "--nnodes 4 --rdzv_id j --rdzv_backend etcd-v2 --rdzv_endpoint e1,e2:23 --rdzv_conf "
       "join_timeout=900,last_call_timeout=5,read_timeout=60 t.py",
       "etcd://e1:2379,e2:23 job=j nodes=4:4 join=900 last-call=5"},
      {"PYTHON_EXEC=/env/python", "-m --monitor-interval 5 pkg.train -x",
       "| /env/python -u -m pkg.train -x"},
      {"", "--no-python --role trainer --shutdown-timeout 30 --local_addr n3 t.py",
       "host=n3 role=trainer grace=30 | t.py"},
      {"", "--log-dir L -r 3 -t 2 --local-ranks-filter 0,2 t.py", "logs=L no-stdout show=0,2"},
      {"CUDA_VISIBLE_DEVICES=4,5,6", "--nproc-per-node gpu t.py", "workers=3"},
      {"PET_NNODES=8 PET_MAX_RESTARTS=0 PET_RDZV_ENDPOINT=a:1", "--nnodes 2 --master_addr b t.py",
       "b:29500 nodes=2:2 restarts=0"},
      // Paddle
      {"", "--gpus 0,1,2,3 --log_dir log --log_level INFO t.py", "workers=4 gpus=0,1,2,3 logs=log"},
      {"CUDA_VISIBLE_DEVICES=4,5,6", "--devices=5,6 t.py", "workers=2 gpus=1,2"},
      {"", "--master=n0:8090 --nnodes=2 --rank=-1 --sort_ip True --xpus 0 t.py",
       "n0:8090 nodes=2:2 by-address xpus=0"},
      {"",
       "--master etcd://e:2379 --nnodes 2:4 --job_id j --max_restart 9 --elastic_level 1 "
       "--elastic_timeout 30 --run_mode collective t.py",
       "etcd://e:2379 job=j nodes=2:4 restarts=9 last-call=30"},
      {"", "--ips a,b --host b --elastic_level -1 t.py",
       "a:6070 nodes=2:2 rank=1 restarts=0 host=b"},
      // Slurm
      {kSlurm, "--nproc-per-node 8 t.py", "gpu08:61444 job=slurm-4100 nodes=3:3 rank=1 workers=8"},
      {kSlurm + "SLURM_STEP_ID=2 SLURM_RESTART_COUNT=1 SLURM_STEP_NUM_NODES=2 "
                "SLURM_STEP_NODELIST=gpu[09-10] SLURMD_NODENAME=gpu10",
       "t.py", "gpu09:61444 job=slurm-4100.2-r1 nodes=2:2 rank=1 name=gpu10 expect=gpu09,gpu10"},
      {kSlurm, "--nnodes 3 --rdzv_id 7 --rdzv_backend c10d --rdzv_endpoint head:29500 t.py",
       "head:29500 job=7 nodes=3:3 rank=1"},
      {kSlurm + "MASTER_ADDR=ib0 MASTER_PORT=6000", "t.py",
       "ib0:6000 job=slurm-4100 nodes=3:3 rank=1"},
      {kSlurm, "--nnodes 01 --job j t.py", "job=j"},
      {kSlurm + "MUSTER_MASTER=etcd://e", "t.py", "etcd://e job=slurm-4100 nodes=3:3 rank=1"},
      {kSlurm, "--standalone t.py", "memory://"},
      {kSlurm + "MUSTER_GENERATION=1 PADDLE_NNODES=3", "t.py", "memory://"},
      // Kubernetes
      {kPod + "PET_NNODES=4 PET_NPROC_PER_NODE=auto CUDA_VISIBLE_DEVICES=0,1 PET_NODE_RANK=2 "
              "PET_MASTER_ADDR=j-node-0-0.j PET_MASTER_PORT=29500 JOB_COMPLETION_INDEX=2 "
              "HOSTNAME=j-node-0-2",
       "t.py", "j-node-0-0.j:29500 nodes=4:4 rank=2 workers=2 name=j-node-0-2"},
      {kPod + "MASTER_ADDR=j-master-0 MASTER_PORT=23456 RANK=1 WORLD_SIZE=3", "t.py",
       "j-master-0:23456 nodes=3:3 rank=1"},
      {kPod + "PET_RDZV_ENDPOINT=j-worker-0:23456 PET_RDZV_BACKEND=c10d PET_NNODES=1:3 "
              "PET_RDZV_ID=x PET_MAX_RESTARTS=100",
       "t.py", "j-worker-0:23456 job=x nodes=1:3 restarts=100"},
      {kPod + "PET_STANDALONE= PET_NNODES=1:3 PET_RDZV_ENDPOINT=j-worker-0:1", "t.py", "memory://"},
      {kPod + "JOB_COMPLETION_INDEX=3 HOSTNAME=bert-3", "--nnodes 4 t.py",
       "bert-0.bert:29500 job=ml.bert nodes=4:4 rank=3 name=bert-3"},
      {kPod + "PADDLE_JOB_ID=p PADDLE_NNODES=2 PADDLE_MASTER=p-worker-0:36543 POD_IP=p1", "t.py",
       "p-worker-0:36543 job=p nodes=2:2 host=p1"},
  });
}

TEST(Settings, FlagsAreReadAsArgparseReadsThem) {
  ExpectSummaries({
      {"", "--nnode=1 --nproc_per 2 --max 5 t.py", "workers=2 restarts=5"},
      {"", "--log-dir L -r3 -t=2 t.py", "logs=L no-stdout"},
      {"", "--role= --rdzv_id= --rdzv_endpoint= --rdzv_conf= --log_dir= --gpus= t.py", "role="},
      {"", "--log_overwrite False --enable_gpu_log True --legacy 0 --sort_ip False t.py", ""},
      {"", "--sort-ip true", "by-address | true"},
      {"", "--selected_gpus 0,1 t.py", "workers=2 gpus=0,1"},
  });
}

TEST(Settings, WhatChangesNothingIsAccepted) {
  ExpectSummaries({
      {"PET_SIGNALS_TO_HANDLE=SIGTERM,SIGINT,SIGHUP,SIGQUIT PET_EVENT_LOG_HANDLER=null "
       "PET_RUN_PATH=0 PET_MONITOR_INTERVAL=5",
       "--logs-specs default -r 0:1,1:2 t.py", ""},
      {"", "--log-dir L --tee 0:3 t.py", "logs=L"},
      {"", "--standalone --master_port=123456 t.py", "memory://"},
      {"", "--nnodes 1:4 --rdzv-backend c10d --rdzv-endpoint localhost:0 t.py", "memory://"},
      {"", "--rdzv_conf rdzv_backend=c10d,store_type=tcp,close_timeout=1 t.py", ""},
      {"", "--rdzv_conf keep_alive_interval=5 t.py", "ttl=15"},
      {"", "--nnodes 2 --rdzv-backend c10d --rdzv-endpoint n0 --node-rank 0 t.py",
       "n0:29400 nodes=2:2"},
      {kPod + "MASTER_PORT=tcp://10.0.0.7:29500 JOB_COMPLETION_INDEX=1 HOSTNAME=j-1",
       "--nnodes 2 t.py", "j-0.j:29500 job=ml.j nodes=2:2 rank=1 name=j-1"},
  });
}

TEST(Settings, WhatWasTypedBeatsWhatSlurmImplies) {
  const std::string batch =
      "SLURM_JOB_ID=4100 SLURM_NNODES=4 SLURM_NODEID=0 SLURM_JOB_NODELIST=n[1-4] "
      "SLURMD_NODENAME=n1 ";
  const std::string one_node_step =
      batch + "SLURM_STEP_ID=3 SLURM_STEP_NUM_NODES=1 SLURM_STEP_NODELIST=n2 SLURMD_NODENAME=n2 ";
  ExpectSummaries({
      {batch, "--job j --nproc-per-node 2 t.py", "job=j workers=2"},
      {batch + "SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_NODES=4", "--job j t.py", "job=j"},
      {batch + "SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=4 SLURM_PTY_PORT=1", "--job j t.py", "job=j"},
      {batch, "--nnodes 2 --node-rank 0 t.py", "n1:61444 job=slurm-4100 nodes=2:2 rank=0"},
      {one_node_step, "--nnodes 2 --node-rank 1 t.py", "n1:61444 job=slurm-4100 nodes=2:2 rank=1"},
      {one_node_step, "--nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint n1 t.py",
       "n1:29400 job=slurm-4100 nodes=1:2"},
      {one_node_step + "SLURM_LOCALID=1", "--job j t.py", "job=j rank=0"},
      {kSlurm, "--job j --rdzv-backend c10d --rdzv-endpoint localhost:0 t.py", "memory:// job=j"},
      {kSlurm + "MASTER_PORT=6000", "--master-addr a t.py",
       "a:29500 job=slurm-4100 nodes=3:3 rank=1"},
  });
}

TEST(Settings, TheMasterIsAtTheAddressThatSlurmHasForTheFirstNode) {
  const test::TempDir dir;
  dir.Write("nodes.conf", "Include slurm.conf\nnodename=far NodeAddr=\"fd00::1\"\n");
  const std::string conf = dir.Write("slurm.conf",
                                     "# NodeName=a2 NodeAddr=old\n"
                                     "NodeName=a[1-3] NodeHostname=h[1-3] \\\n"
                                     "  NodeAddr=10.0.0.[7-9] CPUs=1\n"
                                     "NodeName=v[1-2] NodeHostname=shared\n"
                                     "NodeName=plain  # NodeAddr=old\n"
                                     "include nodes.conf\n");
  const std::string job = "SLURM_JOB_ID=0 SLURM_CONF=" + conf + " SLURM_STEP_NODELIST=";
  ExpectSummaries({{job + "a[2-3]", "t.py", "10.0.0.8:61440"},
                   {job + "v2,a1", "t.py", "shared:61440"},
                   {job + "far,a1", "t.py", "[fd00::1]:61440"},
                   {job + "plain,a1", "t.py", "plain:61440"},
                   {job + "absent,a1", "t.py", "absent:61440"},
                   {job + "a[2-3]", "--master-addr a2 t.py", "a2:29500"}},
                  [](const LaunchOptions& o) { return o.store_url; });
}

TEST(Settings, WhatWasTypedBeatsWhatKubernetesImplies) {
  const std::string pod = kPod + "JOB_COMPLETION_INDEX=0 HOSTNAME=set-b-0-0 JOB_UID=9f ";
  ExpectSummaries({
      {pod, "--nnodes 2 t.py",
       "set-b-0-0.set-b-0:29500 job=ml.set-b-0.9f nodes=2:2 rank=0 name=set-b-0-0"},
      {pod + "MASTER_PORT=tcp://10.0.0.7:1",
       "--nnodes 2 --node-rank 1 --master-addr a --master-port 7 t.py",
       "a:7 nodes=2:2 rank=1 name=set-b-0-0"},
      {pod, "--nnodes 2 --node-rank 0 --master a:7 t.py", "a:7 nodes=2:2 rank=0 name=set-b-0-0"},
      {pod, "--nnodes 2 --rdzv-backend c10d --rdzv-endpoint a t.py",
       "a:29400 nodes=2:2 name=set-b-0-0"},
  });
}

TEST(Settings, SayWhoHostsAndWhatWorkersAreTold) {
  ExpectSummaries(
      {
          {"", "--nnodes 2 --node-rank 0 --master-addr a --master-port 7 t.py", "hosts a 7 none"},
          {"", "--nnodes 2 --node-rank 1 --rdzv-endpoint a:7 --rdzv-id j t.py", "joins a 7 j"},
          {"", "--nnodes 2 --master-addr [fd00::1] t.py", "? fd00::1 29500 none"},
          {"", "--nnodes 2 --rdzv-backend c10d --rdzv-endpoint a --rdzv-conf is_host=True t.py",
           "hosts  0 none"},
          {"", "--nnodes 2 --node-rank 0 --master a:7 t.py", "?  0 none"},
          {"", "--master-port 7 t.py", "?  7 none"},
          {"PET_NNODES=2 PET_NODE_RANK=1 PET_MASTER_ADDR=a PET_MASTER_PORT=7", "--nnodes 1 t.py",
           "?  7 none"},
          {"", "--nnodes 2 --job j --master etcd://e --master-addr a --master-port 7 t.py",
           "?  7 j"},
          {kSlurm + "SLURM_RESTART_COUNT=1", "t.py", "joins gpu08 61444 none"},
          {kSlurm + "MASTER_ADDR=a", "t.py", "? a 29500 none"},
          {kSlurm + "MUSTER_MASTER=etcd://e", "t.py", "?  0 none"},
          {kPod + "MASTER_ADDR=a RANK=0 WORLD_SIZE=2", "t.py", "hosts a 29500 none"},
      },
      [](const LaunchOptions& o) {
        const std::string role = !o.is_host ? "? " : *o.is_host ? "hosts " : "joins ";
        return role + o.master_addr + " " + std::to_string(o.master_port) + " " + o.run_id;
      });
  const std::string id = Parse("", "t.py")->options.run_id;
  EXPECT_THAT(id, testing::MatchesRegex("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"));
  EXPECT_NE(Parse("", "--standalone t.py")->options.run_id, id);
}

TEST(Settings, DevicesAreCountedByEachVendorsVariables) {
  ExpectSummaries({
      {"HIP_VISIBLE_DEVICES=0,1 CUDA_VISIBLE_DEVICES=0,1,2", "--nproc gpu t.py", "workers=2"},
      {"ROCR_VISIBLE_DEVICES=3,4,5", "--nproc auto t.py", "workers=3"},
      {"ZE_AFFINITY_MASK=0,1", "--nproc xpu t.py", "workers=2"},
      {"CUDA_VISIBLE_DEVICES=0,1,-1,2", "--nproc gpu t.py", "workers=2"},
      // Paddle's users get a worker for each, and torchrun's one in all.
      {"CUDA_VISIBLE_DEVICES=4,5", "--job_id j t.py", "job=j workers=2"},
      {"CUDA_VISIBLE_DEVICES=4,5", "--rdzv_id j --max_restart 3 t.py", "job=j"},
      {"CUDA_VISIBLE_DEVICES=4,5 PADDLE_NNODES=1", "--nproc_per_node 1 t.py", "gpus=0,1"},
      {"XPU_VISIBLE_DEVICES=6,7", "--devices 7 t.py", "xpus=1"},
      {"CUDA_VISIBLE_DEVICES=GPU-a,GPU-b", "--gpus 1 t.py", "gpus=1"},
      {"PADDLE_XCCL_BACKEND=mlu MLU_VISIBLE_DEVICES=2,3", "--devices 3 t.py", "mlus=1"},
  });
  ExpectSummaries(
      {{"", "t.py", "gloo"},
       {"CUDA_VISIBLE_DEVICES=0", "t.py", ""},
       {"PADDLE_DISTRI_BACKEND=nccl", "t.py", ""},
       {"PADDLE_XCCL_BACKEND=npu", "t.py", "xccl"}},
      [](const LaunchOptions& o) { return Environment(o.env)["PADDLE_DISTRI_BACKEND"]; });
}

TEST(Settings, TheDefaultTtlGrowsWithTheJob) {
  ExpectSummaries({{"", "--nnodes 1024 t.py", "nodes=1024:1024"},
                   {"", "--nnodes 10000 t.py", "nodes=10000:10000 ttl=60"},
                   {"", "--nnodes 10000 --ttl 5 t.py", "nodes=10000:10000 ttl=5"}});
}

TEST(Settings, RefusalsNameTheFlagOrVariable) {
  const Case cases[] = {
      {"", "--run_path t.py", "muster has no --run_path"},
      {"", "--numa-binding=node t.py", "muster has no --numa-binding"},
      {"", "--server_num 2 t.py", "muster has no --server_num"},
      {"PET_VIRTUAL_LOCAL_RANK=1", "t.py", "muster has no PET_VIRTUAL_LOCAL_RANK"},
      {"", "--frobnicate=secret t.py", "unknown option \"--frobnicate\""},
      {"", "--rdzv-backend zeus t.py", "--rdzv-backend: \"zeus\""},
      {"", "--rdzv-conf ssl_cert=c t.py", "--rdzv-conf: \"ssl_cert\""},
      {"", "--rdzv-conf is_host=maybe t.py", "--rdzv-conf is_host takes no value"},
      {"", "--log_overwrite True t.py", "muster has no --log_overwrite"},
      {"PET_SIGNALS_TO_HANDLE=SIGTERM,SIGUSR1", "t.py", "muster has no PET_SIGNALS_TO_HANDLE"},
      {"", "--rdzv 1 t.py", "--rdzv could be"},
      {"", "--job= t.py", "--job: \"\" is empty"},
      {"", "--nnodes 2 --master-port 123456 t.py", "--master-port: \"123456\""},
      {"", "--run_mode ps t.py", "--run_mode: \"ps\""},
      {"PET_NNODES=4:2", "t.py", "PET_NNODES: "},
      {"", "--nproc_per_node 0 t.py", "--nproc_per_node: \"0\" is not a whole number from 1"},
      {"CUDA_VISIBLE_DEVICES=", "--nproc-per-node gpu t.py", "no GPU is visible"},
      {"CUDA_VISIBLE_DEVICES=0", "--gpus 1 t.py", "not within CUDA_VISIBLE_DEVICES"},
      {"", "--nnodes 2 --node_rank 2 t.py", "--node_rank: \"2\""},
      {"", "--standalone --nnodes 2 t.py", "does not go with --standalone"},
      {"", "--nnodes 2 --rdzv-endpoint a:0 t.py", "does not go with --rdzv-endpoint with port 0"},
      {"", "--dry-run --master etcd://u:secret@e", "--master: "},
      {"", "--master_addr --nnodes 2 t.py", "--master_addr needs a value"},
      {"", "--master= t.py", "--master: \"\" is empty"},
      {"MUSTER_MASTER=etcd://e", "--nnodes 1:2 t.py", "add --job ID"},
      {"ETCDCTL_ENDPOINTS=e", "--nnodes 2 t.py", "add --job ID"},
      {"", "--nnodes 2 --rdzv-backend etcd --rdzv-endpoint e t.py", "add --job ID"},
      {"PET_RDZV_ID=\"j\"", "t.py", R"(PET_RDZV_ID: "\"j\"" has a stray quote)"},
      {"PADDLE_LOG_DIR=L;", "t.py", "PADDLE_LOG_DIR: \"L;\" has a stray semicolon"},
      {"", "--gpus 0;1 t.py", "--gpus: \"0;1\" needs commas"},
      {"", "--ips a,b;c t.py", "--ips: \"a,b;c\" needs commas"},
      {"", "--ttl soon t.py", "--ttl: \"soon\""},
      {"", "--nnodes 2", "the program to run is missing"},
      {kSlurm + "SLURM_LOCALID=1", "t.py", "--ntasks-per-node=1"},
      {"SLURM_JOB_ID=1 SLURM_JOB_NODELIST=a[1-", "t.py", "SLURM_JOB_NODELIST: "},
  };
  for (const auto& [variables, line, expected] : cases) {
    const absl::Status status = Parse(variables, line).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << line;
    EXPECT_THAT(status.ToString(), HasSubstr(expected));
  }
}

TEST(Settings, TheRestOfAVariablesLineIsNoPartOfAName) {
  for (const char* id : {"j  # the job", "j\rPET_NNODES=2"}) {
    EXPECT_THAT(ParseLaunchSettings({"t.py"}, {{"PET_RDZV_ID", id}}).status().ToString(),
                HasSubstr("a comment or a carriage return"));
  }
}

TEST(Settings, KnowWhereTheyCameFrom) {
  const LaunchSettings parsed = Parse(kSlurm + "PET_MAX_RESTARTS=1", "--rdzv_id x t.py").value();
  std::map<std::string, std::string> found;
  for (const auto& [name, value] : parsed.arguments.values)
    found[name] = value.text + " < " + value.source;
  EXPECT_EQ(found["job"], "x < --rdzv_id");
  EXPECT_EQ(found["max-restarts"], "1 < PET_MAX_RESTARTS");
  EXPECT_EQ(found["master"], "gpu08:61444 < SLURM_JOB_NODELIST, SLURM_JOB_ID");
  EXPECT_EQ(found["outage-limit"], "5m < default");
}

TEST(Settings, LoneNodesOnOneStoreDoNotShareAJob) {
  for (const std::string& scheduler :
       Words{"", kSlurm, kPod + "JOB_COMPLETION_INDEX=0 HOSTNAME=j-0 "}) {
    for (const char* store :
         {"MUSTER_MASTER=etcd://e", "MUSTER_MASTER=m:1", "ETCDCTL_ENDPOINTS=e"}) {
      const auto job = [&] {
        return Parse(scheduler + store, "--nnodes 1 t.py")->options.node.job;
      };
      EXPECT_NE(job(), job()) << scheduler << store;
    }
  }
  EXPECT_THAT(Parse(kSlurm, "--nnodes 1 t.py")->options.node.job,
              testing::StartsWith("slurm-4100-"));
}

TEST(HostList, Expands) {
  EXPECT_THAT(*ExpandHostList("n[001,009-011],login"),
              ElementsAre("n001", "n009", "n010", "n011", "login"));
  EXPECT_THAT(*ExpandHostList("r[1-2]n[9-10]-ib"),
              ElementsAre("r1n9-ib", "r1n10-ib", "r2n9-ib", "r2n10-ib"));
  EXPECT_THAT(*ExpandHostList("a n[1-2]\r\n"), ElementsAre("a", "n1", "n2"));
  EXPECT_EQ(ExpandHostList("n[1-32768]")->size(), 32'768);
}

TEST(HostList, RefusesWhatIsMalformedOrTooLarge) {
  for (const char* list :
       {"", "n\033", "n[", "n]", "n[]", "n[2-1]", "n[a]", "n[1-]", "n[[1]]", "n[0-32768]",
        "n[0-4294967295]", "n[1-99999999999]", "[1-999][1-999][1-999]"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(ExpandHostList(list).status())) << list;
  }
  EXPECT_THAT(ExpandHostList(std::string(256, 'n')).status().ToString(), HasSubstr("255 bytes"));
}

Round RoundOf(const std::vector<launch::NodeCard>& cards) {
  Round round{.generation = 1, .size = static_cast<int>(cards.size())};
  for (const launch::NodeCard& card : cards) {
    const int rank = static_cast<int>(round.peers.size());
    round.peers.push_back({"n" + std::to_string(rank), rank, Encode(card, "the user's")});
  }
  return round;
}

TEST(Roster, ALongEndpointListGoesToAFile) {
  const test::TempDir dir;
  const launch::NodeCard card{"a-long-host-name",    "192.0.2.1", true, "net", "t",
                              std::vector(9, 40'000)};
  const launch::Roster roster = launch::ReadRoster(RoundOf(std::vector(1'024, card))).value();
  const Environment env = WorkerEnvironments({.workers = 8}, roster, dir.path()).value()[7];
  EXPECT_FALSE(env.contains("PADDLE_TRAINER_ENDPOINTS"));
  const std::string list = test::ReadFile(env.at("MUSTER_ENDPOINTS_FILE"));
  EXPECT_GT(list.size(), 128 << 10);
  EXPECT_EQ(list, absl::StrJoin(Words(8'192, "a-long-host-name:40000"), ","));
}

TEST(Roster, ANodeWithAnImpossibleHostOrPortIsNamed) {
  const launch::NodeCard good{"a", "192.0.2.1", true, "net", "t", {1, 2}};
  std::vector<launch::NodeCard> bad(4, good);
  bad[0].host = "a,b";
  bad[1].host = "a\033";
  bad[2].ports = {1, 65'536};
  bad[3].ports.assign(1'026, 1);
  for (const launch::NodeCard& card : bad) {
    EXPECT_THAT(launch::ReadRoster(RoundOf({good, card})).status().ToString(),
                HasSubstr("\"n1\" is not a launcher"));
  }
}

TEST(Roster, LoopbackIsRefusedOnlyAcrossHosts) {
  const launch::NodeCard near{"localhost", "127.0.0.1", true, "here", "t", {1, 2}};
  const launch::NodeCard far{"192.0.2.1", "192.0.2.1", false, "there", "t", {1, 2}};
  EXPECT_TRUE(launch::ReadRoster(RoundOf({near, near})).ok());
  EXPECT_THAT(launch::ReadRoster(RoundOf({far, near})).status().ToString(),
              testing::ContainsRegex("\"n1\" advertises \"localhost\", a loopback.*--host"));
}

TEST(Settings, TheLibraryRefusesFlagsThatOnlyTheCommandActsOn) {
  EXPECT_EQ(ParseLaunchOptions({"--nproc", "3", "true"}, {}).value().workers, 3);
  for (const char* flag : {"--help", "--dry-run"}) {
    EXPECT_THAT(ParseLaunchOptions({flag, "true"}, {}).status().ToString(), HasSubstr(flag));
  }
}

}  // namespace
}  // namespace muster::launch
