// Opens a session with threads, unloads the library, and forks.
#include <dlfcn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char** argv) {
  void *library = dlopen(argv[argc - 1], RTLD_NOW), *session;
  int (*open_session)(int, void**);
  void (*close_session)(void*);
  *(void**)&open_session = dlsym(library, "model_open");
  *(void**)&close_session = dlsym(library, "model_close");
  if (open_session(2, &session)) return 1;
  close_session(session);
  dlclose(library);
  if (dlopen(argv[argc - 1], RTLD_NOW | RTLD_NOLOAD)) return 2;
  if (!fork()) _exit(0);
  int status;
  wait(&status);
  if (!status) puts("done");
  return 0;
}
