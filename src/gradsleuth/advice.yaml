# The symptoms, root causes first: findings are sorted in this order.
#   severity: fault or note
#   advice: what to do about each cause. `default` serves the causes that are not listed.
#   advice_if: by cause, advice that takes its place where all these facts, or the `op`, were measured. The first that fits counts.
#   why_no_patch: by cause, why no edit is proposed where none of the known ones fits
#   other_causes: those that `default` serves, so that `ignore` can tell them from a misspelling
none_gradient:
  severity: fault
  advice:
    default: Compute the target from the source with TensorFlow ops alone, while the tape is recording.
    numpy: Keep the value a tensor, and use TensorFlow ops on it. Call a model as `model(x)`, not `model.predict(x)`.
    weight_copy: Compute the new weights from the originals with tensor arithmetic, and run the model on those tensors (`stateless_call` in Keras 3).
    assignment: Use the computed tensor itself, and keep `assign` for updates outside the tape.
    unwatched: Call `tape.watch(...)` on it before its first use, or make it a trainable variable.
    separate_read: Differentiate against the variable, or against the very tensor that the target was computed from.
    integer_dtype: Keep it in floating point from the source to the target (`4.0`, not `4`).
    no_op_gradient: Compute the loss from the value before this op, or use a smooth stand-in. Keep the op for metrics.
    outside_tape: Move this line inside the `with tf.GradientTape()` block, so that it runs again at each step.
    rebound: Update the variable in place with `assign` or `assign_sub`. To scale a starting value, do so inside `tf.Variable(...)`.
    function_boundary: Take the gradient inside the `tf.function`, or split it so that the source is an argument.
    stop_gradient: Remove the stop_gradient, or leave this source out of the gradient call.
    tape_reset: Compute the value after `reset()`, and watch the source again. Or use a second tape.
    unused: Check that this is the source and target you meant. If it is unused by design, leave it out or pass `unconnected_gradients="zero"`.
  why_no_patch:
    weight_copy: The model has to run on weights that are computed from the originals. That changes the whole inner update, and is no local edit.
    unused: The runs cannot tell which source and target you meant.
backward_error:
  other_causes: [op_gradient]
  severity: fault
  advice:
    default: Compute the same value with ops whose gradient supports these inputs. Do not catch the error, since the step then learns nothing.
    custom_gradient: Return one gradient for each input, with that input's shape and dtype. Accept `variables` if the function reads any.
    call: Read the error. A tape gives only one gradient, unless it is opened with `persistent=True`.
weights_reset:
  other_causes: [after_training, after_loading]
  severity: fault
  advice:
    default: Keep using the session that holds the weights, or restore a checkpoint in the new one. Initialise only variables that have no value yet.
non_finite:
  other_causes: [domain, imposed_mode, op_gradient]
  severity: fault
  advice:
    default: Find why this op's input leaves its domain. If it only touches the edge, keep it off by a small margin. If it lies well outside, a clamp would hide the mistake and stop the gradient.
    masked_branch: "Make the input safe before the op as well: `f(tf.where(ok, x, 1.0))`, and then select the result."
    infinite_slope: The value is finite here, but its derivative is not. Keep the op's input away from that point by a small margin.
    overflow: Scale the inputs, the loss or the learning rate down, or work in log space.
    input: Clean the data before it is used. Multiplying a NaN by zero or masking it later does not remove it.
    in_the_data: Keep this op's input inside its domain for every example. Replace or filter out sentinels and missing values before it.
    update: Compute the update in float32, and guard its divisions and roots. In float16 an epsilon of 1e-8 is 0.
    not_positive_definite: Add more to the diagonal, or build the matrix so that it is positive definite.
    compiler: Write the guard so that regrouping cannot lose it, such as `tf.maximum(x, eps)` for `x + eps`.
  why_no_patch:
    domain: None of the known edits fits this code. No clamp is tried on an input that lies well outside the op's domain.
    input: Only you know which value belongs in place of the bad one, or whether the example should go.
    in_the_data: Only you know which value belongs in place of the bad one, or whether the example should go.
  advice_if:
    domain:
      - facts: {op: Softmax}
        advice: &masked_row A row whose scores are all -inf has no softmax. Mask with a large finite number such as -1e9, and leave that row out of the loss.
      - facts: {op: LogSoftmax}
        advice: *masked_row
      - facts: {op: Log}
        advice: Take the logarithm of a probability from the logits, with `log_softmax`, `log_sigmoid` or a loss on logits. If the input is negative, find why, since a clamp would only hide that.
      - facts: {op: RealDiv}
        advice: Find why the divisor is zero. If that is expected, as for an empty mask, use `tf.math.divide_no_nan`.
      - facts: {op: Mul}
        advice: Zero times Inf is NaN. Mask with a large finite number, or select with `tf.where`.
    infinite_slope:
      - facts: {op: Sqrt}
        advice: The root of 0 is finite, but its derivative is not. Take `tf.sqrt(tf.maximum(x, 1e-12))`, or use the squared value.
      - facts: {op: Pow}
        advice: The derivative of a power is not finite at 0. Use `tf.square` or a product for a whole exponent, and otherwise keep the base above 0.
    overflow:
      - facts: {dtype: float16, in_backward_pass: "False"}
        advice: Cast this op's input to float32, or work in log space. Loss scaling does not reach the forward pass.
      - facts: {dtype: float16, loss_scaled: "True"}
        advice: Compute this op in float32, or start from a lower loss scale.
      - facts: {dtype: float16}
        advice: Compute this op in float32, or scale its inputs down.
    not_positive_definite:
      - facts: {dtype: float32}
        advice: Add more to the diagonal (about 1e-4 of it), or factorise in float64.
