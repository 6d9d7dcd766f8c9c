# One muster_program(NAME SOURCE...) line for each example.
