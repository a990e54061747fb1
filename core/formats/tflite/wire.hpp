// What the files that read the flatbuffer share.
#pragma once

#include "base/fail.hpp"
#include "formats/tflite/model.hpp"
#include "schema_generated.h"

namespace tandem::tflite {

using graph::Ints;
template <class T>
using List = flatbuffers::Vector<T>;
template <class T>
using Tables = List<flatbuffers::Offset<T>>;

// The format leaves out a list or a text that is empty.
template <class T>
std::uint32_t count(const List<T>* list) {
  return list == nullptr ? 0 : list->size();
}
inline Ints numbers(const List<std::int32_t>* list) {
  return list == nullptr ? Ints{} : Ints(list->begin(), list->end());
}
inline std::string text(const flatbuffers::String* string) {
  return string == nullptr ? std::string() : string->str();
}

template <class T>
const T& entry(const Tables<T>* list, std::uint32_t index, std::string_view kind) {
  if (index >= count(list))
    fail("it is damaged: it refers to {} {}, but has {}", kind, index, count(list));
  return *list->Get(index);
}

Options read_options(const wire::Operator& source);
/// The numbers of the subgraphs that it calls.
Ints called_subgraphs(const wire::Operator& source);
/// The converter writes a FlexBuffers map, but an operator's author may store any bytes.
graph::Attributes custom_attributes(const std::vector<std::uint8_t>& bytes);

}  // namespace tandem::tflite
