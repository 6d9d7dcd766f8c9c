// libFuzzer's entry points. MUSTER_FUZZ_TARGET names the target, and its seeds are written to the
// folder MUSTER_FUZZ_CORPUS. With no target, the program lists them.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "muster/log.h"
#include "target.h"

namespace {

bool (*run)(std::string_view) = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  muster::SetLogLevel(muster::LogLevel::kOff);
  const char* name = std::getenv("MUSTER_FUZZ_TARGET");
  const char* corpus = std::getenv("MUSTER_FUZZ_CORPUS");
  for (const muster::fuzz::Target& target : muster::fuzz::AllTargets()) {
    if (name == nullptr) std::puts(target.name.c_str());
    if (name == nullptr || target.name != name) continue;
    run = target.run;
    for (std::size_t i = 0; corpus != nullptr && i < target.seeds.size(); ++i) {
      std::ofstream(std::string(corpus) + "/seed-" + std::to_string(i)) << target.seeds[i];
    }
    return 0;
  }
  if (name != nullptr) std::fprintf(stderr, "there is no fuzz target %s\n", name);
  std::exit(name == nullptr ? 0 : 2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  run({reinterpret_cast<const char*>(data), size});
  return 0;
}
