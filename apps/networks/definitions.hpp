// The layers of each built-in network, from after its input up to its logits.
#pragma once

#include <tandem/stream.hpp>

#include "networks/weights.hpp"

namespace tandem::networks {

void lenet5(Stream& net, const Weights& weights);
void alexnet(Stream& net, const Weights& weights);
void googlenet(Stream& net, const Weights& weights);
void mobilenet_v1(Stream& net, const Weights& weights);
void mobilenet_v1_075(Stream& net, const Weights& weights);
void inception_v4(Stream& net, const Weights& weights);
void resnet18(Stream& net, const Weights& weights);
void resnet50(Stream& net, const Weights& weights);

}  // namespace tandem::networks
