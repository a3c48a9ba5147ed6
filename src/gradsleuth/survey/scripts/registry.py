"""Prints each op that has a registered gradient, and whether it takes floating-point input and has a CPU kernel."""

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry, ops


def takes_floats(definition):
    allowed = {attr.name: attr.allowed_values.list.type for attr in definition.attr}
    choices = ([arg.type] if arg.type else allowed[arg.type_attr or arg.type_list_attr] for arg in definition.input_arg)
    return any(
        not types or any(tf.as_dtype(t).is_floating or tf.as_dtype(t).is_complex for t in types) for types in choices
    )


for name in sorted(ops._gradient_registry.list()):
    definition = op_def_registry.get(name)
    if definition and ops._gradient_registry.lookup(name):
        on_cpu = any(k.device_type in ("CPU", "DEFAULT") for k in kernels.get_registered_kernels_for_op(name).kernel)
        removed = 0 < definition.deprecation.version <= tf.version.GRAPH_DEF_VERSION
        print(f"registered|{name}|{takes_floats(definition):d}|{on_cpu:d}|{removed:d}")
