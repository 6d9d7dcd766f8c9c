// What only the nodes of a job say to the master, beside the calls in wire.h.
#pragma once

#include <cstdint>
#include <string_view>

#include "embedded/codec.h"

namespace muster::embedded {

// With kJobField: "MIN:MAX", the job's number of nodes.
inline constexpr char kSizeField[] = "muster-nodes";
// In the responses of a master that a node hosts. When it stops, its refusals also have the second.
inline constexpr char kHostedField[] = "muster-hosted";
inline constexpr char kStoppedField[] = "muster-stopped";

struct GenerationAnswer {
  bool serves_workers = false;
};

// This node is about to start a generation's workers, which want PyTorch's store on this port.
struct GenerationCall {
  using Answer = GenerationAnswer;
  static constexpr std::string_view kRoute = "generation";
  std::int64_t generation = 0;
};

// This run of the job is over, so a new node with its id belongs to the next.
struct FinishCall {
  using Answer = core::Nothing;
  static constexpr std::string_view kRoute = "finish";
};

void Fields(auto& io, Is<GenerationAnswer> auto& m) { io(m.serves_workers); }
void Fields(auto& io, Is<GenerationCall> auto& m) { io(m.generation); }

}  // namespace muster::embedded
