# Writes each FOLDER/NAME.h as the string kg_support_NAME, into the C source OUTPUT.
file(GLOB paths ${FOLDER}/*.h)
file(WRITE ${OUTPUT} "/* Made by embed.cmake. */\n")
foreach(path ${paths})
    get_filename_component(name ${path} NAME_WE)
    file(READ ${path} bytes HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
    file(APPEND ${OUTPUT} "const char kg_support_${name}[] = \"${bytes}\";\n")
endforeach()
