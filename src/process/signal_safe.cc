#include "process/signal_safe.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>

#include "base/fd.h"

namespace muster::process {
namespace {

using core::Fd;

constexpr int kMaxDepth = 256;  // Each level takes stack and descriptors.

Fd OpenFolder(int parent, const char* name) {
  return Fd(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

void ForEachEntry(int folder, absl::FunctionRef<void(const char*)> visit) {
  alignas(dirent64) char buffer[1024];
  for (ssize_t size = 0; (size = getdents64(folder, buffer, sizeof buffer)) > 0;) {
    for (ssize_t at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer + at);
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") visit(entry->d_name);
      at += entry->d_reclen;
    }
  }
}

// The file has numbers with a space after each.
void ForEachNumber(int file, absl::FunctionRef<void(pid_t)> visit) {
  char buffer[2048];
  pid_t number = 0;
  for (ssize_t size = 0; (size = read(file, buffer, sizeof buffer)) > 0;) {
    for (const char c : std::string_view(buffer, size)) {
      if (c != ' ') {
        number = 10 * number + (c - '0');
      } else if (number > 0) {
        visit(std::exchange(number, 0));
      }
    }
  }
}

void WalkChildren(int proc, pid_t parent, int depth, WalkOrder order,
                  absl::FunctionRef<void(pid_t)> visit) {
  char path[32] = {};
  std::memcpy(std::to_chars(path, path + 16, parent).ptr, "/task", sizeof "/task");
  const Fd threads = depth < kMaxDepth ? OpenFolder(proc, path) : Fd();
  ForEachEntry(threads.get(), [&](const char* thread) {
    const Fd children(
        openat(OpenFolder(threads.get(), thread).get(), "children", O_RDONLY | O_CLOEXEC));
    ForEachNumber(children.get(), [&](pid_t child) {
      if (order == WalkOrder::kParentsFirst) visit(child);
      WalkChildren(proc, child, depth + 1, order, visit);
      if (order == WalkOrder::kChildrenFirst) visit(child);
    });
  });
}

void RemoveAt(int parent, const char* name, int depth) {
  if (unlinkat(parent, name, 0) == 0 || depth == kMaxDepth) return;
  const Fd folder = OpenFolder(parent, name);
  ForEachEntry(folder.get(), [&](const char* entry) { RemoveAt(folder.get(), entry, depth + 1); });
  unlinkat(parent, name, AT_REMOVEDIR);
}

}  // namespace

void ForEachDescendantOf(pid_t parent, WalkOrder order, absl::FunctionRef<void(pid_t)> visit) {
  const Fd proc = OpenFolder(AT_FDCWD, "/proc");
  char text[16];
  const ssize_t size = readlinkat(proc.get(), "self", text, sizeof text);
  pid_t self = 0;
  std::from_chars(text, text + std::max<ssize_t>(size, 0), self);
  // The /proc of another pid namespace would name other processes.
  if (self == getpid()) WalkChildren(proc.get(), parent, 0, order, visit);
}

bool ReadsAnEndedPipe(pid_t pid, ino_t other_than) {
  char path[32] = "/proc/";
  std::memcpy(std::to_chars(path + 6, path + 22, pid).ptr, "/fd/0", sizeof "/fd/0");
  struct stat about = {};
  if (stat(path, &about) != 0 || !S_ISFIFO(about.st_mode) || about.st_ino == other_than)
    return false;
  const Fd pipe(open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  pollfd ended{pipe.get(), POLLIN, 0};
  return poll(&ended, 1, 0) > 0 && (ended.revents & POLLHUP) != 0;
}

void Rename(const char* name) {
  prctl(PR_SET_NAME, name);
  char buffer[2048];
  const ssize_t size = read(Fd(open("/proc/self/stat", O_RDONLY)).get(), buffer, sizeof buffer);
  std::string_view fields(buffer, std::max<ssize_t>(size, 0));
  fields.remove_prefix(fields.rfind(')') + 1);
  // Fields 48 and 49 say where the command line lies. The name was field 2.
  for (int field = 2; field < 48; ++field) fields.remove_prefix(fields.find(' ') + 1);
  std::uintptr_t start = 0, end = 0;
  std::from_chars(fields.begin(), fields.end(), start);
  std::from_chars(fields.begin() + (fields.find(' ') + 1), fields.end(), end);
  if (start == 0 || end <= start) return;
  std::strncpy(reinterpret_cast<char*>(start), name, end - start - 1);
}

void RemoveTree(const char* path) { RemoveAt(AT_FDCWD, path, 0); }

}  // namespace muster::process
