// The distribution function of each numeric family, and the special functions that those need.
// They run thousands of times on each keystroke, so no argument may make one of them slow.

const LARGE = 1000; // a shape beyond which a cube root is normal, to five decimals of probability
const HUGE = 1e6; // beside a smaller one, a shape beyond which a beta variable is a gamma one

function normalBelow(u) {
  if (Number.isNaN(u)) return NaN;
  if (Math.abs(u) > 8.5) return u > 0 ? 1 : 0;
  let total = u;
  for (let term = u, n = 3, last = 0; total !== last; n += 2) {
    last = total;
    term *= (u * u) / n;
    total += term;
  }
  return 0.5 + (total * Math.exp(-0.5 * u * u)) / Math.sqrt(2 * Math.PI);
}

// Stirling's series, once the recurrence has made the argument large.
function logGamma(x) {
  let product = 1;
  for (; x < 15; x++) product *= x;
  const y = 1 / (x * x);
  const series = (1 / 12 - y * (1 / 360 - y * (1 / 1260 - y * (1 / 1680 - y / 1188)))) / x;
  return (x - 0.5) * Math.log(x) - x + Math.log(Math.sqrt(2 * Math.PI) / product) + series;
}

// The regularised incomplete gamma function, by its series of positive terms, or for a large shape
// by Wilson and Hilferty's approximation.
function gammaBelow(a, x) {
  if (x <= 0) return 0;
  if (x > a + 10 * Math.sqrt(a) + 40) return 1;
  if (a > LARGE) return normalBelow((Math.cbrt(x / a) - 1 + 1 / (9 * a)) * 3 * Math.sqrt(a));
  let total = 1;
  for (let term = 1, n = 1; term > 1e-17 * total; n++) {
    term *= x / (a + n);
    total += term;
  }
  return Math.min(total * Math.exp(a * Math.log(x) - x - logGamma(a + 1)), 1);
}

// The regularised incomplete beta function. For large shapes it is Paulson's approximation.
function betaBelow(a, b, x) {
  if (x <= 0 || x >= 1) return x > 0 ? 1 : 0;
  if (Math.min(a, b) > LARGE) {
    const [root, first, second] = [Math.cbrt((x / a) * (b / (1 - x))), 1 / (9 * a), 1 / (9 * b)];
    return normalBelow(((1 - second) * root - 1 + first) / Math.hypot(Math.sqrt(first), root * Math.sqrt(second)));
  }
  if (b > HUGE) return gammaBelow(a, -(b + (a - 1) / 2) * Math.log1p(-x));
  if (a > HUGE) return 1 - gammaBelow(b, -(a + (b - 1) / 2) * Math.log(x));
  return x > (a + 1) / (a + b + 2) ? 1 - betaFraction(b, a, 1 - x) : betaFraction(a, b, x);
}

// The same for an x below the mean, by Lentz's method for its continued fraction.
function betaFraction(a, b, x) {
  let [fraction, c, d] = [1, 1, 0];
  for (let n = 1; n < LARGE; n++) {
    const m = Math.floor(n / 2);
    const part = (x * (n % 2 ? -(a + m) * (a + b + m) : m * (b - m))) / ((a + n - 1) * (a + n));
    d = 1 / (1 + part * d || 1e-300);
    c = 1 + part / c || 1e-300;
    fraction *= c * d;
    if (Math.abs(c * d - 1) < 1e-15) break;
  }
  const front = a * Math.log(x) + b * Math.log1p(-x) + logGamma(a + b) - logGamma(a) - logGamma(b);
  return Math.exp(front) / a / fraction;
}

// By the family's name. Each takes an outcome, and a draw's mean and parameters.
const distributions = {
  gaussian: (y, { mean, sigma }) => normalBelow((y - mean) / sigma),
  student_t(y, { mean, scale, df }) {
    const tail = betaBelow(df / 2, 0.5, df / (df + ((y - mean) / scale) ** 2)) / 2;
    return y > mean ? 1 - tail : tail;
  },
  lognormal: (y, { mean, sdlog }) => normalBelow(Math.log(y / mean) / sdlog + sdlog / 2),
  gamma: (y, { mean, shape }) => gammaBelow(shape, (shape * y) / mean),
  proportional: (y, { mean, additive, proportional }) =>
    normalBelow((y - mean) / Math.hypot(additive, proportional * mean)),
  poisson: (y, { mean }) => 1 - gammaBelow(y + 1, mean),
  negative_binomial: (y, { mean, alpha }) => betaBelow(1 / alpha, y + 1, 1 / (1 + alpha * mean)),
};
