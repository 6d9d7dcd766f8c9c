// Usage: client_only ENDPOINT. It forks before it makes a client, and both processes use etcd.
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>

#include "muster/counters.h"
#include "muster/etcd_admin.h"
#include "muster/session.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const pid_t child = fork();
  const auto client = muster::RetryingEtcdClient::Create({.endpoints = {argv[1]}});
  if (!client.ok() || !muster::Session::Create(*client, {}).ok()) return 1;
  if (child == 0) return client->Put("author", "child").ok() ? 0 : 1;

  int status = 0;
  if (waitpid(child, &status, 0) != child || status != 0) return 1;
  const auto read = client->Get("author");
  const auto members = muster::EtcdAdmin(*client).ListMembers();
  if (!read.ok() || !members.ok()) return 1;
  std::cout << read->kv.value_or(muster::KeyValue()).value << ' ' << members->size() << ' '
            << muster::ReadCounters(*client).operations["Get"].calls << '\n';
}
