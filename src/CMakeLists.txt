# Every source here is the library's, except for the command's.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS cli/*.cc)
list(REMOVE_ITEM sources ${command_sources})
target_sources(muster PRIVATE ${sources})

file(GLOB_RECURSE etcd_sources etcd/*.cc rendezvous/format/messages.cc)
set_source_files_properties(${etcd_sources} TARGET_DIRECTORY muster
                            PROPERTIES COMPILE_DEFINITIONS ${MUSTER_GRPC_DEFINITIONS})

# These go into the library as strings: #include "NAME.inc".
file(GLOB texts CONFIGURE_DEPENDS launch/python/*.py dashboard/page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${texts})
foreach(path IN LISTS texts)
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  file(CONFIGURE OUTPUT ${name}.inc CONTENT [[R"embedded(@text@)embedded"]] @ONLY)
endforeach()
target_include_directories(muster PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
