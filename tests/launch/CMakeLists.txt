muster_program(contain contain.cc)
muster_test(launch
  SOURCES container_test.cc fencing_test.cc hosting_test.cc job_test.cc node_test.cc settings_test.cc
          streams_test.cc supervisor_test.cc terminal_test.cc
  PROGRAMS launch_contain muster_cli)