wrong_gradient:
  other_causes: [op_gradient]
  severity: fault
  advice:
    default: The fault is TensorFlow's. Compute the same value with other ops, and report the bug with the reproducer.
    custom_gradient: "Derive the backward function again, and check each sign, factor and sum against the right value. Without `tf.custom_gradient`, TensorFlow derives it itself. If the difference is meant, as in a straight-through estimator, add `# gradsleuth: ignore[wrong_gradient]`."
    numpy: Use the TensorFlow op for this step. If the value is meant to be a constant, say so with `tf.stop_gradient`.
    custom_upstream: Multiply by the upstream gradient. Without that, any scaling or later op makes the result wrong.
    lost_term: Compute this term with TensorFlow ops inside the tape's block. If it is only for display, keep it out of the target.
    held_constant: Nothing to fix if that is meant; `tf.stop_gradient` says so. Otherwise use TensorFlow ops for this step.
    recomputed_draws: Draw the mask or noise outside the recomputed function and pass it in, or use a stateless op with a fixed seed.
    improper_labels: Normalise each row of the labels, weight the loss and not the labels, or use `sigmoid_cross_entropy_with_logits` for several labels at once.
    singular_point: Use one op that is differentiable here, or move the input off this exact point.
  why_no_patch:
    op_gradient: The fault is TensorFlow's, and no other op is known to compute the same.
mask_ignored:
  severity: fault
  advice:
    default: Multiply each example's loss by its weight before any sum or mean. Under `fit`, return one loss for each example.
    lost: "Give the mask to the layers after this one, as in `GRU(...)(x, mask=mask)`, or apply it here. A layer that keeps each position apart can pass it on with `supports_masking = True`. In Keras 3, `MultiHeadAttention` may take the mask off its own inputs."
    after_recurrent: Keep the mask, as in `mask = tokens != 0`, and give it to each later layer, and to the loss as its sample weights.
    not_applied: Leave the padded positions out here, by giving this op the mask or by multiplying with it.
    misapplied: Check which value of the mask marks the padding, and along which axis. Before a softmax, add a large negative number to the padded scores; do not multiply them.
    window: Set the padded positions to zero before the convolution, if the amount of padding is not to matter.
    weights_unused: Pass the third part of the data on, as in `self.compute_loss(x, y, y_pred, sample_weight)`.
    weights_after_mean: Keep one loss for each example until the weights are applied, by reducing over the last axis only.
    weights_broadcast: Give the losses and the weights the same shape.
