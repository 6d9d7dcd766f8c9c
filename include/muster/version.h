// muster makes two promises about later releases:
//
// 1. A program that follows this release's user docs keeps working. It is broken only where users
//    gain, and CHANGELOG.md then gives the upgrade step. Everything else changes freely, and no
//    code is kept only so that old programs run.
// 2. What this release stores in etcd opens, whole, in every later one: unchanged, or through a
//    tested migration.
//
// To follow the docs, a C++ program keeps to these rules:
//
// - Structs gain fields at the end. Use designated initialisers, and no structured bindings.
// - Enums gain values. Give each switch a default.
// - Functions gain overloads and defaulted parameters. Do not take their addresses.
// - muster gains names, so `using namespace muster` may come to clash with yours.
// - Namespaces inside muster are private, and so is the wording of errors and logs.
// - An object that was moved from, other than a Store, may only be destroyed or assigned to.
//
// Free functions are thread-safe unless they say otherwise.
//
// There is no promise of a stable ABI: build against the headers of the library that you link.
#pragma once

#include <string_view>

#include "muster/language.h"

namespace muster {

// The library's version, as "major.minor.patch". It cannot fail. Thread-safe.
std::string_view Version();

}  // namespace muster
