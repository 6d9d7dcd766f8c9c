#include "support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <ostream>
#include <stdexcept>

namespace muster::test {
namespace {

// Leads the child's process group, and kills it when the test's end of its stdin closes.
constexpr const char* kGuardScript = "trap '' HUP INT QUIT TERM; read -r _; kill -KILL 0";

// Output goes to files in memory, so a child never blocks on a pipe that nobody reads.
Descriptor MemoryFile(std::string_view contents = {}) {
  Descriptor file(CheckCall(memfd_create("muster-test", MFD_CLOEXEC), "memfd_create"));
  while (!contents.empty()) {
    contents.remove_prefix(CheckCall(write(file.get(), contents.data(), contents.size()), "write"));
  }
  CheckCall(lseek(file.get(), 0, SEEK_SET), "lseek");
  CheckCall(fcntl(file.get(), F_SETFL, O_APPEND), "fcntl");
  return file;
}

std::string ReadAll(const Descriptor& file) {
  std::string text;
  std::array<char, 65536> buffer;
  while (const ssize_t size = CheckCall(
             pread(file.get(), buffer.data(), buffer.size(), static_cast<off_t>(text.size())),
             "pread")) {
    text.append(buffer.data(), size);
  }
  return text;
}

// What a user's shell, scheduler or pod may have set for a real job.
bool IsUsersSetting(const std::string& name) {
  if (name.starts_with("MUSTER_TEST_")) return false;
  for (const char* prefix :
       {"ETCD_", "ETCDCTL_", "MUSTER_", "SLURM", "PET_", "PADDLE_", "TORCHELASTIC_", "MASTER_",
        "POD_IP", "JOB_COMPLETION_INDEX", "RANK", "WORLD_SIZE"}) {
    if (name.starts_with(prefix)) return true;
  }
  return false;
}

std::vector<std::string> Environment(const std::map<std::string, std::string>& added) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const std::string name = text.substr(0, text.find('='));
    if (!IsUsersSetting(name) && !added.contains(name)) entries.push_back(text);
  }
  for (const auto& [name, value] : added) entries.push_back((name + '=').append(value));
  return entries;
}

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// A `group` of 0 starts a new process group.
pid_t Spawn(std::vector<std::string> argv, std::vector<std::string> env,
            const std::array<int, 3>& streams, pid_t group) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int fd = 0; fd < 3; ++fd) posix_spawn_file_actions_adddup2(&actions, streams[fd], fd);
  posix_spawn_file_actions_addclosefrom_np(&actions, 3);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setpgroup(&attributes, group);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

  pid_t pid = 0;
  const int error = posix_spawnp(&pid, argv.at(0).c_str(), &actions, &attributes,
                                 Pointers(argv).data(), Pointers(env).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + argv[0]);
  return pid;
}

void Reap(pid_t pid) {
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace

Process::Process(const std::vector<std::string>& argv, const ProcessOptions& options)
    : out_(MemoryFile()), err_(MemoryFile()) {
  const Descriptor input = MemoryFile(options.input);
  std::array<int, 2> ends{};
  CheckCall(pipe2(ends.data(), O_CLOEXEC), "pipe2");
  const Descriptor guard_input(ends[0]);
  lifeline_ = Descriptor(ends[1]);
  guard_ = Spawn({"/bin/sh", "-c", kGuardScript}, {}, {ends[0], err_.get(), err_.get()}, 0);
  try {
    pid_ = Spawn(argv, Environment(options.env), {input.get(), out_.get(), err_.get()}, guard_);
  } catch (...) {
    KillGroup();
    throw;
  }
}

Process::~Process() {
  Signal(SIGKILL);  // It may have left the group.
  KillGroup();
  if (!exit_code_) Reap(pid_);
}

void Process::KillGroup() {
  kill(-guard_, SIGKILL);
  Reap(guard_);
}

std::string Process::out() const { return ReadAll(out_); }
std::string Process::err() const { return ReadAll(err_); }

bool Process::WaitForOut(std::string_view text, std::chrono::milliseconds timeout) const {
  return Eventually([&] { return out().find(text) != std::string::npos; }, timeout);
}

bool Process::WaitForErr(std::string_view text, std::chrono::milliseconds timeout) const {
  return Eventually([&] { return err().find(text) != std::string::npos; }, timeout);
}

std::optional<int> Process::Wait(std::chrono::milliseconds timeout) {
  int status = 0;
  const auto ended = [&] { return CheckCall(waitpid(pid_, &status, WNOHANG), "waitpid") == pid_; };
  if (!exit_code_ && Eventually(ended, timeout)) {
    exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return exit_code_;
}

void Process::Signal(int signal) {
  if (!exit_code_) kill(pid_, signal);
}

std::ostream& operator<<(std::ostream& stream, const RunResult& result) {
  return stream << "exit code " << result.exit_code << "\nstdout: " << result.out
                << "\nstderr: " << result.err;
}

RunResult Run(const std::vector<std::string>& argv, const ProcessOptions& options,
              std::chrono::milliseconds timeout) {
  Process process(argv, options);
  const std::optional<int> exit_code = process.Wait(timeout);
  if (!exit_code) throw std::runtime_error(argv[0] + " did not end; stderr: " + process.err());
  return {*exit_code, process.out(), process.err()};
}

std::string OutputOf(const RunResult& result) {
  if (result.exit_code != 0) {
    throw std::runtime_error("a program ended with code " + std::to_string(result.exit_code) +
                             ": " + result.err);
  }
  return result.out;
}

}  // namespace muster::test
