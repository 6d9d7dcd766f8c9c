# One add_subdirectory line for each layer, lowest first.
add_subdirectory(core)
