muster_test(cli PROGRAMS muster_cli SOURCES
  connection_test.cc
  finding_test.cc
  keys_test.cc)
