# Nothing here is worth the compile time of more.
add_compile_options($<$<CONFIG:Release>:-O1>)

tandem_add_subdirectories()
