# find_package(Sluice) defines the target Sluice::sluice. The paths are relative to this file, so the installation can
# be moved.
if(NOT TARGET Sluice::sluice)
  get_filename_component(_sluice_prefix "${CMAKE_CURRENT_LIST_FILE}" REALPATH)
  get_filename_component(_sluice_prefix "${_sluice_prefix}/../../../.." ABSOLUTE)
  add_library(Sluice::sluice SHARED IMPORTED)
  set_target_properties(Sluice::sluice PROPERTIES
    IMPORTED_LOCATION "${_sluice_prefix}/lib/libsluice.so.0"
    IMPORTED_SONAME "libsluice.so.0"
    INTERFACE_INCLUDE_DIRECTORIES "${_sluice_prefix}/include")
  unset(_sluice_prefix)
endif()
