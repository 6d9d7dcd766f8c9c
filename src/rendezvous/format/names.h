// Nodes' names and other text, sorted, cut and shown as people expect.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace muster::rendezvous {

// Runs of digits compare as numbers: n7 before n66. A strict total order.
bool NaturalLess(std::string_view a, std::string_view b);
void SortNaturally(std::vector<std::string>& names);

// These cut between characters, so that UTF-8 stays valid.
std::string_view Head(std::string_view text, std::size_t bytes);
std::string_view Tail(std::string_view text, std::size_t bytes);

// A plain name as it is, and any other quoted and escaped.
std::string Show(std::string_view name);

// "a, b, c and 5 more", where `names` are the first of `total`.
std::string ShowList(const std::vector<std::string>& names, std::size_t total = 0);

}  // namespace muster::rendezvous
