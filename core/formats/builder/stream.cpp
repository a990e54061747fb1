#include <tandem/stream.hpp>

namespace tandem {

Stream::Stream() : builder_(std::make_shared<Builder>()) {}

const Builder::Value& Stream::tail() const {
  if (!tail_) throw Error("a stream must start with an Input or a Constant");
  return *tail_;
}

Stream& Stream::operator<<(const layers::Input& input) {
  tail_ = builder_->input(input);
  return *this;
}

Stream& Stream::operator<<(const layers::Constant& constant) {
  tail_ = builder_->constant(constant);
  return *this;
}

Stream& Stream::operator<<(const layers::Layer& layer) {
  tail_ = builder_->add(tail(), layer, hints_);
  return *this;
}

Stream& Stream::operator<<(const layers::Layers& unit) {
  for (const layers::Layer& layer : unit) *this << layer;
  return *this;
}

Stream& Stream::operator<<(const layers::Concat& join) {
  std::vector<Builder::Value> inputs;
  inputs.reserve(join.branches.size());
  for (const Stream& stream : join.branches) inputs.push_back(stream.tail());
  tail_ = builder_->concat(join.name, inputs, join.axis, hints_);
  return *this;
}

Stream& Stream::operator<<(const layers::Elementwise& join) {
  tail_ =
      builder_->elementwise(join.name, join.operation, join.left.tail(), join.right.tail(), hints_);
  return *this;
}

Stream& Stream::operator<<(const layers::Output& output) {
  builder_->output(tail(), output);
  return *this;
}

Stream& Stream::operator<<(const layers::Device& device) {
  hints_.device = device.name;
  return *this;
}

Stream& Stream::operator<<(layers::Method method) {
  hints_.method = method;
  return *this;
}

}  // namespace tandem
