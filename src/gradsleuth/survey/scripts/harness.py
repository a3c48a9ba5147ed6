"""Takes the first and second gradient of one TensorFlow op. It needs only NumPy and TensorFlow."""

import inspect
import sys

import numpy as np
import tensorflow as tf

rng = np.random.RandomState(0)
AT, SHAPE = np.int64([[0, 0], [0, 2], [2, 1], [2, 2]]), np.int64([3, 3])


class Raw:
    """`tf.raw_ops`, with positional arguments."""

    def __getattr__(self, name):
        function = getattr(tf.raw_ops, name)
        return lambda *args, **attrs: function(**dict(zip(inspect.signature(function).parameters, args)), **attrs)


raw = Raw()


def normal(*shape):
    return rng.standard_normal(shape)


def between(low, high, *shape):
    return rng.uniform(low, high, shape)


def zeros(*shape):
    return normal(*shape) * (np.arange(np.prod(shape)) % 2).reshape(shape)


def cplx(*shape):
    return normal(*shape) + 1j * normal(*shape)


def well(size):
    return 3 * np.eye(size) + 0.5 * normal(size, size)


def exactly(values):
    return np.array(values, float)


def ids(high, *shape):
    return np.random.RandomState(1).randint(high, size=shape).astype("int32")


def complex_of(tensor):
    return tf.complex128 if tensor.dtype == tf.float64 else tf.complex64


def hermitian(matrix):
    return (matrix + tf.linalg.adjoint(matrix)) / 2


def sizes(tensors):
    return [tf.math.real(tensor * tf.math.conj(tensor)) for tensor in tensors]


def pooled(like, rank):
    image = tf.cast(np.random.RandomState(1).standard_normal((1, *[4] * rank, 1)), like.dtype)
    return image, tf.nn.max_pool(image, 2, 2, "VALID")


def listed(rows):
    return raw.TensorListFromTensor(rows, [2])


def stacked(rows):
    return raw.TensorListStack(rows, [2], tf.float32)


def array():
    return tf.TensorArray(tf.float32, 2, infer_shape=False)


def stateful(tensor):
    with tf.control_dependencies([raw.Assert(True, [tensor])]):
        return tf.identity(tensor)


def weighted(outputs, curved):
    """A sum with uneven weights. The squares make the second derivative use the gradient's own gradient."""
    total = tf.zeros([], tf.float64)
    for output in (tf.convert_to_tensor(one) for one in tf.nest.flatten(outputs) if one is not None):
        parts = [tf.math.real(output), tf.math.imag(output)] if output.dtype.is_complex else [output]
        for number, part in enumerate(parts if parts[0].dtype.is_floating else []):
            flat = tf.cast(tf.reshape(part, [-1]), tf.float64)
            weights = tf.cast((tf.range(tf.size(flat)) * 7 + 3 * number) % 11, tf.float64) / 4 - 1.1
            total += tf.reduce_sum(flat * (weights + flat / 4) if curved else flat * weights)
    return total


def in_a_session(name, forward, v2):
    """The function and its gradient as a v1 graph computes them."""

    def run(values, upstream=None):
        (tf.compat.v1.enable_control_flow_v2 if v2 else tf.compat.v1.disable_control_flow_v2)()
        with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
            x = [tf.compat.v1.placeholder(tf.float32, value.shape) for value in values]
            loss = tf.cast(weighted(forward(x), True), tf.float32)
            if name not in {operation.type for operation in graph.get_operations()}:
                raise NotImplementedError(f"this version builds the graph without {name}")
            wanted = loss if upstream is None else tf.gradients(loss * upstream, x, unconnected_gradients="zero")
            return session.run(tf.nest.map_structure(tf.convert_to_tensor, wanted), dict(zip(x, values)))

    @tf.custom_gradient
    def function(*x):
        values = [tensor.numpy() for tensor in x]
        return tf.constant(run(values)), lambda upstream: [tf.constant(g) for g in run(values, upstream.numpy())]

    return lambda x: function(*x)


def plain_gradient(tape, *args):
    return tape.gradient(*args)


