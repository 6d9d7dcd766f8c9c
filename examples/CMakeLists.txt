# One muster_program(NAME SOURCE...) line for each example.
muster_program(elastic elastic.cc)
muster_program(rendezvous rendezvous.cc)
muster_program(election election.cc)
muster_program(registry registry.cc)

find_package(Gloo CONFIG QUIET)
if(Gloo_FOUND)
  muster_program(gloo_train gloo_train.cc)
  target_link_libraries(examples_gloo_train PRIVATE gloo)
else()
  message(STATUS "Gloo was not found, so the example gloo_train is left out")
endif()
