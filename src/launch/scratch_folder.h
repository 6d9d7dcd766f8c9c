// A generation's private folder, for its workers' sockets and the Python that they run first.
#pragma once

#include <string>

#include "muster/container.h"

namespace muster::launch {

class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  // Absolute, and short enough for a socket. Empty if no folder could be made.
  const std::string& path() const { return path_; }
  // Puts muster's Python in it, with or without the probe for hangs, and that first in PYTHONPATH.
  bool AddPython(bool probe, Environment& env) const;

 private:
  std::string path_;
};

}  // namespace muster::launch
