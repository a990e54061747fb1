// Like the OpenCL library of a Pixel phone: once it is enabled, it hands out another's functions.
#include <dlfcn.h>

static void* behind;

#pragma GCC visibility push(default)

void enableOpenCL(void) { behind = dlopen("libOpenCL-behind.so", RTLD_LAZY); }

void* loadOpenCLPointer(const char* name) { return behind ? dlsym(behind, name) : behind; }

#pragma GCC visibility pop
