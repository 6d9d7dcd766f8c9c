// loader LIBRARY... URL NAME
//
// Loads the libraries side by side, as Python does its extensions, and runs the last one's node.
// It links neither muster nor gRPC.
#include <dlfcn.h>

#include <cstdio>

#include "node.h"

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  void* library = nullptr;
  for (int i = 1; i < argc - 2; ++i) {
    library = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      std::fprintf(stderr, "%s\n", dlerror());
      return 1;
    }
  }
  const auto run = reinterpret_cast<decltype(&RunNode)>(dlsym(library, "RunNode"));
  const int code = run(argv[argc - 2], argv[argc - 1]);
  return dlclose(library) == 0 ? code : 1;
}
