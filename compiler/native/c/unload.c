// Has dlclose remove the library's fork handler. In a program, the C runtime's start files do this.
void __cxa_finalize(void* library);
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                      void* library);

// The linker's own would lie before the constants, which may put it out of the code's reach.
__attribute__((visibility("hidden"))) void* __dso_handle = &__dso_handle;

__attribute__((destructor)) static void unload(void) { __cxa_finalize(&__dso_handle); }

// glibc has this only in a static library, since it must know which library calls it.
int pthread_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void)) {
  return __register_atfork(prepare, parent, child, &__dso_handle);
}
