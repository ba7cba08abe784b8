# The graph passes of torch.compile. Dynamo prints the time of each as the process ends.
variable: TORCHINDUCTOR_DISABLED_PASSES
separator: ","
list_env:
  TORCH_LOGS: dynamo
pattern: '\] pass\.(?:\w+_passes\.)?(?P<name>\w+), \d'
disable: "{passes}"
