muster_test(moving SOURCES behaviours_test.cc large_results_test.cc PROGRAMS muster_cli)
