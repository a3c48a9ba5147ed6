"""Every number that decides a verdict, with its reason. A distance is relative unless it says otherwise."""

# The oracle.

# On ResNet50 the differences settle only from 1e-9, because larger steps cross the kinks of its ReLUs.
STEPS = (1e-6, 1e-7, 1e-8, 1e-9, 1e-10)
TOLERANCE = 1e-5  # Healthy MLPs, CNNs, LSTMs and transformers agree to 1e-6.
COARSE_TOLERANCE = 2e-3  # An op without a float64 kernel is replayed through its float32 slope.
HALF_TOLERANCE = 2e-2  # The constants of a hand-written gradient keep their float16 rounding.
COARSE_STEP = 3e-3  # Balances float32 rounding against curvature.
COARSE_NOISE = 1e-5  # Of the largest gradient: what such an op leaves of one that cancels.
COARSE_ULPS = 4  # The rounding of its outputs. A fused batch normalisation shows up to 3.
MOST_COARSE_ROUNDING = 0.02  # Of the slope. With more, the differences are no evidence.
TARGET_ULPS = 20  # The rounding of a float64 target, in units of its last bit.
OP_ULPS = 100  # The same for one op's output, where no averaging helps.
SETTLED = 0.01  # Two steps agree on the slope if they differ by less than this part of it, and of the error.
SMOOTH = 1e-3  # The one-sided slopes differ by less than this part of the error, so no kink explains it.
SUSPECT_RESIDUAL, COARSE_SUSPECT_RESIDUAL = 1e-3, 5e-2  # Of the signal through an op, to be worth a closer look.
OP_SMOOTH, COARSE_OP_SMOOTH = 0.01, 0.1  # As SMOOTH, for one op, whose slopes are measured on their own.
OP_SETTLED = 0.05  # As SETTLED, for one op.
EXPLAINS = 0.5  # An op's own error must be this part of its residual, or the residual is another op's.
NOTABLE_SHARE = 0.1  # A culprit among several carries at least this part of the whole error.
LABEL_SUM = 1e-4  # Absolute. Float32 rounding of a long row of labels stays below it.
# Each source's share of the slope is brought to the smallest, but not below this part of the target, where
# the rounding of float64 would begin to blur it.
SMALLEST_SHARE = 1e-4
MOST_STRETCH = 1024  # The first of the STEPS then still moves a source by only a thousandth of itself.
WORK_PER_CALL = 500  # Ops, of about 3 ms each, for one gradient call, beside its ends and each new path.
WORK_TO_SKIM = 150  # Ops in a step. With more, tracing all steps takes longer than the oracle.
ENTRIES_PER_OP = 50_000  # So many entries take as long as Python needs for one more op.
FORWARD_MODE_AGREES = 0.05  # The script's own result is in its own precision.
SAME_STEP = 0.02  # An unrolled loop gives the gradient that its graph gave, but for the order of its sums.
OLD_COPY = 1e-3  # A constant this close to the value that it meets is an earlier reading of it.
PRECISION_LOSS = 0.01  # Rounding that moves a gradient further is worth a note.

# Detours through Python.

NUDGE, FLOAT64_NUDGE = 4e-3, 1e-5  # As COARSE_STEP: the script computes in its own precision.
NUDGE_SMOOTH = 0.25  # One-sided slopes that differ by more belong to a jump, such as a sampled action.
LOST_SLOPE = 1e-3  # Below this part of the gradient, float32 cannot tell a lost slope from rounding.

# Dead signals. The effect of a source is the part by which the target changes when it moves by its own size.

DEAD_CANDIDATE = 1e-6  # An effect of about ten float32 bits.
DEAD = 3e-6  # The same, with room for the random factors that undo cancellation.
DEAD_STEPS = 3  # So many last steps must be dead, since one batch may well miss a unit.
CONVERGED = 1e-3  # A loss that has fallen to this part of its start may have no slope left.
BLOCKS = 1e-4  # An op that passes on less of the signal than this blocks it.
FLAT_NEARBY = 1e-3  # And if it passes on less than this a little way off, it is no mere hilltop.
COULD_GAIN = 1e-3  # Another input must lower the target by this part, or the flat op is a satisfied hinge.
DESCENDS = 1e-5  # A random move that lowers the target by this part shows a saddle, not a minimum.
ELSEWHERE = (0.1, 0.5, 5.0, 100.0)  # A minimum may be a wide plateau, as for a median.
CANCELS = 1e-9  # What float64 leaves of terms that cancel exactly.
NO_SIGNAL = 1e-12  # What float64 leaves of a signal that was blocked further up.
ALIVE_IN_FLOAT64 = 1e-3  # Near a minimum float32 also gives zero where float64 gives a small remainder.