mixed_examples:
  severity: fault
  advice:
    default: Work along the axis of time or of features. The first axis is the batch.
    layout: Use `tf.transpose` to change the order of axes. A reshape keeps the order of the entries, so it may only split or join neighbouring axes.
    misaligned: Keep each example in its own rows. To repeat rows use `tf.repeat`, and to reverse or shift time name that axis.
    normalised: Normalise within each example, usually with `axis=-1`.
    wrong_axis: Work along the axis of time or of features. If these rows are one sequence or set, all is well.
    moved_axis: Keras layers take the batch first. Keep it there.
replica_scaling:
  severity: fault
  advice:
    default: Scale the loss so that the sum over all replicas is the loss of the whole batch.
    replica_mean: Divide by the size of the global batch, as `tf.nn.compute_average_loss` does, and any penalty by the number of replicas.
    penalty: Pass the penalty through `tf.nn.scale_regularization_loss`.
    divided_twice: Divide once. `compute_average_loss`, `fit` and the losses of Keras 3 already divide by the number of replicas.
    aggregation: Give the optimizer each replica's own gradient. It sums them itself.
    unequal_parts: Sum the losses of each part, and divide by the number of examples or tokens in the whole batch.
    penalty_per_part: Add the penalty once for each update, or divide it by the number of micro-batches.
    sum_of_means: Divide by the number of micro-batches, unless the learning rate was chosen for their sum.
zero_gradient:
  severity: fault
  advice:
    default: Keep the op's inputs in the range where its derivative is not zero, by scaling the data or the starting weights.
    clip: Scale the inputs so that they fall inside the range, or replace the clip with a smooth bound or a loss on logits.
    saturation: Scale the inputs or the starting weights down, or compute the loss from the logits.
    dead_units: Lower the learning rate, start the biases at zero or above, or use a leaky ReLU.
    constant: The target cannot depend on the source this way. For one output unit use a sigmoid; otherwise differentiate a single output or a proper loss.
    constant_input: Look at the inputs as they arrive here. Check each cast, integer division and buffer that they pass.
    axis_of_one: Normalise over an axis with more than one entry, or leave the normalisation out after a layer with one unit.
    piecewise_linear: Use a smooth activation, such as tanh or softplus, where second derivatives matter.
    undetached_sample: Wrap the sample in `tf.stop_gradient` before you compute its log-probability.
    flat_op: Use a smooth stand-in for this op in the loss.
    zero_weights: Start the weights at random values, not at zero.
    zero_factor: Check where this factor comes from, such as an integer division or an empty mask.
    vanishing: Use ReLU-like activations, normalisation or skip connections.
    underflow: Sum logarithms in place of a long product, or compute this op in a wider type.
  advice_if:
    underflow:
      - facts: {dtype: float16, loss_scaled: "False"}
        advice: Compute this op in float32, or use a `LossScaleOptimizer`.
untrained_variable:
  severity: fault
  advice:
    default: Give these weights to the gradient call and to the optimizer.
    unlisted: In a Keras model, make weights with `add_weight` or `keras.Variable`, and keep layers in attributes or lists. Hold Keras 3 layers in a `keras.Model`, not a `tf.Module`. Mark a constant `trainable=False`.
    stale_list: Ask for `trainable_variables` at each step, or after the model has been called and unfrozen.
    made_anew: Make the layer or variable once, outside the step, and call it inside.
    frozen: Keras 3 does not keep the flags that it saw in `compile`. Set `trainable = True` before the model's own step, and back after it.
    frozen_parent: Make the whole model trainable, and then freeze the layers that should stay fixed.
    left_out: If it is meant to learn, add it to the sources or to a model. Otherwise mark it `trainable=False`.
    not_recompiled: Call `compile` again after changing `trainable`.
    stale_copy: Compute it from the variable inside the layer's `call` or the step, so that it follows the variable and gets a gradient.
misapplied_gradient:
  severity: fault
  advice:
    default: Give the optimizer each gradient once, with the variable that it was taken for.
    other_variable: Use one and the same list of variables for the gradient and for the update.
    never_applied: Call `optimizer.apply_gradients(zip(gradients, variables))`, and in a session run the op that it returns.
    loss_scale: In Keras 3, differentiate `optimizer.scale_loss(loss)` and pass the gradients on as they are. In Keras 2, use both `get_scaled_loss` and `get_unscaled_gradients`.
    zero_rate: A schedule counts optimizer steps, not epochs, so give it `epochs * steps_per_epoch`. Or set a learning rate above zero.
    rounded_away: Keep the variables in float32 (the policy `mixed_bfloat16` or `mixed_float16` does), or raise the learning rate.
    no_move: Check the learning rate, and what this update computes from the gradient.
    zeros_with_momentum: Call the optimizer only in the steps that should move the weights, or use `gradient_accumulation_steps`.
    constant_update: Check what is done to the gradient before it is applied. `tf.clip_by_value` takes the lower bound first.
    unexplained: Check what is done to the gradient before it is applied, and what else this line writes to the weights.
    never_cleared: Set the sum back to zero after each update.
