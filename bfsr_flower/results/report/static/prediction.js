// A prediction with its intervals. It follows predictive.py and statistics/mixtures.py.
// calculator.py declares `cdf`, the family's distribution function.

const model = JSON.parse(document.getElementById("model").textContent);
const average = (values) => sum(values) / values.length;

// Each takes the draws that have a value, as their means and the family's parameters.
const quantileOf = {
  credible(draws, level) {
    const means = draws.map(({ mean }) => mean).sort((a, b) => a - b);
    return means[Math.floor(level * means.length)];
  },

  normal(draws, level, z) {
    const centre = average(draws.map(({ mean }) => mean));
    const parts = draws.map(({ mean, sigma }) => [mean - centre, sigma]);
    const each = parts.map(([mean, sigma]) => mean + z * sigma);
    let [low, high] = [Math.min(...each), Math.max(...each)];
    let point = z * Math.sqrt(average(parts.map(([mean, sigma]) => mean ** 2 + sigma ** 2)));
    point = Math.min(Math.max(point, low), high);
    const close = model.family.tolerance * average(draws.map(({ sigma }) => sigma));
    for (let steps = 0; steps < 200 && Number.isFinite(point); steps++) {
      const u = parts.map(([mean, sigma]) => (point - mean) / sigma);
      const excess = average(u.map(normalBelow)) - level;
      const step = excess / average(u.map((own, i) => density(own) / parts[i][1]));
      if (excess >= 0) high = point;
      if (excess <= 0) low = point;
      const inside = low <= point - step && point - step <= high;
      point = inside ? point - step : (low + high) / 2;
      if (!((inside ? Math.abs(step) : (high - low) / model.family.tolerance) > close)) break;
    }
    return centre + point;
  },

  // Bisection, in a bracket that doubles until it holds the quantile.
  mixture(draws, level) {
    const { count } = model.family;
    const reaches = (y) => average(draws.map((draw) => cdf(y, draw))) >= level;
    let high = Math.ceil(Math.abs(quantileOf.credible(draws, 0.5))) + 1;
    let low = count ? -1 : model.positive ? 0 : -high;
    while (high < 1e300 && !reaches(high)) high *= 2;
    while (!model.positive && low > -1e300 && reaches(low)) low *= 2;
    for (let steps = 0; steps < 200; steps++) {
      const middle = count ? Math.floor((low + high) / 2) : (low + high) / 2;
      if (middle <= low || high - low < 1e-13 * Math.abs(high)) break;
      [low, high] = reaches(middle) ? [low, middle] : [middle, high];
    }
    return high;
  },
};

function predict(x, exposure, site, notes) {
  function expected(predictor, constants) {
    const mean = evaluate(model.expected, [predictor, exposure], constants);
    const possible = Math.abs(predictor) < 1e150 && Math.abs(mean) < 1e150;
    return possible && !(model.positive && mean <= 0) ? mean : NaN;
  }
  const printed = evaluate(model.printed, x, []) + site.effect;
  const result = { prediction: expected(printed, model.response.printed) };
  if (Number.isNaN(result.prediction)) {
    notes.push("The formula is undefined for these values.");
    return {};
  }
  model.classes.forEach((tree, i) => {
    result[`class_${i}`] = evaluate(tree, [printed], model.response.printed);
  });
  const parameters = site.parameters ?? model.sites[1].parameters;
  const draws = model.constants
    .map((own, i) => ({
      ...Object.fromEntries(Object.entries(parameters).map(([name, all]) => [name, all[i]])),
      mean: expected(evaluate(model.template, x, own) + site.effects[i], model.response.draws[i]),
    }))
    .filter(({ mean }) => !Number.isNaN(mean));
  if (draws.length < 0.99 * model.constants.length) {
    notes.push("The intervals are unreliable: some plausible constants give no value here.");
  }
  for (const [name, [level, z]] of Object.entries(model.quantiles)) {
    result[name] = quantileOf[model.family.kind](draws, level, z);
  }
  return result;
}
