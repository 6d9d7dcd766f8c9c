# One muster_program(NAME SOURCE...) line for each example.
muster_program(elastic elastic.cc)
muster_program(rendezvous rendezvous.cc)
muster_program(election election.cc)
muster_program(registry registry.cc)
