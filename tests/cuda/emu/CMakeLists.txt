# Shared, so that a program and the double of NCCL see one machine.
add_library(cuda_emulator SHARED fiber.cpp kernel.cpp machine.cpp memory.cpp streams.cpp)
target_include_directories(cuda_emulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(cuda_emulator SYSTEM PUBLIC ${SLW_CUDA_INCLUDE_DIRS})
target_compile_definitions(cuda_emulator INTERFACE SLW_EMULATED)
target_link_libraries(cuda_emulator PRIVATE Threads::Threads)