# Updates.

AGAIN_AND_AGAIN = 3  # Fewer repeats may be stages that were each meant.
SAME_DIRECTION = 0.9999  # The cosine that rounding leaves of a scaled gradient, in float16 too.
ENTRIES_FOR_A_DIRECTION = 4  # With fewer, two gradients may well be parallel by chance.
ENTRIES_FOR_SIGNS = 24  # And with fewer than these, have the same signs.
NOT_ITS_OWN = 0.99  # Two gradients that are more alike than this may stand in for each other.
A_COPY = 0.5  # Weights that were drawn apart have a cosine near 0, and an adapted copy one near 1.
ENTRIES_FOR_A_SUM = 2  # The fit has two unknowns.
TOO_PARALLEL = 0.99999  # Beyond this cosine, float32 cannot tell the old sum from the new gradient.
KEEPS_ALL = 5e-4  # A momentum of 0.999 is still told from a sum.
SUM_FITS = 0.02  # Of the new term: what float32 leaves when an update is read from the weights.
TELLING_LOSS_SCALE = 16  # A smaller factor could be an average over batches.
SCALED_BY_HAND = 0.01  # Of the loss scale. Few losses start below this, or above this times the usual 2**15.
CURES = 0.1  # A cure lowers the loss by this part, which the luck of a few batches does not.
IDLE_GRADIENT, IDLE_GRADIENT_PER_LOSS = 1e-4, 1e-3  # Absolute, and of the loss. Below either, it may be at a minimum.
IDLE_SHARE = 0.25  # Of the steps. A schedule that reaches zero later than this has only been rounded to whole epochs.
ENTRIES_FOR_A_FIT = 16  # Six vectors would explain much of any shorter one.
WELL_EXPLAINED, UNEXPLAINED = 0.9, 0.2  # The part of a move's square that its gradients predict.
STANDS_OUT = 2  # Times the usual residual.
OTHER_SIGNS = 0.05  # A repeated update goes with the gradient in this part of its entries, and against it in as many.
SAME_UPDATE_WITHOUT_GRADIENT = 0.005  # Moves are read from float32 weights, which other gradients take elsewhere.

# The course of a loss.
STANDARD_ERRORS = 3
FLAT = 0.002  # Of the loss. A smaller change over all the observed steps is none.
STEPS_FOR_A_TREND = 10

# Learning. A model's skill is the part of the way from the best constant prediction's loss to a perfect one's.

STEPS_TO_JUDGE_LEARNING = 15  # Few models learn anything in less.
JUDGED_STEPS = 5  # The last ones. One small batch may beat a constant by luck.
CLEARLY_LEARNS = 0.25  # Of the loss with the mean prediction. A little less can be had by rote.
LARGE_STEP = 300  # Ops. Up to here the search takes a few seconds.
EXAMPLES_OF_A_LARGE_STEP = 640  # So many are captured, since tracing each of its steps is costly too.
SOME_SKILL, LEARNS, HAS_LEARNED = 0.05, 0.15, 0.75  # Random labels stay below the first on held-out examples.
CURE_FACTOR = 3  # A substitution must bring so many times the skill, or it has only sped things up.
METRIC_IMPROVES = 0.2  # Absolute, of an accuracy from its first epoch to its last.
EXAMPLES_TO_HOLD_OUT = 48  # A quarter of fewer would judge nothing.
PREDICTABLE, LUCK_IN_EXAMPLES = 0.03, 10  # The reference learner must explain this part, and 10 / n more.
SIGNAL_KEPT = 0.3  # Random layers keep more than this of what the reference learner can predict.
AGREES = 0.3  # A correlation of predictions and labels that one batch does not give by chance.
NO_ROOM = 0.01  # Of what a wrong prediction costs. A loss that pays less for a right one rewards a constant.
NO_GAIN = 1e-4  # Of the loss itself, where a wrong prediction costs nothing either.
BAD_SCALE = 30  # Inputs so far from a deviation of 1 are worth standardising.
ODD_INITIALISER = 6  # Times Glorot's deviation, either way. He's is within 2.
REFERENCE_RATES, REFERENCE_STEPS = (1e-2, 1e-3), 300  # Of Adam.
TOO_SLOW = 20_000  # Steps that a script would need to come as far. Fine-tuning at 1e-5 needs about 10,000.
WASTED_PATH = 5  # Weights that have travelled so many times as far as the reference's have had their chance.
SECONDS_FOR_STAGES = 60  # Of CPU.

