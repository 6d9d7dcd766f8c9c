// What a worker leaves behind if its guard is killed.
#pragma once

namespace muster::process {

// For main, in a program that starts its children only through guards: such processes then become
// its children, and not init's.
void AdoptOrphans();

// Kills them, and waits a little for them to be gone. It does nothing without AdoptOrphans.
void KillOrphans();

}  // namespace muster::process