class Case:
    def __init__(self, op, name, inputs, forward, first=plain_gradient, second=plain_gradient):
        rng.seed(0)
        self.name, self.values, self._first, self._second = name, inputs(), first, second
        self.in_session = name.startswith("session")
        self.forward = in_a_session(op, forward, name.endswith("v2")) if self.in_session else forward

    def sources(self, bits=32):
        singles = [value.astype("complex64" if np.iscomplexobj(value) else "float32") for value in self.values]
        return [tf.constant(value.astype(np.promote_types(value.dtype, f"float{bits}"))) for value in singles]

    def value(self, x, order):
        """What the gradient of this order is taken of."""
        return weighted(self.forward(x), not self.in_session) if order == 1 else weighted(self.gradient(x, 1), False)

    def gradient(self, x, order):
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = self.value(x, order)
        found = (self._first if order == 1 else self._second)(tape, value, x)
        return [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in found]

    def up_to(self, x, order):
        return self.gradient(x, order) if order else self.value(x, 1)


def survey(cases):
    """Prints what fails: the input, how far it got (0 is the forward pass), and the error."""
    for case in cases:
        x, large = case.sources(), case.name.startswith("large")
        function = case.up_to if case.in_session else tf.function(case.up_to, autograph=False)
        for order in (1, 0) if large or case.in_session else (2, 1, 0):
            try:
                for _ in range(12 if large and order else 1):
                    function(x, order)
                break
            except Exception as error:
                text = " ".join(getattr(error, "message", str(error)).split())
                print(f"failed|{case.name}|{order}|{type(error).__name__}|{text[:600]}", flush=True)


def confirm(case, order, mode):
    """Fails if the gradient raises, varies, or is not what plain differences give where the value is smooth."""
    function = case.up_to if mode == "eager" else tf.function(case.up_to, autograph=False, jit_compile=mode == "xla")
    case.value(case.sources(), order)
    try:
        calls = [function(case.sources(), order) for _ in range(30 if case.name.startswith("large") else 1)]
    except Exception as error:
        raise AssertionError(f"the gradient raises {type(error).__name__}, although the op runs") from error
    results = {b"".join(g.numpy().tobytes() for g in call if g is not None) for call in calls}
    assert len(results) == 1, f"{len(calls)} calls on the same inputs gave {len(results)} different gradients"
    judged = 0
    # None for every input claims that the op is flat. For some, it only says that they are not supported.
    found = calls[0] if any(g is not None for g in calls[0]) else map(tf.zeros_like, case.sources())
    for position, gradient in ((n, g.numpy()) for n, g in enumerate(found) if g is not None):
        scale = 1 + np.max(np.abs(gradient[np.isfinite(gradient)]), initial=0)
        for index in list(np.ndindex(*gradient.shape))[:: -(-gradient.size // 16) | 1]:
            for unit in (1, 1j) if np.iscomplexobj(gradient) else (1,):
                move = np.zeros_like(gradient)
                move[index] = unit
                expected, room = difference(case, order, position, move, scale)
                actual, where = (gradient[index] / unit).real, f"entry {list(index)} of x[{position}]"
                judged += expected is not None
                assert expected is None or abs(actual - expected) < room, (
                    f"for {where}{' (imaginary part)' * (unit != 1)} autodiff gives {actual:.5g}, "
                    f"and differences give {expected:.5g}"
                )
    if not judged and any(value.size for value in case.values):
        raise ValueError("differences do not settle at this input")


def difference(case, order, position, move, scale):
    """The slope and its tolerance, in float64 if the op really computes in that. None at a kink or a pole."""
    for bits, step, tolerance in ((64, 1e-5, 0.002), (32, 5e-3, 0.03))[case.in_session :]:
        x = case.sources(bits)
        shift = step * move.astype(x[position].numpy().dtype)
        points = ([*x[:position], x[position] + n * shift, *x[position + 1 :]] for n in (-3, -1, 0, 1, 3))
        try:
            far_behind, behind, middle, ahead, far_ahead = (float(case.value(point, order)) for point in points)
        except Exception:  # There is no kernel for this precision.
            continue
        slope = (ahead - behind) / (2 * step)
        room = tolerance * (scale + abs(slope))
        others = (ahead - middle) / step, (far_ahead - far_behind) / (6 * step)
        if all(abs(other - slope) < room / 2 for other in others):
            return slope, room
    return None, None


def main(cases):
    if sys.argv[1:]:
        name, order, mode = sys.argv[1:]
        confirm(next(case for case in cases if case.name == name), int(order), mode)
    else:
        survey(cases)
