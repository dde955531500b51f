zlib = dependency('zlib', required: false)
if not zlib.found()
  error('libtw needs the headers of zlib: install zlib1g-dev (Debian, Ubuntu) or zlib-devel (Fedora)')
endif
tw_dependencies = [zlib, dependency('threads'), dependency('dl')]
private_headers = include_directories('.')
compiler = meson.get_compiler('cpp')
sanitizers = '@0@'.format(get_option('b_sanitize'))
sanitized = sanitizers not in ['none', '', '[]']

# Without contraction, a * b + c rounds the same wherever the compiler inlines it. Without traps, loops
# that select between floats can be vectorised.
tw_args = ['-ffp-contract=off', '-fno-trapping-math', '-Wconversion', '-Wno-sign-conversion', '-Wshadow']

# These sources are compiled once for each instruction set. backend/cpu/target.h says how they use it.
vector_sources = ['ops/gemm/weights/quantized/table.cpp', 'ops/gemm/weights/table.cpp']
# These gain nothing from an extension, and are compiled only for the sets that are not extensions.
base_vector_sources = [
  'ops/attention/cpu/kernels.cpp',
  'ops/convolution/cpu/kernels.cpp',
  'ops/elementwise/cpu/loops.cpp',
  'ops/gemm/cpu/direct_kernels.cpp',
  'ops/indexing/cpu/rows.cpp',
  'ops/normalization/cpu/kernels.cpp',
  'ops/recurrent/cpu/gates.cpp',
  'ops/reduction/cpu/kernels.cpp',
  'ops/resampling/cpu/kernels.cpp',
  'ops/sorting/cpu/comparisons.cpp',
]
base_sets = ['portable', 'avx2', 'avx512', 'neon']

# The instruction sets of backend/cpu/sets, and the flags that each needs.
instruction_sets = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mf16c']
  avx512 = avx2 + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']
  instruction_sets += {'avx2': avx2, 'avx_vnni': avx2}
  # A sanitized build is tested where it is built, so it needs AVX-512 only if this machine has it.
  if sanitized and compiler.get_define('__AVX512F__', args: '-march=native') == ''
    add_project_arguments('-DTW_WITHOUT_AVX512', language: 'cpp')
  else
    instruction_sets += {
      'avx512': avx512,
      'avx512_vnni': avx512 + ['-mavx512vnni'],
      'avx512_bf16': avx512 + ['-mavx512vnni', '-mavx512bf16'],
      'amx': avx512 + ['-mavx512vnni'],
    }
  endif
elif host_machine.cpu_family() == 'aarch64'
  instruction_sets += {
    'neon': [],
    'neon_dot': ['-march=armv8.2-a+dotprod'],
    'neon_bf16': ['-march=armv8.2-a+dotprod+bf16'],
  }
endif

# Tracking the variables of the unrolled kernels would double the time that they take to compile.
kernel_args = tw_args + (get_option('debug') ? ['-g1'] : [])
# These checks of each pointer would triple that time. ASan still checks the address of every access.
if sanitizers.contains('undefined')
  kernel_args += [
    '-fno-sanitize=alignment,bounds,null,object-size,pointer-overflow,vptr',
    '-fno-sanitize-address-use-after-scope',
  ]
endif
# The tests of products link only the first of these lists.
kernel_objects = []
model_kernel_objects = []
foreach name, flags : instruction_sets
  struct = ''
  foreach word : name.split('_')
    struct += word[0].to_upper() + word.substring(1)
  endforeach
  target = [
    f'-DTW_TARGET_NAME="@name@"',
    f'-DTW_TARGET_HEADER="backend/cpu/sets/@name@.h"',
    f'-DTW_TARGET_STRUCT=@struct@',
  ]
  compiled = vector_sources + (name in base_sets ? base_vector_sources : [])
  kernels = static_library(
    'kernels_' + name,
    compiled,
    cpp_args: kernel_args + flags + target,
    include_directories: [public_headers, private_headers],
    gnu_symbol_visibility: 'inlineshidden',
    pic: true,
    build_by_default: false,
  )
  foreach source : compiled
    if source.startswith('ops/gemm/')
      kernel_objects += kernels.extract_objects(source)
    else
      model_kernel_objects += kernels.extract_objects(source)
    endif
  endforeach
