#include "graph_programs/driver.hpp"

int main(int argc, char** argv) {
  return tandem::app::run_graph_program(
      {.name = "graph_inception_v4", .networks = {"inception_v4"}}, argc, argv);
}
