#pragma once

#include <string>
#include <string_view>

#include "support/descriptor.h"

namespace muster::test {

// A new folder, in memory where there is room, that is removed on destruction. Those that a killed
// test left behind are removed by a later one.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return (path_ + '/').append(name); }
  // Writes a file in the folder and returns its path.
  std::string Write(std::string_view name, std::string_view contents) const;

 private:
  std::string path_;
  Descriptor in_use_;
};

// A file's contents, or "" if there is no such file.
std::string ReadFile(const std::string& path);

}  // namespace muster::test
