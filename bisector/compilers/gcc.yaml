# GCC cannot stop after its first n passes, so they are disabled by name.
version: Free Software Foundation
list_options: -fdump-passes -fdump-tree-ssa=stderr -fdump-tree-optimized=stderr
pattern: '^ +(?P<name>(?:tree|ipa|rtl)-\S+) +: +ON$'
disable: -fdisable-{pass}
function_pattern: '^;; Function (?P<name>.+?) \((?P<symbol>[\w.$]+), funcdef_no'
disable_in: -fdisable-{pass}={functions}
# Without these passes, GCC 12 crashes or makes a program that does not run. Some of them are only
# containers for other passes.
required: >-
  (?x) tree-( omplower | lower | lower_vaarg | eh | cfg | fixup_cfg\d* | ssa | release_ssa | ompexp
  | cplxlower.* | veclower.* | switchlower.* | resx | ehdisp | isel | optimized | nothrow | fab\d?
  | early_optimizations | loop | loopinit | loopdone | no_loop | adjust_alignment | walloca\d
  | waccess\d | local-fnsummary\d | objsz\d? | early_objsz )
  | ipa-( visibility | build_ssa_passes | opt_local_passes | whole-program | (free-)?fnsummary\d?
  | remove_symbols | comdats | targetclone | simdclone | ipa_oacc.* | inline )
  | rtl-( expand | vregs | (into|outof)_cfglayout | dfinit | dfinish | rtl | loop2(_init|_done)?
  | ira | reload | pro_and_epilogue | split\d | mode_sw | asmcons | reginfo | stack | barriers
  | dwarf2 | eh_ranges | nothrow | alignments | mach | vartrack | shorten | final )
undefined_behaviour: [-fno-strict-aliasing, -fwrapv]
workarounds:
  tree-(vect|slp)\d*: [-fno-tree-vectorize]
  tree-e?(?!vect|slp)(\D+)\d*: ['-fno-tree-\1', '-fno-\1']
  ipa-(\D+)\d*: ['-fno-ipa-\1']
  rtl-(\D+)\d*: ['-fno-\1']
  -ffast-math|-Ofast: [-fno-finite-math-only, -fno-unsafe-math-optimizations, -fno-fast-math]
  -f(?!no-)([^=]+): ['-fno-\1']
  ((?:tree|ipa|rtl)-.+): ['-fdisable-\1']
  .*: [-O1, -O0]
