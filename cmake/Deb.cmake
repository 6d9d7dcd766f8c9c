# `cpack` in the build folder makes one Debian package of all that Install.cmake installs.

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/[.]git/" "/[.]cache/" "${PROJECT_SOURCE_DIR}/build[^/]*/")
# Naming the component leaves alone the install_manifest.txt of a real install, which root may own.
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} muster muster /)
# Folders get their mode from the umask, which may shut other users out.
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_BINARY_DIR}/install-files/open-folders.cmake)
file(WRITE ${CPACK_PRE_BUILD_SCRIPTS} [[
execute_process(COMMAND chmod -R go=rX ${CPACK_TEMPORARY_DIRECTORY} COMMAND_ERROR_IS_FATAL ANY)
]])
set(CPACK_STRIP_FILES ON)
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_PACKAGE_VENDOR "")
set(CPACK_PACKAGE_CONTACT "The muster project" CACHE STRING "The .deb's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION "\
muster gets the nodes of a training job to find each other, agree on ranks
and survive failures. This package has the C++20 static library, its headers,
its CMake and pkg-config files, and the muster command.")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
# dpkg-shlibdeps adds what the command needs to run. The rest is what linking the library needs;
# gRPC's CMake package refuses to load without the plugins in protobuf-compiler-grpc.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ${MUSTER_BUILD_COMMAND})
string(JOIN ", " CPACK_DEBIAN_PACKAGE_DEPENDS
  libabsl-dev libevent-dev libgrpc++-dev libprotobuf-dev libssl-dev libzstd-dev
  pkgconf protobuf-compiler-grpc)

include(CPack)
