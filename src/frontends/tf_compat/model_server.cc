#include "runnel/command_line.h"

int main(int argc, char** argv) { return runnel::RunModelServer(argc, argv); }
