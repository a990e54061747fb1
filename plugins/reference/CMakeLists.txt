tandem_add_builtin_plugin(reference
  attention.cpp backend.cpp blocks.cpp elementwise.cpp matrices.cpp movement.cpp
  normalisation.cpp numbers.cpp quantised.cpp recurrence.cpp roi_align.cpp top_k.cpp windows.cpp)
target_compile_definitions(tandem_plugin_reference PRIVATE TANDEM_VERSION="${PROJECT_VERSION}")
