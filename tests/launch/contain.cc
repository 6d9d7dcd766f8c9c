// Runs its arguments in a Container, for tests that kill the owner or need a terminal.
#include <unistd.h>

#include <cstdio>

#include "muster/container.h"

int main(int argc, char** argv) {
  auto container = muster::Container::Create({.argv = {argv + 1, argv + argc}, .foreground = true});
  if (!container.ok() || !container->Start().ok()) return 100;
  const int code = container->Wait()->code;
  if (tcgetpgrp(STDIN_FILENO) == getpgrp()) std::puts("the terminal is back");
  return code;
}
