// How a basic shader reaches memory. An Address is an index into one array of buffers, which is
// declared once for each type of element. Commands::bind_buffers fills the bindings.

#define Address int
#define Target int

struct Places {
  Address arena, constants, input_edge, output_edge;
};
const Places launch = Places(0, 1, 2, 3);

#define READ(Block, type) \
  layout(binding = 0, std430) restrict readonly buffer Block { type at[]; }
#define WRITTEN(Block, type) layout(binding = 0, std430) buffer Block { type at[]; }

READ(WordBlock, uint) word_views[4];
READ(PairBlock, uvec2) pair_views[4];
READ(ChunkBlock, uvec4) chunk_views[4];
READ(QuadBlock, vec4) quad_views[4];
WRITTEN(TargetWordBlock, uint) target_word_views[4];
WRITTEN(TargetPairBlock, uvec2) target_pair_views[4];
WRITTEN(TargetChunkBlock, uvec4) target_chunk_views[4];
layout(binding = 1, std430) restrict readonly buffer Jobs { TableEntry at[]; } job_table;
layout(binding = 2, std430) buffer Counters { uint at[]; } counters;

#define Words(base) word_views[base]
#define Pairs(base) pair_views[base]
#define Chunks(base) chunk_views[base]
#define ConstantPairs Pairs
#define ConstantQuads(base) quad_views[base]
#define TargetWords(base) target_word_views[base]
#define TargetPairs(base) target_pair_views[base]
#define TargetChunks(base) target_chunk_views[base]

// As struct Arguments in shader.hpp, after its addresses.
layout(push_constant) uniform Arguments {
  layout(offset = 56) int skipped_groups;
  int first_groups[kMaxJobsPerLevel];
} pushed;

#define JOB_TABLE job_table
#define COUNTERS counters