# Explosions, as factors of the first loss.

EXPLODES = 1e3  # A spike after a warm-up is of one or two orders.
STAYS_UP = 1e2
ONSET = 10
SMALL_LOSS = 0.01  # Absolute. From a loss near zero, any step is growth by orders.
WEIGHTS_BLOW_UP = 3  # Weights that grow by this factor were thrown there by the steps.

# Losses.

SUMS_TO_ONE = 1e-2  # Absolute, with room for float16.
CLIP_MARGIN = 0.01  # Absolute. A clip this near 0 and 1 guards a logarithm, and rounding overshoots by less.
SHARE_OUTSIDE = 0.1  # Fewer values outside a range are noise or outliers.
OUT_OF_REACH = 0.25  # Of the targets' variance. A tanh loses 0.15 of standardised targets, and still learns them.

# Masks, examples and replicas.

REPLAY_ULPS = 16  # A graph may round an op otherwise than its replay does.
LEAKS = 1e-3  # Of a gradient, or of a prediction's move. What cancels in float32 leaves less.
SAME_WEIGHT = 1e-3  # Two products of a few float32 factors, one of which may be fitted to an update.
NEAR_A_POWER = 0.2  # Of the number of replicas. Other masks and unequal shards blur a term's weight.
UNEQUAL_PARTS = 1.1  # A batch that does not divide evenly leaves parts that differ by less.

# Comparing programs.
SAME_POINT = 1e-5  # Steps inside one compiled call cannot be given their weights, and drift this far.
SAME_TENSOR = 1e-5  # Two ways to compute one float32 tensor, from equal inputs.
SAME_UPDATE = 1e-3  # Float32 rounds Adam's first bias corrections by 6e-5.
UPDATE_ULPS = 4  # An update is read from the weights, which round it.
FAR = 0.01  # No longer rounding, for a variable whose own gradient is not lost in that of the others.
UNRELATED = 0.95  # Two moves that are further apart are no two updates for one gradient.
MOVES_APART = 2  # Two readings of one moving statistic may lie a step apart.
OTHER_SCALE = 1.5  # Two draws from one initialiser differ less in size.

# Trying patches.
SAME_LOSS = 1e-3  # A stable form rounds otherwise, and a guard of 1e-7 under a root adds 3e-4.
SAME_HALF_LOSS = 2e-2  # In float16 or bfloat16.
LEARNS_WORSE = 0.25  # The part of its fall that a loss may lack after an edit that changes its gradient.

# Comparing runs.
LAST_BIT = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}

EQUAL_WEIGHTS = 1e-6  # About ten float32 bits. Beyond it, two runs are at different points.
# Below these, a difference is rounding with no need to measure the script's noise.
SURELY_ROUNDING = {"float64": 1e-6, "complex128": 1e-6, "float16": 2e-3, "bfloat16": 2e-2}
SURELY_ROUNDING_IN_SINGLE = 1e-4
OP_DIFFERS, HALF_OP_DIFFERS = 1e-3, 0.1  # One op's output differs by more than its rounding can explain.
NOISE_MARGIN = 20  # The noise is a maximum over a few tries, and another kernel may well exceed it.
MOST_ROUNDING = 1.0  # No margin goes past this. A sign flip is at 2, the largest distance that there is.
MOSTLY_NOISE = 0.25  # A gradient that rounding moves further says too little to be compared.
TF32_MOVE = 2.0**-9  # TF32 keeps ten bits of each factor, and some kernels cut the rest off.
LONGEST_SUM = 1e-3  # Kernels add long sums in blocks, so their error stops growing.
TERMS_PER_ULP = 200  # A float32 sum in another order moves by about one bit for this many terms.
STEPS_TO_FIND_A_SCALE = 16  # Halving from the usual 2**15, dynamic loss scaling then has run out of room.


def last_bit(dtype: str) -> float:
    """A dtype that is not listed counts as float32."""
    return LAST_BIT.get(dtype, LAST_BIT["float32"])


_MOST_WAITING = 6  # A run that sleeps, or waits for a disk or a GPU, gets at most so many times its seconds.


def seconds_when_idle(wall: float, cpu: float) -> float:
    """The lesser of wall time and CPU time, so that no limit or verdict depends on the machine's load."""
    return min(wall, max(cpu, wall / _MOST_WAITING))
