#pragma once

// Is one node of a job of three, and returns the process's exit code.
extern "C" int RunNode(const char* url, const char* name);
