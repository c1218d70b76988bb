# Shared, so that a program and the double of NCCL see one machine.
add_library(cuda_emulator SHARED fiber.cpp kernel.cpp machine.cpp memory.cpp streams.cpp)
target_include_directories(cuda_emulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(cuda_emulator SYSTEM PUBLIC ${SLW_CUDA_INCLUDE_DIRS})
target_compile_definitions(cuda_emulator INTERFACE SLW_EMULATED)
target_link_libraries(cuda_emulator PRIVATE Threads::Threads)

# Found by dlopen() through LD_LIBRARY_PATH, under the real one's name.
if(NCCL_INCLUDE_DIR)
  add_library(nccl_double SHARED nccl.cpp nccl_wire.cpp)
  set_target_properties(nccl_double PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
  target_include_directories(nccl_double SYSTEM PUBLIC ${NCCL_INCLUDE_DIR})
  # LeakSanitizer can misread the thread-local storage that dlopen() allocates, and crash.
  target_compile_options(nccl_double PRIVATE -ftls-model=initial-exec)
  target_link_libraries(nccl_double PUBLIC cuda_emulator PRIVATE rt)
endif()
