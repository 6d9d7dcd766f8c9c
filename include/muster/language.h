// Stops a compiler that is set to an older C++. Every other header includes it.
#pragma once

#if __cplusplus <= 201703L
#error "muster needs C++20: compile with -std=c++20 or later"
// Compilers go on after that, through hundreds of errors. Only a missing file stops them.
#include <stopping here, since muster needs C++20>
#endif
