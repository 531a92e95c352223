// Has dlclose remove the library's fork handler. In a program, the C runtime's start files do this.
void __cxa_finalize(void* library);

extern void* __dso_handle __attribute__((visibility("hidden")));

__attribute__((destructor)) static void unload(void) { __cxa_finalize(&__dso_handle); }
