# Host logic that needs no GPU API. It is built only when a plugin links it.
add_library(tandem_gpu STATIC EXCLUDE_FROM_ALL
  algorithms.cpp fusion.cpp layer.cpp lowering.cpp lowering_elements.cpp lowering_products.cpp
  lowering_quantised.cpp lowering_resampling.cpp operator_table.cpp packing.cpp plan.cpp
  planner.cpp staging.cpp steps.cpp tiles.cpp tuning_file.cpp variants.cpp view.cpp
  half_storage.cpp lowering_rows.cpp)
target_include_directories(tandem_gpu PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(tandem_gpu PUBLIC Tandem::plugin_sdk)
set_target_properties(tandem_gpu PROPERTIES POSITION_INDEPENDENT_CODE ON)
