// What a guard needs from /proc and the file system. A forked child of a threaded process may take
// no lock and allocate nothing, so these use system calls alone.
#pragma once

#include <sys/types.h>

#include "absl/functional/function_ref.h"

namespace muster::process {

enum class WalkOrder { kParentsFirst, kChildrenFirst };

// Visits the descendants of `parent`. One that is forked meanwhile may be missed, and all are if
// /proc does not list children.
void ForEachDescendantOf(pid_t parent, WalkOrder order, absl::FunctionRef<void(pid_t)> visit);

// Whether the process's stdin is a pipe that nobody writes to any more, and is not `other_than`.
bool ReadsAnEndedPipe(pid_t pid, ino_t other_than);

// Replaces what ps shows of this process.
void Rename(const char* name);

// Removes a folder with all that is in it, and follows no link.
void RemoveTree(const char* path);

}  // namespace muster::process
