#include "process/program.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "io/files.h"

namespace muster::process {
namespace {

std::string CannotStart(const Program& program) {
  return "cannot start " + core::Quote(program.argv[0]);
}

absl::Status CheckWorkingDir(const Program& program) {
  const std::string& folder = program.working_dir;
  if (folder.empty() || access((folder + "/.").c_str(), X_OK) == 0) return absl::OkStatus();
  const int error = errno;
  return core::SystemError(error, CannotStart(program) + " in the folder " + core::Quote(folder));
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

}  // namespace

ExecArguments::ExecArguments(const Program& program) {
  for (const std::string& word : program.argv) argv_.push_back(const_cast<char*>(word.c_str()));
  for (const auto& [name, value] : program.env) variables_.push_back(name + "=" + value);
  for (std::string& variable : variables_) env_.push_back(variable.data());
  argv_.push_back(nullptr);
  env_.push_back(nullptr);
}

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

absl::Status ExplainStartError(int error, const Program& program) {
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
    case EAGAIN:
      return core::TooManyTasksError(what);
    case ETIME:
      return absl::DeadlineExceededError(what + ": its lease is in doubt");
    default:
      return core::SystemError(error, what);
  }
}

}  // namespace muster::process
