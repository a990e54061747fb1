#include "graph_programs/driver.hpp"

int main(int argc, char** argv) {
  return tandem::app::run_graph_program({.name = "graph_googlenet", .networks = {"googlenet"}},
                                        argc, argv);
}
