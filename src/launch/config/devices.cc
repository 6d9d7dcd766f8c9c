// Which accelerators a node has, and how many workers that makes.
#include <glob.h>
#include <sched.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "io/text_file.h"
#include "launch/config/raw_settings.h"

namespace muster::launch {
namespace {

struct Vendor {
  std::string asked;     // The values of --nproc-per-node that count its devices.
  std::string kind;      // As in Paddle's FLAGS_selected_<kind>.
  std::string variable;  // Lists the visible devices.
  std::string files{};   // One for each device, for when no variable does.
  std::string pci_id{};  // For files that several vendors have.
};

std::vector<Vendor> Vendors(const Environment& env) {
  // Paddle's plug-ins, such as "npu".
  if (const std::string own = Variable(env, "PADDLE_XCCL_BACKEND"); !own.empty()) {
    return {{"auto " + own, own + "s", absl::AsciiStrToUpper(own) + "_VISIBLE_DEVICES"}};
  }
  return {
      // AMD's runtime reads all three, and prefers them in this order.
      {"auto gpu", "gpus", "HIP_VISIBLE_DEVICES"},
      {"auto gpu", "gpus", "CUDA_VISIBLE_DEVICES", "/dev/nvidia[0-9]*"},
      {"auto gpu", "gpus", "ROCR_VISIBLE_DEVICES", "/dev/dri/renderD*", "0x1002"},
      {"auto xpu", "xpus", "XPU_VISIBLE_DEVICES", "/dev/xpu[0-9]*"},
      {"auto gpu xpu", "gpus", "ZE_AFFINITY_MASK"},
      // Only on request, since most of Intel's are a desktop's graphics.
      {"xpu", "gpus", "ZE_AFFINITY_MASK", "/dev/dri/renderD*", "0x8086"},
      {"auto npu", "npus", "ASCEND_RT_VISIBLE_DEVICES", "/dev/davinci[0-9]*"},
  };
}

int CountFiles(const Vendor& vendor) {
  glob_t files{};
  glob(vendor.files.c_str(), 0, nullptr, &files);
  const auto count =
      std::count_if(files.gl_pathv, files.gl_pathv + files.gl_pathc, [&](char* file) {
        const std::string name = std::filesystem::path(file).filename();
        return vendor.pci_id.empty() ||
               core::ReadTextFile("/sys/class/drm/" + name + "/device/vendor", 64)
                   .value_or("")
                   .starts_with(vendor.pci_id);
      });
  globfree(&files);
  return static_cast<int>(count);
}

struct Devices {
  std::string kind = "gpus";
  int count = 0;
  std::string variable{};          // Empty if files were counted.
  std::vector<std::string> ids{};  // As that lists them.
};

Devices FindDevices(const Environment& env, const std::string& asked) {
  std::vector<Vendor> vendors = Vendors(env);
  std::erase_if(vendors, [&](const Vendor& one) { return !absl::StrContains(one.asked, asked); });
  bool hidden = false;
  for (const Vendor& vendor : vendors) {
    std::vector<std::string> ids = SplitList(Variable(env, vendor.variable));
    if (!env.contains(vendor.variable) || ids == std::vector<std::string>{"all"}) continue;
    // Slurm writes the second for a job with none.
    for (const char* end : {"-1", "NoDevFiles"}) {
      ids.erase(std::find(ids.begin(), ids.end(), end), ids.end());
    }
    if (!ids.empty()) return {vendor.kind, static_cast<int>(ids.size()), vendor.variable, ids};
    hidden = true;
  }
  for (const Vendor& vendor : vendors) {
    if (const int count = hidden ? 0 : CountFiles(vendor); count > 0) return {vendor.kind, count};
  }
  return {};
}

int CountCpus() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
}

// Whether the line or the environment has something that only Paddle's launcher knows.
bool IsPaddles(const RawSettings& raw) {
  return std::any_of(raw.values.begin(), raw.values.end(), [](const auto& entry) {
    const auto& [name, value] = entry;
    return value.source.starts_with("PADDLE_") || name == "ips" || name == "run-mode" ||
           value.source.starts_with("--elastic") || value.source.starts_with("--job_id") ||
           value.source == "--rank";
  });
}

// A worker is told its devices' places among the visible ones. The user names the machine's own
// numbers, as under Paddle, or else those places.
absl::StatusOr<std::vector<std::string>> PlacesOf(const Value& list, const Devices& visible) {
  const std::vector<std::string> ids = SplitList(list.text);
  std::vector<std::string> places;
  for (const std::string& id : ids) {
    const auto place = std::find(visible.ids.begin(), visible.ids.end(), id);
    if (place != visible.ids.end()) places.push_back(std::to_string(place - visible.ids.begin()));
  }
  if (places.size() == ids.size()) return places;
  const auto is_place = [&](const std::string& id) {
    return Value{id}.Integer(0, visible.count - 1).ok();
  };
  if (visible.ids.empty() || std::all_of(ids.begin(), ids.end(), is_place)) return ids;
  return list.Error("is not within " + visible.variable);
}

absl::Status CountWorkers(const Environment& env, RawSettings& raw) {
  const std::string asked = absl::AsciiStrToLower(raw.Text("nproc-per-node"));
  if (asked != "auto" && asked != "cpu" && asked != "gpu" && asked != "xpu" && asked != "npu") {
    return absl::OkStatus();
  }
  const Value word = *raw.Get("nproc-per-node");
  int count = FindDevices(env, asked).count;
  if (count == 0 && (asked == "auto" || asked == "cpu")) count = CountCpus();
  if (count == 0) {
    return word.Error("was asked for, but no " + absl::AsciiStrToUpper(asked) + " is visible");
  }
  raw.Set("nproc-per-node", {std::to_string(count), word.source + " " + asked, word.origin});
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadDevices(const Environment& env, RawSettings& raw, LaunchOptions& options) {
  const Value* list = raw.Get("devices");
  const bool of_a_kind = list != nullptr && (list->source == "--xpus" || list->source == "--npus");
  const Devices visible = FindDevices(env, of_a_kind ? list->source.substr(2, 3) : "auto");
  options.device_kind = of_a_kind ? list->source.substr(2) : visible.kind;
  if (list != nullptr) {
    absl::StatusOr<std::vector<std::string>> places = PlacesOf(*list, visible);
    if (!places.ok()) return places.status();
    options.devices = *std::move(places);
    raw.Offer("nproc-per-node",
              {std::to_string(options.devices.size()), list->source, list->origin});
  } else if (IsPaddles(raw) && visible.count > 0) {
    raw.Offer("nproc-per-node",
              {std::to_string(visible.count), "Paddle's default", Origin::kScheduler});
    // Paddle gives a lone worker all of them.
    for (int i = 0; i < visible.count && raw.Text("nproc-per-node") == "1"; ++i) {
      options.devices.push_back(std::to_string(i));
    }
  }
  const bool plug_in = !Variable(env, "PADDLE_XCCL_BACKEND").empty();
  if (!env.contains("PADDLE_DISTRI_BACKEND") && (plug_in || (!list && visible.count == 0))) {
    options.env["PADDLE_DISTRI_BACKEND"] = plug_in ? "xccl" : "gloo";
  }
  return CountWorkers(env, raw);
}

}  // namespace muster::launch
