include(CMakePackageConfigHelpers)

file(RELATIVE_PATH SLW_BIN_TO_LIB ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})

# slw_add_library(<name> EXPORT <target in slimwire::> [REQUIRES <pkg-config names>] [CFLAGS <text>] [LIBS <text>])
#
# Sources and dependencies go on <name>_objects. From it come the installed shared library <name>, and the
# archive <name>_internal, through which the tests and the command reach hidden symbols.
function(slw_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXPORT;REQUIRES;CFLAGS;LIBS" "")
  add_library(${name}_objects OBJECT)
  target_include_directories(${name}_objects PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)

  add_library(${name}_internal STATIC)
  target_link_libraries(${name}_internal PUBLIC ${name}_objects)

  add_library(${name} SHARED)
  add_library(slimwire::${arg_EXPORT} ALIAS ${name})
  target_link_libraries(${name} PRIVATE ${name}_objects)
  target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                           EXPORT_NAME ${arg_EXPORT} INSTALL_RPATH $ORIGIN)
  if(NOT SLW_SANITIZE)
    target_link_options(${name} PRIVATE LINKER:--no-undefined)
  endif()
  install(TARGETS ${name} EXPORT slimwire)

  string(REPLACE _ - package ${name})
  file(RELATIVE_PATH to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  string(REGEX REPLACE "/$" "" to_prefix ${to_prefix})
  file(RELATIVE_PATH to_include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  file(RELATIVE_PATH to_lib ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/slimwire.pc.in ${PROJECT_BINARY_DIR}/${package}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${package}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

function(slw_install_package)
  set(destination ${CMAKE_INSTALL_LIBDIR}/cmake/slimwire)
  install(DIRECTORY include/slimwire DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})
  install(EXPORT slimwire NAMESPACE slimwire:: FILE slimwire-targets.cmake DESTINATION ${destination})
  configure_file(cmake/slimwire-config.cmake.in slimwire-config.cmake @ONLY)
  write_basic_package_version_file(slimwire-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/slimwire-config.cmake ${PROJECT_BINARY_DIR}/slimwire-config-version.cmake
          DESTINATION ${destination})
endfunction()
