/* What NVRTC is told. kerngrad-nvrtc passes these flags, and the library's cache keys hold them. */
#ifndef KG_DEVICE_NVRTC_FLAGS_H
#define KG_DEVICE_NVRTC_FLAGS_H

static const struct kg_nvrtc_flag {
    const char *text;
    int since; /* 100 * major + minor */
} kg_nvrtc_flags[] = {
    {"--fmad=false", 0}, /* a replay must be exact, so only the IR fuses multiply-adds */
    {"--std=c++17", 0},   {"--disable-warnings", 0},
    {"--minimal", 1204},  /* fewer built-in declarations to parse */
    {"--no-cache", 1209}, /* kerngrad keeps the result itself */
};

#endif
