# The install rules. No installed file names the prefix, so the tree can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(generated ${PROJECT_BINARY_DIR}/install-files)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/muster)

install(TARGETS muster EXPORT muster ARCHIVE COMPONENT muster
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/muster TYPE INCLUDE COMPONENT muster FILES_MATCHING PATTERN *.h)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/muster RENAME copyright
        COMPONENT muster)

if(MUSTER_BUILD_COMMAND)
  # Without this, the installed command would not find a gRPC that is outside the system's folders.
  if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
    set_target_properties(muster_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
  install(TARGETS muster_cli RUNTIME COMPONENT muster)
endif()

configure_file(cmake/muster-config.cmake.in ${generated}/muster-config.cmake @ONLY)
write_basic_package_version_file(${generated}/muster-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(EXPORT muster NAMESPACE muster:: FILE muster-targets.cmake DESTINATION ${package_dir}
        COMPONENT muster)
install(FILES ${generated}/muster-config.cmake ${generated}/muster-config-version.cmake
              cmake/LinkedLibraries.cmake
        DESTINATION ${package_dir} COMPONENT muster)

if(IS_ABSOLUTE "${CMAKE_INSTALL_LIBDIR}")
  set(pc_prefix "${CMAKE_INSTALL_PREFIX}")
else()
  file(RELATIVE_PATH up "/prefix/${CMAKE_INSTALL_LIBDIR}/pkgconfig" /prefix)
  string(REGEX REPLACE "/$" "" pc_prefix "\${pcfiledir}/${up}")
endif()
# An absolute folder replaces the prefix.
cmake_path(APPEND pc_libdir "\${prefix}" "${CMAKE_INSTALL_LIBDIR}")
cmake_path(APPEND pc_includedir "\${prefix}" "${CMAKE_INSTALL_INCLUDEDIR}")
configure_file(cmake/muster.pc.in ${generated}/muster.pc @ONLY)
install(FILES ${generated}/muster.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT muster)
