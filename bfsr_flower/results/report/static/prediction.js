// A prediction with its intervals. It follows predictive.py and statistics/mixtures.py.

const model = JSON.parse(document.getElementById("model").textContent);
const average = (values) => sum(values) / values.length;
const cdf = distributions[model.family]; // if the intervals are for outcomes

// `draws` are those that have a value, as their means and the family's parameters.
function quantileOfMeans(draws, level) {
  const means = draws.map(({ mean }) => mean).sort((a, b) => a - b);
  return means[Math.floor(level * means.length)];
}

// The floats in their order, numbered outwards from zero.
const [float, bits] = ((own) => [new Float64Array(own), new BigInt64Array(own)])(new ArrayBuffer(8));
const LAST_FLOAT = 0x7fefffffffffffffn;
function floatAt(place) {
  bits[0] = place < 0n ? -place : place;
  return place < 0n ? -float[0] : float[0];
}

// Bisection among all floats, which ends after 64 steps whatever was typed.
function quantileOfOutcomes(draws, level) {
  const outcomeAt = (place) => (model.count ? Math.floor(floatAt(place)) : floatAt(place));
  let [low, high] = [model.positive || model.count ? -1n : -LAST_FLOAT, LAST_FLOAT];
  while (high - low > 1n) {
    const middle = (low + high) / 2n;
    const y = outcomeAt(middle);
    if (average(draws.map((draw) => cdf(y, draw))) >= level) high = middle;
    else low = middle;
  }
  return outcomeAt(high);
}

function expected(predictor, exposure, constants) {
  const mean = evaluate(model.expected, [predictor, exposure], constants);
  const possible = Math.abs(predictor) < 1e150 && Math.abs(mean) < 1e150;
  return possible && !(model.positive && mean <= 0) ? mean : NaN;
}

const printedPredictor = (x, site) => evaluate(model.printed, x, []) + site.effect;
const pointPrediction = (x, exposure, site) =>
  expected(printedPredictor(x, site), exposure, model.response.printed);

// The inputs with their gaps filled: at the best guess, or as at one draw. It follows filling.py.
function filled(x, gaps, draw) {
  const result = [...x];
  for (const own of model.fills.filter(({ at }) => gaps.has(at))) {
    const told = model.fills.map(({ at, deviations }, j) => (gaps.has(at) ? 0 : own.weights[j] * deviations[draw]));
    const error = draw === undefined ? 0 : own.spread * (own.deviations[draw] - sum(told));
    result[own.at] = evaluate(own.bounded, [evaluate(own.unbounded, x, []) + error], []);
  }
  return result;
}

function predict({ x, drawn, exposure }, site, notes) {
  const result = { prediction: pointPrediction(x, exposure, site) };
  if (Number.isNaN(result.prediction)) {
    notes.push("The formula is undefined for these values.");
    return {};
  }
  model.classes.forEach((tree, i) => {
    result[`class_${i}`] = evaluate(tree, [printedPredictor(x, site)], model.response.printed);
  });
  const parameters = site.parameters ?? model.sites[1].parameters;
  const draws = model.constants
    .map((own, i) => ({
      ...Object.fromEntries(Object.entries(parameters).map(([name, all]) => [name, all[i]])),
      mean: expected(evaluate(model.template, drawn(i), own) + site.effects[i], exposure, model.response.draws[i]),
    }))
    .filter(({ mean }) => !Number.isNaN(mean));
  if (draws.length < 0.99 * model.constants.length) {
    notes.push("The intervals are unreliable: some plausible constants give no value here.");
  }
  for (const [name, level] of Object.entries(model.quantiles)) {
    if (draws.length) result[name] = (cdf ? quantileOfOutcomes : quantileOfMeans)(draws, level);
  }
  return result;
}
