muster_test(rendezvous TIMEOUT 240
  PROGRAMS muster_cli examples_elastic examples_rendezvous
  SOURCES
    blame_test.cc
    busy_store_test.cc
    collectives_test.cc
    command_test.cc
    elastic_test.cc
    faults_test.cc
    joining_test.cc
    machines_test.cc
    record_test.cc
    rules_test.cc
    run_test.cc
    topology_test.cc
    traffic_test.cc)
