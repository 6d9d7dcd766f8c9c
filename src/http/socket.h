#pragma once

#include <string>
#include <system_error>

#include "base/fd.h"

namespace muster::http {

using Socket = core::Fd;

inline std::string ErrorText(int error) { return std::generic_category().message(error); }

}  // namespace muster::http
