#include "support/temp_dir.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace muster::test {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNamePrefix = "muster-test-dir-";

fs::path Parent() {
  // Each etcd member allocates 128 MB of log at once, which a container's /dev/shm cannot hold.
  constexpr std::uintmax_t kRoomNeeded = std::uintmax_t{4} << 30;
  std::error_code error;
  const fs::space_info space = fs::space("/dev/shm", error);
  if (!error && space.available >= kRoomNeeded && access("/dev/shm", W_OK) == 0) return "/dev/shm";
  return fs::temp_directory_path();
}

// Empty if the folder's owner is alive and holds the lock.
Descriptor TryLock(const fs::path& folder) {
  Descriptor fd(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  return fd && flock(fd.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(fd) : Descriptor();
}

void RemoveAbandoned(const fs::path& parent) {
  // A young folder may be one whose owner is about to lock it.
  const auto cutoff = fs::file_time_type::clock::now() - std::chrono::minutes{1};
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, error)) {
    if (entry.path().filename().string().starts_with(kNamePrefix) &&
        entry.last_write_time(error) < cutoff && TryLock(entry.path())) {
      fs::remove_all(entry.path(), error);
    }
  }
}

}  // namespace

TempDir::TempDir() {
  const fs::path parent = Parent();
  RemoveAbandoned(parent);
  path_ = (parent / kNamePrefix).string() + "XXXXXX";
  CheckCall(mkdtemp(path_.data()) == nullptr ? -1 : 0, "mkdtemp");
  in_use_ = TryLock(path_);
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string TempDir::Write(std::string_view name, std::string_view contents) const {
  std::string path = *this / name;
  std::ofstream file(path, std::ios::binary);
  if (!(file << contents << std::flush)) throw std::runtime_error("cannot write " + path);
  return path;
}

std::string ReadFile(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

}  // namespace muster::test
