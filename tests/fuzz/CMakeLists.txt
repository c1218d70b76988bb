add_library(fuzz_targets STATIC codec.c files.c target.c text.c)
target_link_libraries(fuzz_targets PUBLIC slimwire_cli_common test_support)

slw_add_test(fuzz_seeds SOURCES seeds.c LIBRARIES fuzz_targets)
slw_add_test(limits SOURCES limits.c LIBRARIES slimwire_cli_common)

# Compiled in every build, so that it is linted, but linked only where there is a libFuzzer.
add_library(fuzz_driver OBJECT driver.c mutate.c)
target_link_libraries(fuzz_driver PUBLIC fuzz_targets)
if(SLW_SANITIZE MATCHES fuzzer-no-link)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_driver)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
