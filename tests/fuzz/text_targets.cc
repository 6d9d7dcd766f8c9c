// What people and schedulers type.
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/shell.h"
#include "base/terminal.h"
#include "base/text.h"
#include "connect/url.h"
#include "etcd/endpoints.h"
#include "io/host_port.h"
#include "launch/config/settings.h"
#include "rendezvous/format/keys.h"
#include "target.h"

namespace muster::fuzz {
namespace {

using Strings = std::vector<std::string>;

bool Has(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

bool Endpoints(std::string_view input) {
  const auto list = etcd::ParseEndpoints({std::string(input)}, false);
  if (!list.ok()) {
    // It may hold a password, unless its only '@' is in a socket's path.
    const bool secret = Has(input, "?") || Has(input, "#") ||
                        (Has(input, "@") && input.find_first_of("uU") == input.npos);
    MUSTER_PROPERTY(!secret || !Mentions(list.status(), "\""));
    return Refused(list.status());
  }
  MUSTER_PROPERTY(!list->endpoints.empty());
  MUSTER_PROPERTY(!list->directory.starts_with('/') && !list->directory.ends_with('/'));
  for (const etcd::Endpoint& endpoint : list->endpoints) {
    MUSTER_PROPERTY(IsPrintable(endpoint.Name()) && IsPrintable(endpoint.Target()));
    MUSTER_PROPERTY(endpoint.Target().find_first_of(" ,?#@") == std::string::npos);
    MUSTER_PROPERTY(endpoint.host.empty() != endpoint.path.empty());
    if (endpoint.host.empty()) continue;
    MUSTER_PROPERTY(endpoint.port >= 1 && endpoint.port <= 65'535);
    const auto again = etcd::ParseEndpoints({"etcd://" + endpoint.Name()}, endpoint.tls);
    MUSTER_PROPERTY(again.ok() && again->endpoints == std::vector{endpoint});
  }
  return true;
}

bool Url(std::string_view input) {
  const auto url = ParseStoreUrl(input);
  if (!url.ok()) {
    const bool secret =
        Has(input, "?") || Has(input, "#") ||
        (Has(input, "@") && !Has(absl::AsciiStrToLower(std::string(input)), "unix"));
    MUSTER_PROPERTY(!secret || !Mentions(url.status(), "\""));
    return Refused(url.status());
  }
  if (url->scheme != StoreUrl::Scheme::kHttp) return true;
  const std::string address = url->master.ToString();
  // It goes into a request's Host header.
  MUSTER_PROPERTY(IsPrintable(address) && !Has(address, " "));
  MUSTER_PROPERTY(url->master.port >= 1 && url->master.port <= 65'535);
  const auto again = ParseStoreUrl("http://" + address + url->directory);
  MUSTER_PROPERTY(again.ok() && again->master.ToString() == address);
  MUSTER_PROPERTY(again->directory == url->directory);
  return true;
}

bool Durations(std::string_view input) {
  const auto duration = core::ParseDuration(input);
  if (!duration.ok()) return Refused(duration.status());
  MUSTER_PROPERTY(*duration >= Duration::zero() && *duration <= std::chrono::days(36'500));
  MUSTER_PROPERTY((*duration == Duration::zero()) ==
                  (input.find_first_of("123456789") == input.npos));
  MUSTER_PROPERTY(core::ParseDuration(core::FormatDuration(*duration)) == duration);
  return true;
}

bool NodeRange(std::string_view input) {
  const auto size = ParseJobSize(input);
  if (!size.ok()) return Refused(size.status());
  const auto [low, high] = std::pair(size->min_peers, size->max_peers);
  MUSTER_PROPERTY(1 <= low && low <= high && high <= 32'768);
  MUSTER_PROPERTY(Has(input, std::to_string(low)) && Has(input, std::to_string(high)));
  const auto again = ParseJobSize(std::to_string(low) + ":" + std::to_string(high));
  MUSTER_PROPERTY(again.ok() && again->min_peers == low && again->max_peers == high);
  return true;
}

bool HostList(std::string_view input) {
  const auto hosts = launch::ExpandHostList(input);
  if (!hosts.ok()) return Refused(hosts.status());
  MUSTER_PROPERTY(!hosts->empty() && hosts->size() <= 32'768);
  const Strings some(hosts->begin(), hosts->begin() + std::min<std::size_t>(hosts->size(), 64));
  for (const std::string& host : some) {
    MUSTER_PROPERTY(!host.empty() && host.size() <= 255 && IsPrintable(host));
    MUSTER_PROPERTY(host.find_first_of("[], ") == std::string::npos);
  }
  MUSTER_PROPERTY(launch::ExpandHostList(absl::StrJoin(some, ",")).value_or(Strings()) == some);
  return true;
}

// A line that begins with '$' is a variable, and any other is a word of the command line.
bool LaunchSettingsOf(std::string_view input) {
  Strings words;
  Environment env;
  for (const std::string& line : Strings(absl::StrSplit(core::ToAbsl(input), '\n'))) {
    if (line.starts_with('$')) {
      env.insert(std::pair<std::string, std::string>(
          absl::StrSplit(line.substr(1), absl::MaxSplits('=', 1))));
    } else {
      words.push_back(line);
    }
  }
  const auto settings = launch::ParseLaunchSettings(words, env, {});
  if (!settings.ok()) return Refused(settings.status());
  if (settings->help) return true;
  const LaunchOptions& options = settings->options;
  const MasterOptions& node = options.node;
  MUSTER_PROPERTY(1 <= node.min_peers && node.min_peers <= node.max_peers);
  MUSTER_PROPERTY(options.node_rank.value_or(0) >= 0);
  MUSTER_PROPERTY(options.node_rank.value_or(0) < node.max_peers);
  MUSTER_PROPERTY(options.workers >= 1 && options.workers <= 1'024);
  MUSTER_PROPERTY(core::CheckNothingStray(options.log_dir).ok());
  MUSTER_PROPERTY(!node.job.empty() && (settings->dry_run || !options.argv.empty()));
  return true;
}

// What a shell makes of one word.
std::string Unquoted(const std::string& word) {
  std::string text;
  if (word.starts_with("$'")) {
    MUSTER_PROPERTY(word.find('\'', 2) == word.size() - 1);
    MUSTER_PROPERTY(absl::CUnescape(word.substr(2, word.size() - 3), &text));
    return text;
  }
  bool quoted = false;
  for (std::size_t i = 0; i < word.size(); ++i) {
    if (word[i] == '\'') {
      quoted = !quoted;
    } else if (!quoted && word[i] == '\\') {
      text += word.at(++i);
    } else {
      MUSTER_PROPERTY(quoted || !Has(" \"$`;&|<>()*?[]{}~#!", word.substr(i, 1)));
      text += word[i];
    }
  }
  MUSTER_PROPERTY(!quoted && !word.empty());
  return text;
}

bool Escapes(std::string_view input) {
  const std::string word = core::ShellWord(input);
  MUSTER_PROPERTY(Unquoted(word) == input && !Has(word, "\n") && core::Harmless(word) == word);
  const std::string shown = core::Harmless(input);
  MUSTER_PROPERTY(core::Harmless(shown) == shown && (shown == input || !IsPrintable(input)));
  MUSTER_PROPERTY(!Has(shown, "\x1b") && !Has(shown, "\r") && !Has(shown, "\xc2\x9b"));
  MUSTER_PROPERTY(IsPrintable(core::Quote(input)));

  const std::string segment = rendezvous::Escape(input);
  MUSTER_PROPERTY(IsPrintable(segment) && !Has(segment, "/"));
  const bool is_name = !input.empty() && input.size() <= 255;
  MUSTER_PROPERTY(is_name ? rendezvous::Unescape(segment) == input
                          : !rendezvous::Unescape(segment));
  // No name and no rank has two keys.
  if (const auto name = rendezvous::Unescape(input)) {
    MUSTER_PROPERTY(rendezvous::Escape(*name) == input);
  }
  if (const auto rank = rendezvous::RankIn(input, rendezvous::kFinishedPrefix)) {
    MUSTER_PROPERTY(rendezvous::FinishedKey(*rank) == input);
  }
  return true;
}

}  // namespace

std::vector<Target> TextTargets() {
  return {
      {"endpoints",
       Endpoints,
       {"etcd://a:1,etcd://B:2379/dir/", "https://[fe80::1%eth0]:7 10.0.0.1", "unixs:///a%b,c"}},
      {"url", Url, {"node0:29400", " HTTP://[::1]:80/a/b\n", "memory://x", "etcd://a"}},
      {"duration", Durations, {"30", "1.5s", "500ms", "1h2m3s", " 7D ", "36500d"}},
      {"node_range", NodeRange, {"4", "2:8", " 1 : 32768"}},
      {"host_list", HostList, {"n[001,009-011],login", "r[1-2]n[9-10]-ib a\n"}},
      {"launch_settings",
       LaunchSettingsOf,
       {"--nnodes=2:4\n--node_rank\n1\n--ttl=5s\n--gpus=0,1\n--tee=3\n--\ntrain.py",
        "--rdzv-backend=etcd\n--rdzv-endpoint=a,[::1]:1\n--rdzv-conf=timeout=5\n-m\nx",
        "--ips=a,b\n--host=b\n--sort_ip\n1\n--elastic_level=-1\n--local-ranks-filter=0\nx",
        "$SLURM_JOB_ID=7\n$SLURM_NODELIST=n[1-2]\n$SLURM_NODEID=1\n$SLURMD_NODENAME=n2\nx",
        "$JOB_COMPLETION_INDEX=1\n$HOSTNAME=j-1\n$PET_NNODES=2\n$MASTER_PORT=1\nx",
        "$CUDA_VISIBLE_DEVICES=2,3\n--standalone\n--nproc=gpu\n--devices=3\n--dry-run"}},
      {"escapes",
       Escapes,
       {"it's \"a\" $b\\", "\x1b[2J\n'", "\xc3\xa9\xe2\x80\xae\xf0\x9f\x98\x80", "a%2Fb",
        "m-done/10"}},
  };
}

}  // namespace muster::fuzz
