#include "launch.glsl"
#include "storage.glsl"
#include "functions.glsl"
