// A prediction with its intervals. It follows predictive.py and statistics/mixtures.py.

const model = JSON.parse(document.getElementById("model").textContent);
const average = (values) => sum(values) / values.length;
const cdf = distributions[model.family]; // if the intervals are for outcomes

// `draws` are those that have a value, as their means and the family's parameters.
function quantileOfMeans(draws, level) {
  const means = draws.map(({ mean }) => mean).sort((a, b) => a - b);
  return means[Math.floor(level * means.length)];
}

// Bisection, in a bracket that doubles until it holds the quantile.
function quantileOfOutcomes(draws, level) {
  const reaches = (y) => average(draws.map((draw) => cdf(y, draw))) >= level;
  const size = Math.abs(quantileOfMeans(draws, 0.5));
  let high = model.count ? Math.ceil(size) + 1 : size || 1;
  let low = model.count ? -1 : model.positive ? 0 : -high;
  while (high < 1e300 && !reaches(high)) high *= 2;
  while (!model.positive && low > -1e300 && reaches(low)) low *= 2;
  for (let steps = 0; steps < 200; steps++) {
    const middle = model.count ? Math.floor((low + high) / 2) : (low + high) / 2;
    if (middle <= low || high - low < 1e-15 * Math.abs(high)) break;
    [low, high] = reaches(middle) ? [low, middle] : [middle, high];
  }
  return high;
}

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
  for (const [name, level] of Object.entries(model.quantiles)) {
    result[name] = (cdf ? quantileOfOutcomes : quantileOfMeans)(draws, level);
  }
  return result;
}
