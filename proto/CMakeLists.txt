set(out ${CMAKE_CURRENT_BINARY_DIR})
set(protos ${CMAKE_CURRENT_SOURCE_DIR}/muster_wire.proto
           ${CMAKE_CURRENT_SOURCE_DIR}/muster_admin.proto
           ${CMAKE_CURRENT_SOURCE_DIR}/muster_job.proto
           ${CMAKE_CURRENT_SOURCE_DIR}/muster_services.proto)
# muster_services.pb.cc is left out, and the stubs get a namespace of their own, so that no symbol
# clashes with another etcd client in the same program.
set(sources ${out}/muster_wire.pb.cc ${out}/muster_admin.pb.cc ${out}/muster_job.pb.cc
            ${out}/muster_services.grpc.pb.cc)
set(headers ${out}/muster_wire.pb.h ${out}/muster_admin.pb.h ${out}/muster_job.pb.h
            ${out}/muster_services.pb.h ${out}/muster_services.grpc.pb.h)

add_custom_command(
  OUTPUT ${sources} ${headers}
  BYPRODUCTS ${out}/muster_services.pb.cc
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${out} ${protos}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          --grpc_out=services_namespace=muster_stubs:${out}
          ${CMAKE_CURRENT_SOURCE_DIR}/muster_services.proto
  DEPENDS ${protos}
  COMMENT "Generating the etcd stubs"
  VERBATIM)
add_custom_target(muster_proto DEPENDS ${sources} ${headers})

add_dependencies(muster muster_proto)
target_sources(muster PRIVATE ${sources})
target_include_directories(muster SYSTEM PRIVATE ${out})
set_source_files_properties(${sources} TARGET_DIRECTORY muster
                            PROPERTIES GENERATED ON COMPILE_OPTIONS -w)
set_source_files_properties(${sources} TARGET_DIRECTORY muster
                            PROPERTIES COMPILE_DEFINITIONS ${MUSTER_GRPC_DEFINITIONS})
