# Clang, and other compilers that use its driver.
version: (?i)clang|DPC\+\+
variable: CCC_OVERRIDE_OPTIONS
prefix: +
in_build: true
# A link does not use -mllvm, and under -Werror the warning about that would fail it.
limit: -mllvm -opt-bisect-limit={limit} -Wno-unused-command-line-argument
pattern: >-
  (?x) BISECT:\ running\ pass\ \((?P<number>\d+)\)\ (?P<name>.+?)\ on\ (?:
  (?: function\ \(? | \( | loop\ .*\ in\ function\ )? (?!loop$) (?P<function>[\w$.]+) \)? $
  | (?P<loop>.*[Ll]oop.*) | .* )
undefined_behaviour: [-fno-strict-aliasing, -fwrapv]
workarounds:
  (?i)loop-?vectorize.*: [-fno-vectorize]
  (?i)slp-?vectorize.*: [-fno-slp-vectorize]
  (?i).*unroll.*: [-fno-unroll-loops]
  (?i).*inlin.*: [-fno-inline]
  -ffast-math|-Ofast: [-fno-finite-math-only, -fno-unsafe-math-optimizations, -fno-fast-math]
  -f(?!no-)([^=]+): ['-fno-\1']
  .*: [-O1, -O0]
