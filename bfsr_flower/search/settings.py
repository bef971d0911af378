"""The default method's tuned numbers. A price is in units of BIC.

`simulations/benchmark` measures what thirty are worth, by values that switch them off.
"""

# The reference.

SKEWED = 1.0  # an input with a larger skewness enters by its logarithm
KNOTS = 0.55  # an input has so many hinges, times the cube root of the rows, and at most seven
BEYOND_A_KNOT = 30  # rows, as far as the input's distribution is known
CONTRASTS, CLOSE = 8, 0.7  # so many pairs of inputs that correlate so closely have a contrast
PAIRED = (4, 8)  # the fewest and the most of the strongest inputs that are multiplied in pairs
ROWS_FOR_A_COLUMN = 4  # of those that are not plain inputs
MOST_COLUMNS = 160  # likewise; each site's answer grows with their square
NO_EFFECT = 2.0  # what the inputs that do not stand out must gain together, to count at all
ALIKE = 4.0  # in favour of no input standing out, since a wrong choice of few predicts worst
PULL = 2.0  # of a group's prior variance towards that of its kind, in weights
BALANCING_STEPS = 6  # that make the made-up rows resemble the real ones
MOST_WAVES = 260  # in a sketch
WAVES_LEAVE = 0.8  # of what the reference leaves unexplained, or else they show nothing new
SUREST = 0.05  # a row's least weight, as a share of its weight under a constant formula

# Laws in proportion. A regression of the outcome's logarithm on the inputs' has to leave less than
# this share of its variance, and lag behind the reference by less than so much for each row.
SIZES_LEAVE, SIZES_LAG = 0.3, 1.0
WIDE_GAIN = 1.5  # for each row, over errors of one size; a merely skewed outcome gains less

# The score.

INPUT = 8.0  # for each input of a term after its first
FUNCTION = 4.0  # for each function or fitted exponent
LOGARITHM = 3.0  # for that of a skewed input, in place of the input
NESTING = 6.0  # for each function around a function
POLE = 8.0  # for a term of a law that has a value on the rows, but not everywhere near them
TIE = 5.0  # for each addend that shares another's weight
EXPONENT_BIT = 2.0  # for each bit that it takes to write a fixed exponent
WAVE = 18.0  # a sine can imitate any smooth bend
BARE_WAVE = 0.2  # the least share of that, for one without constants
WAVE_FOR_A_ROW = 0.05  # and on noisy rows it beats the others by chance, the more the more rows
DIMENSION = 4.0  # for a constant that has one, since it claims a scale which no column has
IMITATION_FOR_A_ROW = 0.1  # such constants let any curve imitate a law that needs none
RELIEF = 40.0  # the most that a term's price falls while the formula lags behind the reference
RELIEVED = 0.75  # and the largest share of the price of its choices and inner constants
SHRUNK = 0.2  # the least price of a shrunk term
LEAST_PENALTY = 0.01  # a smaller one moves no weight by enough to be worth a prior
HARMLESS_INFLATION = 1.4  # of a weight's sandwich variance over the assumed one
# The most that this adds to a price. A true effect on few rows looks like noise until it is fitted.
INFLUENCE, INFLUENCE_FOR_A_ROW = 10.0, 0.03
LITTLE = 0.001  # of R², which a shorter formula may lose
LITTLE_OF_THE_GAIN = 0.02  # and no more than this share of the R²

# Laws. A formula is one if it leaves less than both shares unexplained. The second is for each
# row, and says that its level is known to a fiftieth of the outcome's SD.

LAW_LEAVES = 0.1
LAW_LEAVES_FOR_A_ROW = 0.02**2
EXACT_LEAVES = 0.01  # noisier rows cannot tell a long law from a long imitation
FEW_ROWS = 100  # towards which the price of precise constants fades
FEWEST_FOR_KNOTS = 12  # on fewer rows the reference has only parabolas, and may miss a law
SHORT_LAW = 130.0  # the highest price of a law that is tried on those
LOOKS = 3  # for a law's structure, each on a sharper sketch
REMARKABLE = 0.015  # the prior density of a round value, against which a constant is snapped

# The rules of range and of influence.

CARRIERS = 8  # the fewest rows that carry a curved term
TAME = 5.0  # SDs from its mean, within which a term of one input holds no surprise
MOST_SWING = 4.0  # a term's SD over the predictor's typical spread; others would have to cancel it

# Effort.

ASKED = 0.06  # the share of the bred terms that the sites are asked about
ASKED_FOR_A_LAW = 0.5
ASKED_UNDER_A_LIMIT = 0.2  # at most, since each term uses up part of a site's limit
HOPE = 0.25  # the share of its price by which a term may be foretold to miss, and still be asked
TUNING_STEPS = 2  # that a new term's constants take at the coordinator
PATIENCE = 3  # generations without a gain, after which the search ends
PATIENCE_FOR_A_LAW = 6
