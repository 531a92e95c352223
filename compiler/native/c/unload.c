// Has dlclose remove the library's fork handler. In a program, the C runtime's start files do this.
void __cxa_finalize(void* library);

// The linker's own would lie before the constants, which may put it out of the code's reach.
__attribute__((visibility("hidden"))) void* __dso_handle = &__dso_handle;

__attribute__((destructor)) static void unload(void) { __cxa_finalize(&__dso_handle); }
