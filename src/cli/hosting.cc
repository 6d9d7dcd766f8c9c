#include "cli/hosting.h"

#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "base/shell.h"
#include "cli/output.h"

namespace muster::cli {

void RaiseDescriptorLimit() {
  // Enough for the largest job. Some programs, which may inherit it, loop up to the limit.
  constexpr rlim_t kEnough = 1 << 18;
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, kEnough));
  setrlimit(RLIMIT_NOFILE, &files);
}

void ShowJoinCommand(const JobStore& job_store, std::string_view command,
                     const core::Arguments& arguments, bool token_is_in_home) {
  std::vector<std::string> argv = {program_invocation_name, std::string(command), "--master",
                                   job_store.url()};
  std::string own;
  for (const auto& [name, given] : arguments.values) {
    const std::string& value = given.text;
    if (name == "name" || name == "value" || name == "node-rank" || name == "host") {
      own += (own.empty() ? ", each with its own --" : ", --") + name;
    } else if (value.empty() || value.starts_with('-') || value == "true" || value == "false" ||
               name == "preload") {
      argv.push_back("--" + name + "=" + value);
    } else {
      argv.insert(argv.end(), {"--" + name, value});
    }
  }
  if (!arguments.program.empty()) argv.emplace_back("--");
  argv.insert(argv.end(), arguments.program.begin(), arguments.program.end());
  std::string note;
  if (token_is_in_home) {
    note =
        "a node that does not share this home folder needs MUSTER_TOKEN set to what "
        "~/.config/muster/token holds here";
  } else if (!job_store.token().empty() && !arguments.Find("token-file")) {
    note = "each node needs the same MUSTER_TOKEN or MUSTER_TOKEN_FILE as this one";
  }
  if (!note.empty()) Tell(note);
  Tell("run this on the other nodes" + own + ":\n\n  " + core::ShellWords(argv) + "\n");
}

}  // namespace muster::cli
