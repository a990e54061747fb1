# Host logic that needs no GPU API. It is built only when a plugin links it.
add_library(tandem_gpu STATIC EXCLUDE_FROM_ALL
  algorithms.cpp fusion.cpp half_storage.cpp layer.cpp lowering.cpp lowering_elements.cpp
  lowering_products.cpp lowering_quantised.cpp lowering_resampling.cpp lowering_rows.cpp
  operator_table.cpp packing.cpp plan.cpp planner.cpp refusals.cpp staging.cpp steps.cpp tiles.cpp
  tuning.cpp tuning_file.cpp variants.cpp view.cpp check/checked_kernels.cpp
  check/element_samples.cpp check/host_answer.cpp check/image_samples.cpp check/sample.cpp)
target_include_directories(tandem_gpu PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(tandem_gpu PUBLIC Tandem::plugin_sdk)
set_target_properties(tandem_gpu PROPERTIES POSITION_INDEPENDENT_CODE ON)
