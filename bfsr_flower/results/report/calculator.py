"""The report's calculator. Its script follows `prediction` and `predictive` step by step."""

from collections.abc import Sequence
from typing import Any

from scipy.special import ndtri

from ...formulas.tree import Node, parameters
from ...tables.columns import level_value
from ...tables.encoding import MISSING_LEVEL
from ..predictive import CLOSE, QUANTILES, Ensemble
from ..records import ModelRecord
from .fields import Field


def _nested(tree: Node, positions: dict[int, int]) -> list[Any]:
    if tree.args:
        return [tree.op, *(_nested(arg, positions) for arg in tree.args)]
    if tree.op == "number":
        return [tree.op, tree.value]
    return [tree.op, tree.label if tree.op == "input" else positions[tree.label]]


def _field(field: Field) -> dict[str, Any]:
    inputs = []
    for i, x in field.inputs.items():
        counts_missing = x.level == MISSING_LEVEL
        plain = x.level is None or counts_missing
        equals = None if plain else level_value(field.variable, x.level or "")
        inputs.append({"at": i, "equals": equals, "countsMissing": counts_missing, "fill": x.fill})
    limits = field.scale and [field.scale.low, field.scale.high]
    return {"name": field.variable.name, "inputs": inputs, "range": limits}


def data(
    record: ModelRecord, printed: Node, template: Node, fields: Sequence[Field]
) -> dict[str, Any]:
    chosen = record.formulas[0]
    positions = {leaf.label: i for i, leaf in enumerate(parameters(template))}
    ensembles = [Ensemble.of(chosen, template, site) for site in (None, *chosen.site_offsets)]
    return {
        "printed": _nested(printed, positions),
        "template": _nested(template, positions),
        "fields": list(map(_field, fields)),
        "constants": ensembles[0].constants.tolist(),
        "sites": [
            {
                "offset": own.offset,
                "shifts": own.shifts.tolist(),
                "sigmas": None if own.sigmas is None else own.sigmas.tolist(),
            }
            for own in ensembles
        ],
        "quantiles": {name: [level, float(ndtri(level))] for name, level in QUANTILES.items()},
        "close": CLOSE,
    }


SCRIPT = r"""
"use strict";
const model = JSON.parse(document.getElementById("model").textContent);
const form = document.getElementById("calculator-form");
const sum = (values) => values.reduce((total, value) => total + value, 0);
const logistic = (value) => 1 / (1 + Math.exp(-value));
const density = (u) => Math.exp(-0.5 * u * u) / Math.sqrt(2 * Math.PI);

function evaluate([op, ...args], x, constants) {
  if (op === "number") return args[0];
  if (op === "input") return x[args[0]];
  if (op === "constant") return constants[args[0]];
  const values = args.map((arg) => evaluate(arg, x, constants));
  const [a, b] = values;
  if (op === "add") return sum(values);
  if (op === "mul") return values.reduce((product, value) => product * value);
  if (op === "pow") return Number.isNaN(a) || (a === 0 && b < 0) ? NaN : a ** b;
  return op === "log" && a === 0 ? NaN : Math[op](a);
}

function normalBelow(u) {
  if (Math.abs(u) > 8.5) return u > 0 ? 1 : 0;
  let total = u;
  for (let term = u, n = 3, last = 0; total !== last; n += 2) {
    last = total;
    term *= (u * u) / n;
    total += term;
  }
  return 0.5 + total * density(u);
}

function mixtureQuantile(values, sigmas, level, z) {
  const defined = values.map((value) => Math.abs(value) < 1e150);
  const average = (own) => sum(own.filter((_, i) => defined[i])) / sum(defined);
  const mean = average(values);
  const centres = values.map((value, i) => (defined[i] ? value - mean : 0));
  const each = centres.map((centre, i) => centre + z * sigmas[i]);
  let [low, high] = [Math.min(...each), Math.max(...each)];
  let point = z * Math.sqrt(average(centres.map((centre, i) => centre ** 2 + sigmas[i] ** 2)));
  point = Math.min(Math.max(point, low), high);
  for (let steps = 0; steps < 200 && Number.isFinite(point); steps++) {
    const u = centres.map((centre, i) => (point - centre) / sigmas[i]);
    const excess = average(u.map(normalBelow)) - level;
    const step = excess / average(u.map((own, i) => density(own) / sigmas[i]));
    if (excess >= 0) high = point;
    if (excess <= 0) low = point;
    const inside = low <= point - step && point - step <= high;
    point = inside ? point - step : (low + high) / 2;
    const remaining = inside ? Math.abs(step) : (high - low) / model.close;
    if (!(remaining > (model.close * sum(sigmas)) / sigmas.length)) break;
  }
  return mean + point;
}

function predict(x, site, notes) {
  const value = evaluate(model.printed, x, []) + site.offset;
  if (!Number.isFinite(value)) {
    notes.push("The formula is undefined for these values.");
    return {};
  }
  const draws = model.constants.map((own, i) => evaluate(model.template, x, own) + site.shifts[i]);
  const defined = draws.filter(Number.isFinite);
  if (defined.length < 0.99 * draws.length) {
    notes.push("The intervals are unreliable: some plausible constants give no value here.");
  }
  const chances = defined.map(logistic).sort((a, b) => a - b);
  const result = { prediction: site.sigmas ? value : logistic(value) };
  for (const [name, [level, z]] of Object.entries(model.quantiles)) {
    result[name] = site.sigmas
      ? mixtureQuantile(draws, site.sigmas, level, z)
      : chances[Math.floor(level * chances.length)];
  }
  return result;
}

function readInputs(notes) {
  const x = [];
  const lacking = [];
  model.fields.forEach(({ name, inputs, range }, i) => {
    const control = document.getElementById(`field-${i}`);
    const missing = control.value === "";
    const value = Number(control.value);
    const filled = inputs.filter((input) => !input.countsMissing);
    if (control.validity.badInput || (missing && filled.some((input) => input.fill === null))) {
      lacking.push(name);
    } else if (missing && filled.length) {
      notes.push(`Imputed: ${name} is missing.`);
    } else if (!missing && range && (value < range[0] || value > range[1])) {
      notes.push(`Extrapolated: ${name} is outside ${range[0]} to ${range[1]}.`);
    }
    for (const { at, equals, countsMissing, fill } of inputs) {
      if (countsMissing) x[at] = Number(missing);
      else x[at] = missing ? fill : equals === null ? value : Number(value === equals);
    }
  });
  if (lacking.length) notes.splice(0, Infinity, `Enter a value for: ${lacking.join(", ")}.`);
  return lacking.length ? null : x;
}

function update() {
  const notes = [];
  const x = readInputs(notes);
  const site = model.sites[document.getElementById("site")?.selectedIndex ?? 0];
  const result = x ? predict(x, site, notes) : {};
  const ratio = Math.abs(result.prediction / (result.upper_95 - result.lower_95));
  const digits = Number.isFinite(ratio) ? Math.min(Math.max(Math.log10(ratio) + 3, 4), 15) : 4;
  for (const output of form.querySelectorAll("output")) {
    const value = result[output.id];
    output.dataset.value = output.title = Number.isFinite(value) ? value : "";
    output.value = Number.isFinite(value) ? Number(value.toPrecision(digits)) : "\u2013";
  }
  document.getElementById("notes").textContent = notes.join(" ");
}

form.addEventListener("input", update);
form.addEventListener("submit", (event) => event.preventDefault());
document.getElementById("typical").addEventListener("click", () => {
  for (const own of form.querySelectorAll("[data-typical]")) own.value = own.dataset.typical;
  update();
});
update();
"""
