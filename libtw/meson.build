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

# Each instruction set is one file in gemm/cpu, and the flags that it needs.
instruction_sets = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mf16c']
  avx512 = avx2 + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']
  instruction_sets += {'avx2': avx2, 'avx_vnni': avx2}
  # A sanitized build is tested where it is built, so it needs AVX-512 only if this machine has it.
  if sanitized and compiler.get_define('__AVX512F__', args: '-march=native') == ''
    tw_args += ['-DTW_WITHOUT_AVX512']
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
kernel_objects = []
foreach name, flags : instruction_sets
  kernel_objects += static_library(
    'kernels_' + name,
    'gemm/cpu' / name + '.cpp',
    cpp_args: kernel_args + flags,
    include_directories: [public_headers, private_headers],
    gnu_symbol_visibility: 'inlineshidden',
    pic: true,
  ).extract_all_objects(recursive: false)
endforeach

# The catalog is compiled apart, so that all other files have the same flags with GPU kernels as without,
# and ccache can share their objects between such builds.
subdir('gemm/cuda')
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

tw_sources = [
  'api/boundary.cpp',
  'api/checkpoint.cpp',
  'api/cuda.cpp',
  'api/gemm.cpp',
  'api/library.cpp',
  'api/params.cpp',
  'api/save.cpp',
  'api/tensor.cpp',
  'api/values.cpp',
  'checkpoint/checkpoint.cpp',
  'checkpoint/containers/compression.cpp',
  'checkpoint/containers/tar.cpp',
  'checkpoint/containers/unzipped.cpp',
  'checkpoint/containers/zip.cpp',
  'checkpoint/containers/zip_record.cpp',
  'checkpoint/decode.cpp',
  'checkpoint/document.cpp',
  'checkpoint/dtype_codes.cpp',
  'checkpoint/expansion.cpp',
  'checkpoint/formats/deepspeed.cpp',
  'checkpoint/formats/distributed.cpp',
  'checkpoint/formats/distributed_safetensors.cpp',
  'checkpoint/formats/embedded.cpp',
  'checkpoint/formats/file_names.cpp',
  'checkpoint/formats/folders.cpp',
  'checkpoint/formats/foreign_files.cpp',
  'checkpoint/formats/formats.cpp',
  'checkpoint/formats/model_folders.cpp',
  'checkpoint/formats/npy_header.cpp',
  'checkpoint/formats/numpy_files.cpp',
  'checkpoint/formats/plain_pickle.cpp',
  'checkpoint/formats/rank_files.cpp',
  'checkpoint/formats/safetensors.cpp',
  'checkpoint/formats/sharded.cpp',
  'checkpoint/formats/torch_archive.cpp',
  'checkpoint/formats/torch_export.cpp',
  'checkpoint/formats/torch_legacy.cpp',
  'checkpoint/formats/torch_script_json.cpp',
  'checkpoint/formats/torch_tar.cpp',
  'checkpoint/formats/unread.cpp',
  'checkpoint/interpreter.cpp',
  'checkpoint/json.cpp',
  'checkpoint/key_text.cpp',
  'checkpoint/links.cpp',
  'checkpoint/members.cpp',
  'checkpoint/name_table.cpp',
  'checkpoint/naming.cpp',
  'checkpoint/numpy_types.cpp',
  'checkpoint/pickle/heap.cpp',
  'checkpoint/pickle/literals.cpp',
  'checkpoint/pickle/machine.cpp',
  'checkpoint/pieces.cpp',
  'checkpoint/quantized.cpp',
  'checkpoint/ranks.cpp',
  'checkpoint/rules_dill.cpp',
  'checkpoint/rules_distributed.cpp',
  'checkpoint/rules_numpy.cpp',
  'checkpoint/rules_python.cpp',
  'checkpoint/rules_torch.cpp',
  'checkpoint/safe_globals.cpp',
  'checkpoint/source_cursor.cpp',
  'checkpoint/sparse.cpp',
  'checkpoint/subclasses.cpp',
  'checkpoint/tree.cpp',
  'checkpoint/unnamed.cpp',
  'checkpoint/values.cpp',
  'checkpoint/walk.cpp',
  'checkpoint/walk_tensors.cpp',
  'core/bytes.cpp',
  'core/cgroup.cpp',
  'core/convert.cpp',
  'core/copy.cpp',
  'core/cpu.cpp',
  'core/crc32.cpp',
  'core/cuda/device.cpp',
  'core/cuda/driver.cpp',
  'core/cuda/function.cpp',
  'core/cuda/memory.cpp',
  'core/dlpack.cpp',
  'core/dtype.cpp',
  'core/lock.cpp',
  'core/os_linux.cpp',
  'core/os_linux_file.cpp',
  'core/os_linux_paths.cpp',
  'core/os_linux_new_file.cpp',
  'core/scratch.cpp',
  'core/source.cpp',
  'core/storage.cpp',
  'core/tensor.cpp',
  'core/tensor_reading.cpp',
  'core/text.cpp',
  'core/thread_pool.cpp',
  'core/view.cpp',
  'gemm/cuda/batches.cpp',
  'gemm/cuda/copies.cpp',
  'gemm/cuda/gemm.cpp',
  'gemm/cuda/heuristic.cpp',
  'gemm/cuda/indices.cpp',
  'gemm/cuda/kernels.cpp',
  'gemm/cuda/launch.cpp',
  'gemm/cuda/linear.cpp',
  'gemm/cuda/product.cpp',
  'gemm/cuda/self_check.cpp',
  'gemm/driver.cpp',
  'gemm/gemm.cpp',
  'gemm/indexed_rows.cpp',
  'gemm/indices.cpp',
  'gemm/instruction_sets.cpp',
  'gemm/linear.cpp',
  'gemm/operands.cpp',
  'gemm/panels.cpp',
  'gemm/plan.cpp',
  'gemm/route.cpp',
  'gemm/rows.cpp',
  'params/params.cpp',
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
  'writer/shard_index.cpp',
  'writer/storage_plan.cpp',
  'writer/torch_zip.cpp',
  'writer/values.cpp',
  'writer/zip_writer.cpp',
]

tw_static = static_library(
  'tw',
  tw_sources,
  objects: kernel_objects,
  cpp_pch: standard_headers,
  cpp_args: tw_args + pch_args + ['-DTW_VERSION="@0@"'.format(meson.project_version())],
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

# These name the files, since a wheel can't hold the libtw.so link.
foreach name, libs : {
  'tw': '-L${libdir} -Wl,-rpath,${libdir} -l:libtw.so.0',
  'tw-static': '-L${libdir} -l:libtw.a -lstdc++ -lz -lm -ldl -pthread',
}
  configure_file(
    input: 'tw.pc.in',
    output: name + '.pc',
    configuration: {
      'NAME': name,
      'VERSION': meson.project_version(),
      'LIB_TO_INCLUDE': lib_to_include,
      'LIBS': libs,
    },
    install_dir: lib_dir / 'pkgconfig',
    install_tag: 'runtime',
  )
endforeach
