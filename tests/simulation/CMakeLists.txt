muster_test(simulation TIMEOUT 240 SOURCES auditor.cc node.cc simulation_test.cc storm.cc world.cc)
