#include "model/import/program.h"

#include "core/text.h"
#include "model/import/signature.h"

namespace tw::model {
namespace {

constexpr int64_t kSchemaVersion = 8;
// The file's name and the advice must fit in a tw_error too.
constexpr size_t kMaxListBytes = 720;
constexpr std::string_view kHowToExport =
    "torch.export.save(torch.export.export(model.eval(), example_inputs), \"model.pt2\")";

const Source &graph_in(const Checkpoint &file) {
  const std::vector<Source> &graphs = file.document().graphs;
  const bool is_export = file.format() == std::string_view("torch-export");
  if (graphs.size() > 1) {
    fail(TW_ERR_UNSUPPORTED, "it holds ", graphs.size(),
         " programs; save each to a file of its own with torch.export.save");
  }
  if (is_export && graphs.empty()) {
    fail(TW_ERR_UNSUPPORTED,
         "it holds no graph, and libtw never loads compiled code, such as "
         "AOTInductor's; save the program with ",
         kHowToExport);
  }
  if (is_export) return graphs[0];
  for (size_t i = 0; i < file.globals().size(); ++i) {
    if (!file.globals()[i].starts_with("__torch__")) continue;
    fail(TW_ERR_UNSUPPORTED,
         "this is TorchScript, not an exported program; export the torch.nn.Module that it was "
         "made from: ",
         kHowToExport);
  }
  fail(TW_ERR_UNSUPPORTED,
       "this is a checkpoint of weights, not an exported program; load it into its model, and "
       "export that: ",
       kHowToExport);
}

Json read_graph(const Checkpoint &file, pickle::Heap &heap) {
  const Source &source = graph_in(file);
  heap.budget().spend(source.size());
  const Json root = Json::parse(source.read().chars(), heap);
  if (const int64_t major = root["schema_version"]["major"].integer(); major != kSchemaVersion) {
    fail(TW_ERR_UNSUPPORTED, "its graph has version ", major,
         " of torch's schema, and libtw reads version ", kSchemaVersion,
         major > kSchemaVersion ? "; update libtw" : "; export it again with torch 2.8 or later");
  }
  return root;
}

// Lists as many of the lacks as fit, each with its site or with only its operator.
std::pair<std::string, size_t> list_lacks(std::span<const Lack> lacks, bool with_sites) {
  std::string list;
  size_t listed = 0;
  for (const Lack &lack : lacks) {
    const Site &site = lack.site;
    const std::string op = concat(site.op, lack.form.empty() ? "" : " ", lack.form);
    const std::string item =
        concat(with_sites ? Site{"", op, site.module, site.line} : Site{"", site.op, "", ""});
    if (list.size() + item.size() > kMaxListBytes) break;
    list += concat(listed++ == 0 ? "" : "; ", item);
  }
  return {list, listed};
}

}  // namespace

Program import_program(const Checkpoint &file, const ImportSettings &settings) {
  return file.with_label([&] {
    pickle::Heap heap(file.document().limits.max_index_bytes);
    const Json root = read_graph(file, heap), module = root["graph_module"];
    Scope scope(module["graph"]);
    for (const std::string &name : settings.extra_outputs) scope.add_output(name);
    const std::vector<Weight> weights =
        find_weights(file, settings.weights, module["signature"], scope);

    // Only importing shows which weights the program changes. Those must be state from their first
    // use on, so such a program is imported again.
    for (std::set<size_t> changed;;) {
      const size_t known = changed.size();
      Scope fresh = scope;
      Program program =
          build_program({root, heap, fresh, weights, settings.extra_outputs}, changed);
      program.label = file.name();
      if (changed.size() == known) return program;
    }
  });
}

void check_complete(const Program &program) {
  if (const size_t count = program.lacks.size(); count > 0) {
    auto [list, listed] = list_lacks(program.lacks, true);
    const bool is_whole = listed == count;
    if (!is_whole) std::tie(list, listed) = list_lacks(program.lacks, false);
    if (listed < count) list += concat("; and ", count - listed, " more");
    fail(TW_ERR_UNSUPPORTED, program.label, ": libtw lacks ", count,
         count == 1 ? " operator: " : " operators: ", list,
         is_whole ? "" : "; `tw inspect` shows where each is used");
  }
  if (!program.absent_weights.empty()) {
    fail(TW_ERR_ARGUMENT, program.label, ": it has no values for ", list_of(program.absent_weights),
         ", as after an export on the meta device; pass a checkpoint that has them as its weights, "
         "or, for a buffer that isn't persistent, set program.constants[name] before saving");
  }
}

}  // namespace tw::model
