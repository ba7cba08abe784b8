# The graph passes of torch.compile. They are read from the timings that Dynamo prints at exit.
variable: TORCHINDUCTOR_DISABLED_PASSES
separator: ","
list_env:
  TORCH_LOGS: dynamo
pattern: '\] pass\.(?:\w+_passes\.)?(?P<name>\w+), \d'
disable: "{passes}"
