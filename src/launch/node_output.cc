#include "launch/node_output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/log.h"
#include "core/percent.h"
#include "core/status.h"
#include "core/text.h"

namespace muster::launch {
namespace {

// Room is left for what is added to it. Names that are cut alike still get files of their own.
std::string FileName(const std::string& text) {
  constexpr std::size_t kLongest = 200;
  std::string name = core::PercentEncode(text);
  if (name.starts_with('.')) name.replace(0, 1, "%2E");  // Neither hidden nor "..".
  return name.substr(0, kLongest);
}

std::shared_ptr<Destination> Console(int fd, const char* name) {
  absl::StatusOr<Fd> copy = Duplicate(fd);
  if (!copy.ok()) return nullptr;
  return std::make_shared<Destination>(Destination{*std::move(copy), name, true});
}

bool ConsoleIsOneFile() {
  struct stat out {
  }, err{};
  return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
         out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

std::string MakeScratchFolder() {
  const char* parent = std::getenv("TMPDIR");
  std::string path =
      absl::StrCat(parent != nullptr && *parent == '/' ? parent : "/tmp", "/muster-XXXXXX");
  return mkdtemp(path.data()) != nullptr ? path : "";
}

std::string HostName() {
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  return name;
}

}  // namespace

std::string NodeOutput::JobFolder(const LaunchOptions& options) {
  std::error_code error;
  const std::string absolute = std::filesystem::absolute(options.log_dir, error);
  return (error ? options.log_dir : absolute) + "/" + FileName(options.node.job);
}

NodeOutput::NodeOutput(const LaunchOptions& options)
    : options_(options),
      stdout_{&first_console_, Console(STDOUT_FILENO, "stdout")},
      // Two threads would mix their long lines in one file.
      stderr_{ConsoleIsOneFile() ? &first_console_ : &second_console_,
              Console(STDERR_FILENO, "stderr")} {}

NodeOutput::~NodeOutput() {
  std::error_code ignored;
  if (!scratch_.empty()) std::filesystem::remove_all(scratch_, ignored);
}

void NodeOutput::BeginGeneration(std::int64_t generation, const std::string& stamp) {
  const std::string name = absl::StrCat("/", FileName(stamp), "-generation-", generation);
  if (!options_.log_dir.empty()) {
    folder_ = log_folder_ = JobFolder(options_) + name;
    if (MakeFolders(folder_).ok()) return;
  }
  if (scratch_.empty()) scratch_ = MakeScratchFolder();
  folder_ = !scratch_.empty() && MakeFolders(scratch_ + name).ok() ? scratch_ + name : "";
}

std::shared_ptr<Destination> NodeOutput::NewLogFile(const std::string& stem) const {
  if (options_.log_dir.empty()) return nullptr;
  const std::string folder = log_folder_.empty() ? JobFolder(options_) : log_folder_;
  for (int taken = 0;; ++taken) {
    const std::string path =
        absl::StrCat(folder, "/", stem, taken == 0 ? "" : absl::StrCat(".", taken), ".log");
    absl::StatusOr<Fd> file = OpenFile(path, O_WRONLY | O_CREAT | O_EXCL);
    if (file.ok()) {
      return std::make_shared<Destination>(Destination{*std::move(file), core::Quote(path)});
    }
    if (absl::IsAlreadyExists(file.status())) continue;
    core::Log(LogLevel::kWarning, core::MessageOf(file.status()) + "; going on without this log");
    return nullptr;
  }
}

absl::StatusOr<std::unique_ptr<OutputPump>> NodeOutput::Open(LogStream stream, int rank,
                                                             int local_rank) {
  const ConsoleOptions& console = options_.console;
  const bool out = stream == LogStream::kStdout;
  const std::vector<int>& chosen = console.local_ranks;
  const bool shown = (out ? console.show_stdout : console.show_stderr) &&
                     (chosen.empty() || std::count(chosen.begin(), chosen.end(), local_rank) > 0);
  std::string prefix =
      absl::StrReplaceAll(console.prefix, {{"${rank}", std::to_string(rank)},
                                           {"${local_rank}", std::to_string(local_rank)},
                                           {"${role_name}", options_.role},
                                           {"${hostname}", HostName()}});
  return OutputPump::Start(
      shown ? (out ? stdout_ : stderr_) : Route{}, std::move(prefix),
      {&files_, NewLogFile(absl::StrCat("rank-", rank, out ? ".stdout" : ".stderr"))});
}

void NodeOutput::WriteFailure(const std::string& node, const std::string& report) {
  if (auto file = NewLogFile("failure." + FileName(node))) {
    files_.Write(std::move(file), report + "\n", {});
  }
}

void NodeOutput::Flush(const std::stop_token& hurry) {
  for (Outlet* outlet : {&files_, &first_console_, &second_console_}) outlet->Flush(hurry);
}

}  // namespace muster::launch
