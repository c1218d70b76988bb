file(GLOB parts CONFIGURE_DEPENDS *.cmake)
foreach(part ${parts})
  include(${part})
endforeach()