optimizer_reset:
  severity: fault
  advice:
    default: Make the optimizer, and call `compile`, once before the loop. To change the learning rate, assign to `optimizer.learning_rate` or use a schedule.
loss_mismatch:
  severity: fault
  advice:
    default: Make the last activation, the loss and the targets agree.
    probabilities_as_logits: Remove the last activation, or use the loss that takes probabilities.
    logits_as_probabilities: Pass `from_logits=True` to the loss, or end the model with a softmax or sigmoid.
    unreachable_targets: Scale the targets into the activation's range, or remove the activation.
    unused_penalty: Add `sum(model.losses)` to the loss, inside the tape. In a v1 graph, add `tf.losses.get_regularization_loss()`.
exploding_gradient:
  severity: fault
  advice:
    default: Lower the learning rate, scale the inputs and targets, or clip the gradient with `global_clipnorm`.
    amplification: Bound this layer's output, as `tanh` does in a recurrent layer, or lower the learning rate and scale the inputs.
data_pipeline:
  severity: fault
  advice:
    default: Check that each step gets other examples, each beside its own label.
    unpaired: "Reorder inputs and labels together: index both with one permutation, or shuffle the dataset after `zip`."
    one_batch: Let the index move on at each step, and make any iterator once, outside the loop.
    frozen_draw: Draw with `tf.random` inside `Dataset.map`, or wrap the NumPy code in `tf.numpy_function`.
    shuffled_state: Pass `shuffle=False` to `fit`, and keep the batches of a dataset in their order.
not_learning:
  severity: fault
  advice:
    default: Try to overfit one small batch, and simplify the script until that works.
    data: Look at a few inputs and labels as they leave this line, and compare them with what enters it.
    model: Change or remove this part of the model. Check its axes and its arguments.
    loss: Check which argument is the prediction, and that the labels have its shape and range.
    update: The data, the model and the loss can learn. Check the optimizer's settings, and all that writes to the weights.
  advice_if:
    data:
      - facts: {kind: wiped}
        advice: Keep the values in floating point from here on, and check each cast and each buffer's dtype.
      - facts: {kind: scale}
        advice: Scale the inputs once, to a deviation near 1 or to the range that a pretrained base expects.
      - facts: {kind: sorted}
        advice: Shuffle the examples before they are batched, with a buffer as large as the dataset.
      - facts: {kind: no_signal}
        advice: If the labels are meant to be random, ignore this. Otherwise check that each label belongs to its input.
    model:
      - facts: {kind: initialiser}
        advice: Use the layer's default initialiser, or scale yours by the number of inputs.
      - facts: {kind: other}
        advice: Try a simpler model, and add its parts back one at a time.
    loss:
      - facts: {kind: wiped}
        advice: Check the depth of `one_hot`, any label smoothing, and each cast that the labels pass.
      - facts: {kind: sign}
        advice: An optimizer minimises. Negate a likelihood or a score once, and a loss not at all.
      - facts: {kind: swamped}
        advice: Weight this term down, or reduce both terms in the same way. A sum beside a mean differs by the number of entries.
      - facts: {kind: constant}
        advice: Compare each prediction with its own label before you reduce, in one shape, and count errors on both sides.
    update:
      - facts: {kind: on_its_way}
        advice: It may only need more steps. Otherwise check the optimizer's settings, and all that writes to the weights.
      - facts: {kind: write}
        advice: Write these values into a copy of the model, or only once training has ended.
      - facts: {kind: constraint}
        advice: Loosen or remove the constraint.
      - facts: {kind: decay}
        advice: Lower `weight_decay`. Each step shrinks the weights by it times the learning rate.
      - facts: {kind: ascent}
        advice: Subtract the gradient. An optimizer does that itself, so give it the gradient as it is.
      - facts: {kind: slow}
        advice: Raise the learning rate, and check any schedule, clipping or epsilon that shrinks the steps.
      - facts: {kind: large}
        advice: Lower the learning rate.
