#include "formats/host_data.hpp"

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem {

std::int64_t integer_in(const graph::Datum& datum, std::string_view role) {
  const Tensor& tensor = graph::tensor_in(datum, role);
  if (is_float(tensor.type()) || tensor.bytes().size() != element_size(tensor.type()))
    fail("its {} is {} {}, not one integer or truth", role, to_string(tensor.type()),
         to_string(tensor.shape()));
  std::int64_t number = 0;
  convert_elements(tensor.type(), tensor.bytes(), DataType::kInt64,
                   std::as_writable_bytes(std::span(&number, 1)));
  return number;
}

graph::Sketch sketch_of_any(const Tensor& typical) {
  return {typical.type(), {}, {}, typical, {true}};
}

graph::Sketch sketch_of_join(graph::Sketch part, std::size_t axis, bool is_new) {
  constexpr std::int64_t kTypicalParts = 8;
  if (is_new) {
    part.shape.insert(part.shape.begin() + axis, 1);
    part.sample.insert(part.sample.begin() + axis, 1);
  }
  part.shape[axis] = graph::kOpen;
  part.sample[axis] *= kTypicalParts;
  return {part.type, part.shape, part.sample};
}

graph::Sketch sketch_of_change(const graph::Sketch& earlier, graph::Sketch later) {
  if (earlier.type != later.type || earlier.shape.size() != later.shape.size()) return later;
  return graph::either(std::move(later), earlier);
}

}  // namespace tandem
