# Makes the imported target slw_<name>, and sets SLW_HAVE_<NAME>. Needs no pkg-config.
function(slw_find name header)
  string(TOUPPER ${name} upper)
  find_path(${upper}_INCLUDE_DIR ${header})
  find_library(${upper}_LIBRARY ${name})
  if(${upper}_INCLUDE_DIR AND ${upper}_LIBRARY)
    add_library(slw_${name} UNKNOWN IMPORTED)
    set_target_properties(slw_${name} PROPERTIES IMPORTED_LOCATION ${${upper}_LIBRARY}
                                                 INTERFACE_INCLUDE_DIRECTORIES ${${upper}_INCLUDE_DIR})
    set(SLW_HAVE_${upper} ON PARENT_SCOPE)
  endif()
endfunction()

find_package(Threads REQUIRED)

slw_find(jansson jansson.h)
if(NOT SLW_HAVE_JANSSON)
  message(FATAL_ERROR "slimwire needs the jansson library and its headers: install libjansson-dev "
                      "(Debian, Ubuntu), jansson-devel (Fedora) or jansson (conda-forge).")
endif()

if(SLW_WITH_HWLOC)
  slw_find(hwloc hwloc.h)
endif()

if(SLW_WITH_MPI)
  find_package(MPI COMPONENTS C)
  set(SLW_HAVE_MPI ${MPI_C_FOUND})
endif()

if(SLW_BUILD_TESTS)
  slw_find(cmocka cmocka.h)
endif()
