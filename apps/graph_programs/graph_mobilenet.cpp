#include "graph_programs/driver.hpp"

int main(int argc, char** argv) {
  return tandem::app::run_graph_program({.name = "graph_mobilenet",
                                         .networks = {"mobilenet_v1", "mobilenet_v1_075_160"},
                                         .takes_positional_paths = true},
                                        argc, argv);
}