mismatch:
  other_causes: [kernel]
  severity: fault
  advice:
    default: Pin this setting, and report the op to TensorFlow with both values.
    python_state: Keep state that changes between calls in a `tf.Variable`, or pass it as a tensor argument. Draw random numbers with `tf.random`.
    tracing: Keep the function's results out of Python lists and attributes, and use `tf.TensorArray` and `tf.Variable` for what its loops collect.
    compiler: Write the expression so that regrouping cannot change it, or run this part without compiling it.
run_to_run:
  severity: fault
  advice:
    default: Seed every generator at the top of the script with `keras.utils.set_random_seed`, and turn on op determinism.
    unseeded: Call `keras.utils.set_random_seed(n)` first. It seeds Python, NumPy and TensorFlow; any other generator needs a seed of its own.
    hash_order: Sort the set before you use its order, and use `hashlib` for `hash`. PYTHONHASHSEED works only when it is set before Python starts.
    input_pipeline: Use stateless random ops with a seed for each element, or drop `num_parallel_calls`, or turn on op determinism.
    kernel: Call `tf.config.experimental.enable_op_determinism()` at the top of the script. It can slow some ops down.
    update_race: Call `tf.compat.v1.enable_resource_variables()` before the model is built, or pass the gradients through `tf.tuple` before the update.
    python_value: Find what this value depends on outside the script, such as the clock, the process id or the order of files, and fix it.
    imposed_mode: If you move to this mode, draw with stateless random ops or `keras.random`, and check again.
  advice_if:
    kernel:
      - facts: {determinism_cures: "False"}
        advice: Op determinism did not cure it here. Compute this with other ops, or use a setting that was tried and worked.
      - facts: {refused_on_a_gpu: "True"}
        advice: Call `tf.config.experimental.enable_op_determinism()` at the top of the script. TensorFlow then refuses this op on a GPU, so place it on the CPU there.
differs_from_reference:
  severity: note
  advice:
    default: If the two should agree, make this line do what the other script does.
    weights: Check what this line reads or writes. After a restore, call `assert_consumed()` on its status.
    data: Give both the same examples in the same order. To resume, put the iterator or the position in the checkpoint.
    draws: Draw from one seeded `tf.random.Generator` in the same order. To resume, put it in the checkpoint.
    forward: If the two should agree, make this line compute what the other script does.
    backward: Look for a `stop_gradient`, a custom gradient or a copy on one side only.
    scaling: Scale each part so that their sum is the other script's loss. Divide by the size of the whole batch, and divide a penalty among the parts.
    update: Give both the same optimizer, learning rate and schedule. To resume, put the optimizer in the checkpoint.
nan_risk:
  other_causes: [unguarded]
  severity: note
  advice:
    default: Use a fused op, such as a loss on logits or `log_softmax`, or bound this op's input by a margin that its dtype keeps. In float32, `1 - 1e-8` is 1.
    infinite_slope: Keep this op's input away from zero, as in `tf.sqrt(tf.maximum(x, 1e-12))`, or use a fused op such as `log_softmax`.
broadcast:
  other_causes: [outer_pairing]
  severity: note
  advice:
    default: If you meant to pair the entries one to one, give both the same shape, for example with `y[:, None]`.
inference_mode:
  severity: note
  advice:
    default: Call the model with `training=True` under the tape, unless you mean to keep these layers fixed.
    updated_teacher: If it is meant to stay fixed, set `trainable = False` on it, or leave its weights out of the update.
gpu_risk:
  other_causes: [kernel]
  severity: note
  advice:
    default: On a GPU, TensorFlow refuses this op under determinism. For identical results, place it on the CPU, where op determinism covers it.
precision_loss:
  other_causes: [dtype]
  severity: note
  advice:
    default: If this matters, look for a subtraction of nearly equal numbers or a long sum, and do that step in higher precision.
rounding:
  severity: note
  advice:
    default: Nothing to fix. Pin this setting if you need identical results.
