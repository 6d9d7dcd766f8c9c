muster_test(input PROGRAMS muster_cli
  SOURCES command_test.cc exhaustion_test.cc limits_test.cc mistakes_test.cc records_test.cc)
