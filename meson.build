project(
  'libtw',
  'c',
  'cpp',
  version: run_command(
    'sed', '-n', 's/^#define TW_VERSION_STRING "\\(.*\\)"$/\\1/p', files('include/tw.h'),
    check: true,
  ).stdout().strip(),
  meson_version: '>=1.3',
  default_options: [
    'buildtype=release',
    'b_ndebug=if-release',
    'c_std=c99',
    'cpp_std=c++20',
    'warning_level=3',
  ],
)

# One layout serves both installs: PREFIX/{include,lib}, or tw/{include,lib} inside the wheel.
if get_option('python')
  python = import('python').find_installation(pure: false)
  include_dir = python.get_install_dir() / 'tw/include'
  lib_dir = python.get_install_dir() / 'tw/lib'
  lib_to_include = '../include'
else
  include_dir = get_option('includedir')
  lib_dir = get_option('libdir')
  lib_to_include = import('fs').relative_to(
    get_option('prefix') / include_dir,
    get_option('prefix') / lib_dir,
  )
endif

public_headers = include_directories('include')
install_data('include/tw.h', install_dir: include_dir, install_tag: 'runtime')

subdir('libtw')
if get_option('python')
  subdir('python')
endif
if get_option('tests')
  subdir('tests/native')
endif
if get_option('fuzz')
  subdir('tests/fuzz')
endif
