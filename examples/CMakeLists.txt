foreach(part decode gpu mlp preload)
  add_subdirectory(${part})
endforeach()
