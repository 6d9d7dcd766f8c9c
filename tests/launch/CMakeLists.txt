muster_program(contain contain.cc)
muster_test(launch
  PROGRAMS launch_contain muster_cli
  SOURCES
    container_test.cc
    fencing_test.cc
    hang_detector_test.cc
    hosting_test.cc
    job_test.cc
    node_test.cc
    recovery_test.cc
    settings_test.cc
    standby_test.cc
    streams_test.cc
    supervisor_test.cc
    terminal_test.cc)
