# A user's program that wants a Worker and nothing else.
muster_program(gather_ranks gather_ranks.cc)

find_package(Gloo CONFIG QUIET)
if(Gloo_FOUND AND MUSTER_BUILD_EXAMPLES)
  set(gloo PROGRAMS examples_gloo_train LIBRARIES gloo SOURCES gloo_test.cc)
else()
  message(WARNING "Gloo's tests are left out: they need Gloo and the examples")
endif()
muster_test(worker PROGRAMS muster_cli worker_gather_ranks SOURCES calls_test.cc ${gloo})
