#include "launch/output/node_output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/log.h"
#include "base/percent.h"
#include "base/status.h"
#include "base/terminal.h"
#include "base/text.h"
#include "launch/shared_stdin.h"
#include "rendezvous/job_json.h"

namespace muster::launch {
namespace {

// Room is left for what is added to it. Names that are cut alike still get files of their own.
std::string FileName(const std::string& text) {
  constexpr std::size_t kLongest = 200;
  std::string name = core::PercentEncode(text);
  if (name.starts_with('.')) name.replace(0, 1, "%2E");  // Neither hidden nor "..".
  return name.substr(0, kLongest);
}

// If the stream is closed, writing to it fails as it would for the worker.
std::shared_ptr<Destination> Console(int fd, const char* name) {
  return std::make_shared<Destination>(
      Destination{core::Duplicate(fd).value_or(core::Fd()), name, true});
}

bool ConsoleIsOneFile() {
  struct stat out = {}, err = {};
  return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
         out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

std::optional<std::string> LinePrefix(const LaunchOptions& options, int rank, int local_rank) {
  if (options.console.prefix.empty() && options.workers == 1) return std::nullopt;
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  const std::string prefix =
      absl::StrReplaceAll(options.console.prefix, {{"${rank}", std::to_string(rank)},
                                                   {"${local_rank}", std::to_string(local_rank)},
                                                   {"${role_name}", options.role},
                                                   {"${hostname}", host}});
  return absl::StrReplaceAll(core::Harmless(prefix), {{"\n", "\\x0a"}});
}

}  // namespace

std::string NodeOutput::JobFolder(const LaunchOptions& options) {
  std::error_code error;
  const std::string absolute = std::filesystem::absolute(options.log_dir, error);
  return (error ? options.log_dir : absolute) + "/" + FileName(options.node.job);
}

absl::StatusOr<NodeOutput> NodeOutput::Create(const LaunchOptions& options,
                                              const std::function<void()>& wake) {
  NodeOutput output(options);
  for (auto* writer : {&output.files_, &output.first_console_, &output.second_console_}) {
    auto started = AsyncWriter::Start(wake);
    if (!started.ok()) return started.status();
    *writer = *std::move(started);
  }
  output.stdout_ = {output.first_console_.get(), Console(STDOUT_FILENO, "stdout")};
  // Two threads would mix their long lines in one file.
  output.stderr_ = {(ConsoleIsOneFile() ? output.first_console_ : output.second_console_).get(),
                    Console(STDERR_FILENO, "stderr")};
  return output;
}

std::string NodeOutput::BeginGeneration(const Roster& roster) {
  if (options_->log_dir.empty()) return "";
  // The stamp tells apart runs whose generations both count from 1.
  log_folder_ = absl::StrCat(JobFolder(*options_), "/", FileName(roster.nodes[0].stamp),
                             "-generation-", roster.round.generation);
  if (!core::MakeFolders(log_folder_).ok()) return "";
  // Of the nodes that share the folder, the first writes it.
  const std::string path = log_folder_ + "/ranks.json";
  if (auto file = core::OpenFile(path, O_WRONLY | O_CREAT | O_EXCL); file.ok()) {
    files_->Write(std::make_shared<Destination>(Destination{*std::move(file), core::Quote(path)}),
                  RankMap(roster));
  }
  return log_folder_;
}

std::shared_ptr<Destination> NodeOutput::NewLogFile(const std::string& stem, const char* ending) {
  if (options_->log_dir.empty()) return nullptr;
  const std::string folder = log_folder_.empty() ? JobFolder(*options_) : log_folder_;
  for (int taken = 0;; ++taken) {
    const std::string path =
        absl::StrCat(folder, "/", stem, taken == 0 ? "" : absl::StrCat(".", taken), ending);
    absl::StatusOr<core::Fd> file = core::OpenFile(path, O_WRONLY | O_CREAT | O_EXCL);
    if (file.ok()) {
      return std::make_shared<Destination>(Destination{*std::move(file), core::Quote(path)});
    }
    if (absl::IsAlreadyExists(file.status())) continue;
    core::Log(LogLevel::kWarning, core::MessageOf(file.status()) + "; going on without this log");
    lost_.Update(file.status());
    return nullptr;
  }
}

std::unique_ptr<WorkerStream> NodeOutput::Open(core::Fd pipe, LogStream stream, int rank,
                                               int local_rank) {
  const ConsoleOptions& console = options_->console;
  const bool out = stream == LogStream::kStdout;
  const std::vector<int>& chosen = console.local_ranks;
  const bool shown = (out ? console.show_stdout : console.show_stderr) &&
                     (chosen.empty() || std::count(chosen.begin(), chosen.end(), local_rank) > 0);
  return std::make_unique<WorkerStream>(
      std::move(pipe), shown ? (out ? stdout_ : stderr_) : Route{},
      LinePrefix(*options_, rank, local_rank),
      Route{files_.get(), NewLogFile(absl::StrCat("rank-", rank, out ? ".stdout" : ".stderr"))},
      GetsTerminal(options_->workers));
}

void NodeOutput::WriteReport(const std::string& kind, const std::string& node,
                             const std::string& report) {
  if (auto file = NewLogFile(kind + "." + FileName(node))) {
    files_->Write(std::move(file), report + "\n");
  }
}

void NodeOutput::WriteEvent(const std::string& node, const LaunchEvent& event) {
  // The first comes before any generation's folder, so the file is in the job's.
  if (!events_) events_ = NewLogFile("events." + FileName(node), ".jsonl");
  if (!*events_) return;
  core::Json json = core::Json::Object();
  json.Set("time", rendezvous::FormatTime(std::chrono::system_clock::now())).Set("node", node);
  json.Set("generation", event.generation).Set("kind", ToString(event.kind));
  if (event.rank >= 0) json.Set("rank", event.rank);
  if (event.pid != 0) json.Set("pid", event.pid);
  using Kind = LaunchEvent::Kind;
  const bool is_end = event.kind == Kind::kWorkerEnded || event.kind == Kind::kJobEnded ||
                      event.kind == Kind::kJobEndedWithoutNode;
  if (is_end || !event.exit.ok()) json.Set("exit_code", event.exit.code);
  files_->Write(*events_, json.Set("message", event.message).Line());
}

bool NodeOutput::reader_gone() const {
  return first_console_->reader_gone() || second_console_->reader_gone();
}

absl::Status NodeOutput::Finish(const std::stop_token& hurry) {
  absl::Status lost = lost_;
  for (AsyncWriter* writer : {files_.get(), first_console_.get(), second_console_.get()}) {
    if (!writer->Flush(hurry)) lost.Update(absl::CancelledError("stopped before it was written"));
    lost.Update(writer->first_failure());
  }
  return lost;
}

}  // namespace muster::launch
