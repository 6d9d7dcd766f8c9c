muster_program(contain contain.cc)
muster_test(launch
  SOURCES container_test.cc
  PROGRAMS launch_contain)
