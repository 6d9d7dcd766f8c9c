// program URL NAME
#include "node.h"

int main(int argc, char** argv) { return argc == 3 ? RunNode(argv[1], argv[2]) : 2; }
