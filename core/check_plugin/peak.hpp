// A loop that does nothing but float32 multiply-adds, as fast as the processor can.
#pragma once

namespace tandem::check {

struct MultiplyAddLoop {
  void (*run)();
  double operations;  ///< In one call; a multiply-add is two.
  const char* instructions;
};

MultiplyAddLoop widest_multiply_add_loop();

}  // namespace tandem::check
