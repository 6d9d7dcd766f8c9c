# One add_subdirectory line for each layer, lowest first.
add_subdirectory(core)
add_subdirectory(etcd)
add_subdirectory(memory)
add_subdirectory(http)
add_subdirectory(connect)
add_subdirectory(rendezvous)
add_subdirectory(recipes)
add_subdirectory(process)
add_subdirectory(launch)

get_target_property(etcd_sources muster SOURCES)
list(FILTER etcd_sources INCLUDE REGEX "/src/etcd/[^/]+$")
set_source_files_properties(${etcd_sources} TARGET_DIRECTORY muster
                            PROPERTIES COMPILE_DEFINITIONS ${MUSTER_GRPC_DEFINITIONS})
