// Importing what torch.export.save writes.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "model/graph/graph.h"

namespace tw::model {

// An input or an output. A number that can change from call to call is a tensor with no dimensions.
struct Port {
  std::string name;
  tw_dtype dtype;
  Shape shape;
};

// A use of an operator that libtw lacks.
struct Lack {
  Site site;         // the first use
  std::string form;  // such as "with mode 'area'", or empty if libtw lacks the whole operator
  int64_t uses;
};

struct Program {
  std::string label;  // the file, for the start of a message
  // The inputs and outputs in flat order, which is the order of the graph's.
  std::vector<Port> inputs, outputs;
  // How they are nested, as the JSON
  //   {"args": [TREE, ...], "names": [TEXT, ...], "kwargs": [[TEXT, TREE], ...], "result": TREE}
  // "names" has the parameter's name for each of "args". A TREE is one of
  //   {"tensor": INDEX}        {"number": INDEX}       {"fixed": VALUE}
  //   {"tuple": [TREE, ...]}   {"list": [TREE, ...]}   {"dict": [[KEY, TREE], ...]}
  // A named tuple is a tuple. A dataclass, and a class of transformers, is a dict.
  std::string nesting;
  // If there are any, the graph is incomplete and must not be run.
  std::vector<Lack> lacks;
  // The weights that the graph reads and that have no values, as after an export on the meta
  // device. If there are any, the graph must not be run.
  std::vector<std::string> absent_weights;
  std::vector<Value> parameters;  // the constants that are parameters, not buffers, in torch
  std::unique_ptr<Graph> graph;
};

struct ImportSettings {
  // If given, its tensors replace the program's weights, by name.
  const Checkpoint *weights = nullptr;
  // Names of tensors in the exported graph, to append to the outputs. They are not in the nesting.
  std::vector<std::string> extra_outputs;
};

// Throws if `file` is not an exported program. The program doesn't refer to either Checkpoint.
Program import_program(const Checkpoint &file, const ImportSettings &settings);

// Throws if the program has lacks or absent weights, with a message that names them.
void check_complete(const Program &program);

}  // namespace tw::model
