# Every source here is the library's, except for the command's.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS cli/*.cc)
list(REMOVE_ITEM sources ${command_sources})
target_sources(muster PRIVATE ${sources})

file(GLOB_RECURSE etcd_sources etcd/*.cc)
set_source_files_properties(${etcd_sources} TARGET_DIRECTORY muster
                            PROPERTIES COMPILE_DEFINITIONS ${MUSTER_GRPC_DEFINITIONS})
