// What the manual's snippets may use without declaring it. They are compiled, and never linked.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <future>
#include <iostream>
#include <map>
#include <stop_token>
#include <string>

#include "muster/connect.h"
#include "muster/master.h"
#include "muster/testing/simulated_store.h"
#include "support/etcd_cluster.h"
#include "support/relay.h"

using namespace std::chrono_literals;

namespace manual {

extern int argc;
extern char** argv;
extern muster::Store store;
extern muster::Master master;
extern muster::Round round;
extern muster::SimulatedStore sim;
extern muster::SimulatedClient node;
extern std::stop_token stop_token;

// The reader's own code.
template <class... Arguments>
void StartWorkers(const Arguments&...) {}
void StopWorkers();
void LoadShard(int index);

}  // namespace manual
