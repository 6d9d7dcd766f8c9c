#include "launch/spawn.h"

#include <spawn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "absl/strings/str_split.h"
#include "core/text.h"
#include "launch/files.h"

namespace muster::launch {
namespace {

std::string CannotStart(const Program& program) {
  return "cannot start " + core::Quote(program.argv[0]);
}

absl::Status CheckWorkingDir(const Program& program) {
  const std::string& folder = program.working_dir;
  if (folder.empty() || access((folder + "/.").c_str(), X_OK) == 0) return absl::OkStatus();
  const int error = errno;
  return SystemError(error, CannotStart(program) + " in the folder " + core::Quote(folder));
}

std::vector<std::string> Candidates(const Program& program) {
  const std::string& name = program.argv[0];
  if (name.find('/') != std::string::npos) return {name};
  const auto path = program.env.find("PATH");
  std::vector<std::string> files = absl::StrSplit(
      path == program.env.end() ? "/usr/local/bin:/usr/bin:/bin" : path->second, ':');
  for (std::string& file : files) file = (file.empty() ? "." : file) + "/" + name;
  return files;
}

absl::Status ExplainExecError(int error, const Program& program) {
  const std::string what = CannotStart(program);
  switch (error) {
    case ENOENT:  // The file itself was found.
      return absl::NotFoundError(what + ": its interpreter is missing; see its #! line");
    case ENOEXEC:
      return absl::PermissionDeniedError(what +
                                         ": it is no program for this machine and has no #! line");
    case EACCES:
      return absl::PermissionDeniedError(what + ": it or its interpreter may not be executed");
    case E2BIG:
      return absl::InvalidArgumentError(what + ": its arguments and variables are too long in all");
    default:
      return SystemError(error, what);
  }
}

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

absl::StatusOr<std::string> FindProgram(const Program& program) {
  if (absl::Status usable = CheckWorkingDir(program); !usable.ok()) return usable;
  const bool searched = program.argv[0].find('/') == std::string::npos;
  absl::Status error = absl::NotFoundError(CannotStart(program) +
                                           (searched ? ": it is not in PATH" : ": no such file"));
  if (searched && program.working_dir.empty() && access(program.argv[0].c_str(), F_OK) == 0) {
    error = absl::NotFoundError(CannotStart(program) +
                                ": it is not in PATH; for the file here, put ./ before its name");
  }
  for (const std::string& file : Candidates(program)) {
    const bool as_is = file[0] == '/' || program.working_dir.empty();
    const std::string from_here = as_is ? file : program.working_dir + "/" + file;
    struct stat about {};
    if (stat(from_here.c_str(), &about) != 0) continue;
    if (S_ISREG(about.st_mode) && access(from_here.c_str(), X_OK) == 0) return file;
    error = absl::PermissionDeniedError(
        CannotStart(program) + ": " + core::Quote(from_here) +
        (S_ISDIR(about.st_mode) ? " is a folder" : " is not executable"));
  }
  return error;
}

absl::StatusOr<pid_t> Spawn(const Program& program, pid_t group, Signals signals) {
  const absl::StatusOr<std::string> file = FindProgram(program);
  if (!file.ok()) return file.status();
  std::vector<std::string> variables;
  for (const auto& [name, value] : program.env) variables.push_back(name + "=" + value);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = 0;
  for (int stream = 0; stream < 3 && error == 0; ++stream) {
    const int fd = program.streams[stream];
    if (fd >= 0) error = posix_spawn_file_actions_adddup2(&actions, fd, stream);
  }
  // Other libraries, gRPC among them, leave descriptors open across exec.
  if (error == 0) error = posix_spawn_file_actions_addclosefrom_np(&actions, 3);
  if (error == 0 && !program.working_dir.empty()) {
    error = posix_spawn_file_actions_addchdir_np(&actions, program.working_dir.c_str());
  }

  sigset_t all, none;
  sigfillset(&all);
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  posix_spawnattr_setpgroup(&attributes, group);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setsigmask(&attributes, signals == Signals::kBlocked ? &all : &none);

  pid_t pid = 0;
  if (error == 0) {
    error = posix_spawn(&pid, file->c_str(), &actions, &attributes, Pointers(program.argv).data(),
                        Pointers(variables).data());
  }
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return ExplainExecError(error, program);
  return pid;
}

}  // namespace muster::launch
