if(NOT SLW_HAVE_CMOCKA)
  message(WARNING "cmocka was not found, so the tests are not built.")
  return()
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_library(test_support STATIC support/golden.c support/ranks.c support/test.c)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_support PUBLIC TEST_SOURCE_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
string(REPLACE "," "+" sanitizers "${SLW_SANITIZE}")
target_compile_definitions(test_support PUBLIC TEST_IS_SANITIZED=$<BOOL:${sanitizers}>)
target_link_libraries(test_support PUBLIC slimwire_internal slw_cmocka)

add_executable(on_cpu support/on_cpu.c)
target_link_libraries(on_cpu PRIVATE slimwire_internal)

# Lets mpirun start as root and with more ranks than cores, and keeps MPI's own leaks out of ASan's report.
set(SLW_MPI_TEST_ENVIRONMENT
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1
    OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_btl=^openib,ofi,uct ASAN_OPTIONS=detect_leaks=0)

# The tests with the label "threads", which are the ones to run under ThreadSanitizer.
add_custom_target(threaded_tests)

# slw_add_test(<name> SOURCES ... [LIBRARIES ...] [LABELS ...] [CPUS <SLW_CPU values>] [RANKS <counts>])
#
# CPUS adds the runs <name>_<cpu>, each skipped on a CPU that lacks it. With RANKS, the runs are <name>_<count>,
# under mpiexec.
function(slw_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;LABELS;CPUS;RANKS")
  add_executable(test_${name} ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE ${arg_LIBRARIES} test_support)
  if("threads" IN_LIST arg_LABELS)
    add_dependencies(threaded_tests test_${name})
  endif()
  set(runs)
  if(NOT arg_RANKS)
    add_test(NAME ${name} COMMAND test_${name})
    list(APPEND runs ${name})
  endif()
  foreach(cpu ${arg_CPUS})
    add_test(NAME ${name}_${cpu} COMMAND on_cpu ${cpu} $<TARGET_FILE:test_${name}>)
    list(APPEND runs ${name}_${cpu})
  endforeach()
  foreach(ranks ${arg_RANKS})
    add_test(NAME ${name}_${ranks}
             COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:test_${name}>)
    set_tests_properties(${name}_${ranks} PROPERTIES ENVIRONMENT "${SLW_MPI_TEST_ENVIRONMENT}" PROCESSORS 2)
    list(APPEND runs ${name}_${ranks})
  endforeach()
  set_tests_properties(${runs} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT 300 SKIP_RETURN_CODE 77)
endfunction()

# slw_add_script_test(<name> <script> [arguments])
#
# The script finds the built programs on PATH and mpiexec in MPIEXEC. Exit status 77 skips it.
function(slw_add_script_test name script)
  add_test(NAME ${name} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77
    ENVIRONMENT "${SLW_MPI_TEST_ENVIRONMENT};MPIEXEC=${MPIEXEC_EXECUTABLE}"
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
endfunction()

foreach(part cli codec comm core cuda decode fuzz install launch link pmpi sample sched)
  add_subdirectory(${part})
endforeach()