endforeach

# The catalog is compiled apart, so that all other files have the same flags with GPU kernels as without,
# and ccache can share their objects between such builds.
subdir('kernels')
kernel_objects += static_library(
  'cuda_catalog',
  cuda_catalog,
  cpp_args: tw_args,
  include_directories: [public_headers, private_headers],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
).extract_all_objects(recursive: false)

# Parsing the standard library is about half of the work of compiling a file. Debug builds go without the
# precompiled header, and so notice a missing #include.
standard_headers = []
pch_args = []
if get_option('b_pch') and (get_option('buildtype') == 'release' or sanitized)
  standard_headers = 'pch/standard.h'
  # GCC 12's precompiled headers lose the pragmas that silence these false alarms within std::string.
  if compiler.get_id() == 'gcc'
    pch_args = ['-Wno-array-bounds', '-Wno-stringop-overflow', '-Wno-stringop-overread']
  endif
endif

# GCC would clear each View with `rep stos`, whose start alone takes longer than a call of memset().
memset_args = compiler.get_supported_arguments('-mstringop-strategy=libcall')

tw_sources = [
  'api/attention.cpp',
  'api/boundary.cpp',
  'api/checkpoint.cpp',
  'api/cuda.cpp',
  'api/gemm.cpp',
  'api/library.cpp',
  'api/model.cpp',
  'api/model_run.cpp',
  'api/params.cpp',
  'api/save.cpp',
  'api/tensor.cpp',
  'api/values.cpp',
  'backend/cpu/convert.cpp',
  'backend/cpu/copy.cpp',
  'backend/cpu/crc32.cpp',
  'backend/cpu/features.cpp',
  'backend/cpu/instruction_sets.cpp',
  'backend/cpu/scratch.cpp',
  'backend/cpu/thread_pool.cpp',
  'backend/cpu/tiled_copy.cpp',
  'backend/cpu/tiles.cpp',
  'backend/cuda/cache.cpp',
  'backend/cuda/device.cpp',
  'backend/cuda/driver.cpp',
  'backend/cuda/function.cpp',
  'backend/cuda/graph_workspace.cpp',
  'backend/cuda/memory.cpp',
  'backend/cuda/reclaim.cpp',
  'backend/cuda/registry.cpp',
  'backend/cuda/staging.cpp',
  'backend/cuda/tensor_map.cpp',
  'backend/cuda/tenure.cpp',
  'backend/cuda/transfer.cpp',
  'backend/cuda/trial.cpp',
  'checkpoint/checkpoint.cpp',
  'checkpoint/containers/compression.cpp',
  'checkpoint/containers/tar.cpp',
  'checkpoint/containers/unzipped.cpp',
  'checkpoint/containers/zip.cpp',
  'checkpoint/containers/zip_record.cpp',
  'checkpoint/document/document.cpp',
  'checkpoint/document/json.cpp',
  'checkpoint/document/key_text.cpp',
  'checkpoint/document/name_table.cpp',
  'checkpoint/document/values.cpp',
  'checkpoint/formats/deepspeed.cpp',
  'checkpoint/formats/distributed.cpp',
  'checkpoint/formats/distributed_safetensors.cpp',
  'checkpoint/formats/embedded.cpp',
  'checkpoint/formats/file_names.cpp',
  'checkpoint/formats/folders.cpp',
  'checkpoint/formats/foreign_files.cpp',
  'checkpoint/formats/formats.cpp',
  'checkpoint/formats/gguf.cpp',
  'checkpoint/formats/gguf_header.cpp',
  'checkpoint/formats/model_folders.cpp',
  'checkpoint/formats/npy_header.cpp',
  'checkpoint/formats/numpy_files.cpp',
  'checkpoint/formats/plain_pickle.cpp',
  'checkpoint/formats/rank_files.cpp',
  'checkpoint/formats/ranks.cpp',
  'checkpoint/formats/safetensors.cpp',
  'checkpoint/formats/sharded.cpp',
  'checkpoint/formats/torch_archive.cpp',
  'checkpoint/formats/torch_export.cpp',
  'checkpoint/formats/torch_legacy.cpp',
  'checkpoint/formats/torch_script_json.cpp',
  'checkpoint/formats/torch_tar.cpp',
  'checkpoint/formats/unread.cpp',
  'checkpoint/index/links.cpp',
  'checkpoint/index/members.cpp',
  'checkpoint/index/naming.cpp',
  'checkpoint/index/unnamed.cpp',
  'checkpoint/input/source_cursor.cpp',
  'checkpoint/pickle/heap.cpp',
  'checkpoint/pickle/literals.cpp',
  'checkpoint/pickle/machine.cpp',
  'checkpoint/quantized/awq.cpp',
  'checkpoint/quantized/bitsandbytes.cpp',
  'checkpoint/quantized/compressed_tensors.cpp',
  'checkpoint/quantized/config.cpp',
  'checkpoint/quantized/fp4.cpp',
  'checkpoint/quantized/fp8.cpp',
  'checkpoint/quantized/ggml.cpp',
  'checkpoint/quantized/ggml_types.cpp',
  'checkpoint/quantized/gptq.cpp',
  'checkpoint/quantized/join.cpp',
  'checkpoint/quantized/part_notes.cpp',
  'checkpoint/quantized/recipe.cpp',
  'checkpoint/quantized/row_reader.cpp',
  'checkpoint/quantized/schemes.cpp',
  'checkpoint/quantized/torchao.cpp',
  'checkpoint/quantized/unpacking.cpp',
  'checkpoint/rules/dill.cpp',
  'checkpoint/rules/distributed.cpp',
  'checkpoint/rules/interpreter.cpp',
  'checkpoint/rules/numpy.cpp',
  'checkpoint/rules/python.cpp',
  'checkpoint/rules/safe_globals.cpp',
  'checkpoint/rules/subclasses.cpp',
  'checkpoint/rules/torch.cpp',
  'checkpoint/tensors/decode.cpp',
  'checkpoint/tensors/dtype_codes.cpp',
  'checkpoint/tensors/expansion.cpp',
  'checkpoint/tensors/numpy_types.cpp',
  'checkpoint/tensors/pieces.cpp',
  'checkpoint/tensors/quantized.cpp',
  'checkpoint/tensors/sparse.cpp',
  'checkpoint/walk/tensors.cpp',
  'checkpoint/walk/tree.cpp',
  'checkpoint/walk/walk.cpp',
  'core/bytes.cpp',
  'core/dtype.cpp',
  'core/error.cpp',
  'core/lock.cpp',
  'core/os/cgroup.cpp',
  'core/os/linux.cpp',
  'core/os/linux_file.cpp',
  'core/os/linux_new_file.cpp',
  'core/os/linux_paths.cpp',
  'core/overlap.cpp',
  'core/quantized.cpp',
  'core/text.cpp',
  'core/view.cpp',
  'model/cpu/attention.cpp',
  'model/cpu/bands.cpp',
  'model/cpu/compiler.cpp',
  'model/cpu/convolution.cpp',
  'model/cpu/elementwise.cpp',
  'model/cpu/indexing.cpp',
  'model/cpu/packed.cpp',
  'model/cpu/pooling.cpp',
  'model/cpu/product.cpp',
  'model/cpu/recurrent.cpp',
  'model/cpu/reduction.cpp',
  'model/cpu/sorting.cpp',
  'model/cpu/source.cpp',
  'model/cpu/view.cpp',
  'model/graph/expression.cpp',
  'model/graph/graph.cpp',
  'model/graph/primitives/attention.cpp',
  'model/graph/primitives/bands.cpp',
  'model/graph/primitives/bitcast.cpp',
  'model/graph/primitives/contraction.cpp',
  'model/graph/primitives/convolution.cpp',
  'model/graph/primitives/elementwise.cpp',
  'model/graph/primitives/elimination.cpp',
  'model/graph/primitives/fused.cpp',
  'model/graph/primitives/indexing.cpp',
  'model/graph/primitives/packed.cpp',
  'model/graph/primitives/pooling.cpp',
  'model/graph/primitives/products.cpp',
  'model/graph/primitives/recurrent.cpp',
  'model/graph/primitives/reduction.cpp',
  'model/graph/primitives/sorting.cpp',
  'model/graph/primitives/sources.cpp',
  'model/graph/primitives/views.cpp',
  'model/graph/progression.cpp',
  'model/graph/size.cpp',
  'model/import/aliases.cpp',
  'model/import/aten/activation.cpp',
  'model/import/aten/arithmetic.cpp',
  'model/import/aten/attention.cpp',
  'model/import/aten/comparison.cpp',
  'model/import/aten/complex.cpp',
  'model/import/aten/convolution.cpp',
  'model/import/aten/copy.cpp',
  'model/import/aten/creation.cpp',
  'model/import/aten/embedding.cpp',
  'model/import/aten/fourier.cpp',
  'model/import/aten/indexing.cpp',
  'model/import/aten/joining.cpp',
  'model/import/aten/linear_algebra.cpp',
  'model/import/aten/loss.cpp',
  'model/import/aten/normalization.cpp',
  'model/import/aten/padding.cpp',
  'model/import/aten/pooling.cpp',
  'model/import/aten/product.cpp',
  'model/import/aten/promotion.cpp',
  'model/import/aten/recurrent.cpp',
  'model/import/aten/reduction.cpp',
  'model/import/aten/resampling.cpp',
  'model/import/aten/scattering.cpp',
  'model/import/aten/segments.cpp',
  'model/import/aten/size.cpp',
  'model/import/aten/slicing.cpp',
  'model/import/aten/sorting.cpp',
  'model/import/aten/subscripts.cpp',
  'model/import/aten/transcendental.cpp',
  'model/import/aten/view.cpp',
  'model/import/control_flow.cpp',
  'model/import/declarations.cpp',
  'model/import/formula.cpp',
  'model/import/gguf_weights.cpp',
  'model/import/guards.cpp',
  'model/import/importer.cpp',
  'model/import/json.cpp',
  'model/import/nesting.cpp',
  'model/import/node_call.cpp',
  'model/import/operators.cpp',
  'model/import/program.cpp',
  'model/import/scalar.cpp',
  'model/import/scope.cpp',
  'model/import/sharing.cpp',
  'model/import/signature.cpp',
  'model/import/site.cpp',
  'model/import/weights.cpp',
  'model/model.cpp',
  'model/passes/aggregation.cpp',
  'model/passes/attention_masks.cpp',
  'model/passes/attention_operands.cpp',
  'model/passes/bands.cpp',
  'model/passes/broadcasts.cpp',
  'model/passes/cache_writes.cpp',
  'model/passes/epilogues.cpp',
  'model/passes/fuse_elementwise.cpp',
  'model/passes/indexing.cpp',
  'model/passes/mask_forms.cpp',
  'model/passes/merge_products.cpp',
  'model/passes/norms.cpp',
  'model/passes/pack_weights.cpp',
  'model/passes/padding.cpp',
  'model/passes/passes.cpp',
  'model/passes/pick_rows.cpp',
  'model/passes/recognize_activations.cpp',
  'model/passes/recognize_attention.cpp',
  'model/passes/recognize_rotary.cpp',
  'model/passes/rewrite.cpp',
  'model/passes/safe_softmax.cpp',
  'model/passes/simplify.cpp',
  'model/plan/arena.cpp',
  'model/plan/blame.cpp',
  'model/plan/planner.cpp',
  'model/plan/step.cpp',
  'model/run/executor.cpp',
  'model/run/inputs.cpp',
  'model/state.cpp',
  'ops/attention/cpu/arrays.cpp',
  'ops/attention/cpu/attention.cpp',
  'ops/attention/cpu/rows.cpp',
  'ops/attention/shapes.cpp',
  'ops/convolution/cpu/convolution.cpp',
  'ops/convolution/cpu/tiling.cpp',
  'ops/convolution/cpu/winograd.cpp',
  'ops/copy/cuda/copies.cpp',
  'ops/cuda/batches.cpp',
  'ops/elementwise/cpu/rotation.cpp',
  'ops/elementwise/cpu/routine.cpp',
  'ops/elementwise/cpu/scalar.cpp',
  'ops/elementwise/cpu/sweep.cpp',
  'ops/gemm/cpu/direct.cpp',
  'ops/gemm/cpu/driver.cpp',
  'ops/gemm/cpu/gemm.cpp',
  'ops/gemm/cpu/indexed_rows.cpp',
  'ops/gemm/cpu/indices.cpp',
  'ops/gemm/cpu/linear.cpp',
  'ops/gemm/cpu/packed_weight.cpp',
  'ops/gemm/cpu/panels.cpp',
  'ops/gemm/cpu/patch_source.cpp',
  'ops/gemm/cpu/plan.cpp',
  'ops/gemm/cpu/prepared.cpp',
  'ops/gemm/cpu/quantize.cpp',
  'ops/gemm/cpu/quantized/driver.cpp',
  'ops/gemm/cpu/quantized/layout.cpp',
  'ops/gemm/cpu/quantized/weight.cpp',
  'ops/gemm/cpu/route.cpp',
  'ops/gemm/cpu/rows.cpp',
  'ops/gemm/cpu/slabs.cpp',
  'ops/gemm/cuda/gemm.cpp',
  'ops/gemm/cuda/heuristic.cpp',
  'ops/gemm/cuda/hopper.cpp',
  'ops/gemm/cuda/launch.cpp',
  'ops/gemm/cuda/linear.cpp',
  'ops/gemm/cuda/packed.cpp',
  'ops/gemm/cuda/packed_check.cpp',
  'ops/gemm/cuda/plans.cpp',
  'ops/gemm/cuda/product.cpp',
  'ops/gemm/cuda/quantized.cpp',
  'ops/gemm/cuda/self_check.cpp',
  'ops/gemm/shapes.cpp',
  'ops/gemm/weights/format.cpp',
  'ops/indexing/cpu/aggregate.cpp',
  'ops/indexing/cpu/selection.cpp',
  'ops/indexing/cuda/indices.cpp',
  'ops/normalization/cpu/normalize.cpp',
  'ops/recurrent/cpu/layer.cpp',
  'ops/reduction/cpu/blocks.cpp',
  'ops/reduction/cpu/reduce.cpp',
  'ops/resampling/cpu/resample.cpp',
  'ops/resampling/cpu/taps.cpp',
  'ops/sorting/cpu/argsort.cpp',
  'ops/sorting/cpu/scan.cpp',
  'ops/sorting/cpu/search.cpp',
  'params/params.cpp',
  'tensor/dlpack.cpp',
  'tensor/quantized.cpp',
  'tensor/reading.cpp',
  'tensor/source.cpp',
  'tensor/storage.cpp',
  'tensor/tensor.cpp',
  'tensor/uploading.cpp',
  'writer/carried_scheme.cpp',
  'writer/convert.cpp',
  'writer/flat_losses.cpp',
  'writer/float_conversion.cpp',
  'writer/formats.cpp',
  'writer/input_guard.cpp',
  'writer/notes.cpp',
  'writer/npz.cpp',
  'writer/numpy_lists.cpp',
  'writer/output.cpp',
  'writer/patterns.cpp',
  'writer/pickler.cpp',
  'writer/plain_value.cpp',
  'writer/replacement.cpp',
  'writer/safetensors.cpp',
  'writer/save.cpp',
  'writer/selection.cpp',
  'writer/shard_index.cpp',
  'writer/storage_plan.cpp',
  'writer/torch_zip.cpp',
  'writer/values.cpp',
  'writer/zip_writer.cpp',
]

tw_static = static_library(
  'tw',
  tw_sources,
  objects: kernel_objects + model_kernel_objects,
  cpp_pch: standard_headers,
  cpp_args: tw_args + pch_args + memset_args,
  include_directories: [public_headers, private_headers],
  dependencies: tw_dependencies,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
  install: true,
  install_dir: lib_dir,
  install_tag: 'runtime',
)

# The soversion never changes, since no release breaks the ABI. The library is never unloaded, since
# its workers may be running its code.
tw_shared = shared_library(
  'tw',
  link_whole: tw_static,
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', '-Wl,-z,nodelete'],
  link_depends: 'exports.map',
  link_language: 'cpp',
  dependencies: tw_dependencies,
  soversion: '0',
  install: true,
  install_dir: lib_dir,
)

subdir('install')
