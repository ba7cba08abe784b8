# XLA, under JAX, TensorFlow or PyTorch/XLA.
variable: XLA_FLAGS
list_env:
  TF_CPP_MIN_LOG_LEVEL: "0"
  TF_CPP_VMODULE: hlo_pass_pipeline=1
pattern: '\] +HLO pass (?P<name>[\w.-]+)$'
disable: --xla_disable_hlo_passes={passes}
