# A fuzz target for each parser: NAME.c, with its first inputs in seeds/NAME.
# With ASan each is a quick, seeded test. `tests/parsers/run` links them with libFuzzer instead.
option(KERNGRAD_LIBFUZZER "Link the fuzz targets with libFuzzer" OFF)

# The parts of the importer that work on text alone, and so need no LLVM.
set(parts declarations diagnostics draft metal metal_kernels metal_overloads metal_threadgroup
          ptx ptx_forms request shared_objects slice table tokens)
list(TRANSFORM parts REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/import/\\0.c")
add_library(import_text STATIC EXCLUDE_FROM_ALL ${parts})
target_include_directories(import_text PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(import_text PUBLIC kerngrad_static)

file(GLOB parsers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/seeds seeds/*)
foreach(parser ${parsers})
    add_executable(fuzz_${parser} EXCLUDE_FROM_ALL ${parser}.c)
    target_link_libraries(fuzz_${parser} PRIVATE import_text)
    set_target_properties(fuzz_${parser} PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
    if(KERNGRAD_LIBFUZZER)
        target_link_options(fuzz_${parser} PRIVATE -fsanitize=fuzzer)
    else()
        file(GLOB seeds CONFIGURE_DEPENDS seeds/${parser}/*)
        target_sources(fuzz_${parser} PRIVATE mutate.c)
        add_dependencies(unit_tests fuzz_${parser})
        add_test(NAME fuzz_${parser} COMMAND fuzz_${parser} ${seeds})
    endif()
endforeach()
