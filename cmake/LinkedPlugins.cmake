# Links plugins statically. Each first becomes one object whose symbols are all local, so that it is
# as private as in a file of its own. Otherwise the linker could give core a plugin's copy of a
# template, compiled for instructions that the processor lacks.

add_library(tandem_linked_entry OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/linked_plugin.c)

# Adds all that `target` links, directly or not, to the caller's lists `archives` and `others`.
function(tandem_collect_libraries target)
  get_property(libraries TARGET ${target} PROPERTY LINK_LIBRARIES)
  foreach(library IN LISTS libraries)
    set(type "")
    if(TARGET ${library})
      get_property(type TARGET ${library} PROPERTY TYPE)
    endif()
    if(type STREQUAL "STATIC_LIBRARY")
      list(APPEND archives $<TARGET_FILE:${library}>)
      tandem_collect_libraries(${library})
    else()
      list(APPEND others ${library})
    endif()
  endforeach()
  set(archives ${archives} PARENT_SCOPE)
  set(others ${others} PARENT_SCOPE)
endfunction()

# Each plugin is the name of one of Tandem's, or a target made by tandem_add_plugin.
function(tandem_link_plugins host)
  foreach(plugin IN LISTS ARGN)
    if(TARGET tandem_plugin_${plugin})
      set(plugin tandem_plugin_${plugin})
    elseif(NOT TARGET ${plugin})
      message(FATAL_ERROR "TANDEM_LINKED_PLUGINS names '${plugin}', which this build does not have")
    endif()
    set(archives "")
    set(others "")
    tandem_collect_libraries(${plugin})
    set(parts $<TARGET_OBJECTS:${plugin}> $<TARGET_OBJECTS:tandem_linked_entry> ${archives})
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${host}-${plugin}.o)
    add_custom_command(OUTPUT ${object}
      COMMAND ${CMAKE_LINKER} --relocatable --force-group-allocation -o ${object} ${parts}
      COMMAND ${CMAKE_NM} --defined-only --extern-only --format=just-symbols ${object}
        > ${object}.symbols
      # A unique symbol becomes local only by way of being weak.
      COMMAND ${CMAKE_OBJCOPY} --weaken-symbols=${object}.symbols ${object}
      COMMAND ${CMAKE_OBJCOPY} --localize-symbols=${object}.symbols ${object}
      DEPENDS ${plugin} tandem_linked_entry ${parts}
      COMMAND_EXPAND_LISTS VERBATIM)
    add_custom_target(${host}_${plugin} DEPENDS ${object})
    add_dependencies(${host} ${host}_${plugin})
    target_link_libraries(${host} PRIVATE ${object} ${others})
  endforeach()
endfunction()
