// Reads the calculator's fields, and shows the prediction whenever one changes.

const form = document.getElementById("calculator-form");
const exposureField = document.getElementById("exposure");
const MISSING = Symbol("missing");

// By the patterns of tables/cells.py. Gives a number, MISSING, or the text of a refusal.
function readNumber(typed, codes) {
  const text = typed.trim().toLowerCase();
  if (model.missing.includes(text) || codes.includes(text)) return MISSING;
  const marks = [".", ","].filter((mark) => new RegExp(`^${model.numbers[mark]}$`).test(text));
  if (!marks.length) {
    return /^[<>\u2264\u2265]/.test(text) ? "is a bound and not a number" : "is not a number";
  }
  if (marks.length > 1 && text.includes(",")) {
    return "has a comma that could mark decimals or thousands";
  }
  const digits = text.replaceAll("\u2212", "-").replace(new RegExp(`[^-0-9e${marks[0]}]`, "g"), "");
  const value = Number(digits.replace(",", "."));
  if (codes.includes(value)) return MISSING;
  return Number.isFinite(value) ? value : "is too large";
}

// An empty field is one that nobody has filled in yet, so it is never imputed.
function readControl(control, name, objection, faults, codes = []) {
  const empty = control.value.trim() === "";
  const value = empty ? null : readNumber(control.value, codes);
  const refusal = typeof value === "string" ? value : !empty && objection(value);
  if (empty) faults.lacking.push(name);
  if (refusal) faults.refused.push(`${name}: \u201c${control.value.trim()}\u201d ${refusal}.`);
  control.setAttribute("aria-invalid", Boolean(refusal));
  return empty || refusal ? null : value;
}

// Gives the inputs and the exposure, or else null.
function readForm(notes) {
  const x = [];
  const faults = { lacking: [], refused: [] };
  model.fields.forEach(({ name, inputs, range, whole, codes, rareCountsAs }, i) => {
    const filled = inputs.filter((input) => !input.countsMissing);
    const needed = filled.some((input) => input.fill === null);
    const objection = (own) => own === MISSING && needed && "will not do: the model needs a value";
    const control = document.getElementById(`field-${i}`);
    const value = readControl(control, name, objection, faults, codes);
    if (value === null) return;
    const missing = value === MISSING;
    if (missing) {
      if (filled.length) notes.push(`Imputed: ${name} is missing.`);
    } else if (rareCountsAs && value < 0) {
      notes.push(`Rare level: another level of ${name} counts as ${rareCountsAs}.`);
    } else if (range && (value < range[0] || value > range[1])) {
      notes.push(`Extrapolated: ${name} is outside ${range[0]} to ${range[1]}.`);
    } else if (whole && !Number.isInteger(value)) {
      notes.push(`In the study, ${name} was always a whole number.`);
    }
    for (const { at, equals, countsMissing, fill } of inputs) {
      if (countsMissing) x[at] = Number(missing);
      else x[at] = missing ? fill : equals === null ? value : Number(value === equals);
    }
  });
  const notPositive = (own) => (own === MISSING || own <= 0) && "is not above zero";
  const exposure =
    exposureField && readControl(exposureField, exposureField.dataset.name, notPositive, faults);
  const { lacking, refused } = faults;
  if (lacking.length) refused.push(`Enter a value for: ${lacking.join(", ")}.`);
  if (refused.length) notes.splice(0, Infinity, ...refused);
  return refused.length ? null : { x, exposure };
}

// It follows unusual.py. A value out of range has a note of its own.
function noteUnusual(x, notes) {
  if (notes.some((note) => note.startsWith("Extrapolated"))) return;
  const failed = model.checks.filter(({ distance }) => Math.abs(evaluate(distance, x, [])) > 1);
  const named = new Set(failed.flatMap(({ columns }) => columns));
  const names = model.fields.map(({ name }) => name).filter((name) => named.has(name));
  if (names.length) notes.push(`Unusual combination: check ${names.join(", ")}.`);
}

// No model knows that something is certain, or that it is impossible.
function percent(risk) {
  if (risk < 0.001) return "under 0.1%";
  return risk > 0.999 ? "over 99.9%" : `${(100 * risk).toFixed(1)}%`;
}

function update() {
  const notes = [];
  const row = readForm(notes);
  const site = model.sites[document.getElementById("site")?.selectedIndex ?? 0];
  const result = row ? predict(row.x, row.exposure, site, notes) : {};
  if (Number.isFinite(result.prediction)) noteUnusual(row.x, notes);
  const ratio = Math.abs(result.prediction / (result.upper_95 - result.lower_95));
  const digits = Number.isFinite(ratio) ? Math.min(Math.max(Math.log10(ratio) + 3, 3), 15) : 4;
  for (const output of form.querySelectorAll("output")) {
    const value = result[output.id];
    output.dataset.value = output.title = Number.isFinite(value) ? value : "";
    if (!Number.isFinite(value)) output.value = "\u2013";
    else if (model.risk || output.id.startsWith("class")) output.value = percent(value);
    else output.value = Number(value.toPrecision(digits));
  }
  document.getElementById("notes").textContent = notes.join(" ");
}

form.addEventListener("input", update);
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", () => setTimeout(update));
document.getElementById("typical").addEventListener("click", () => {
  for (const own of form.querySelectorAll("[data-typical]")) own.value = own.dataset.typical;
  update();
});
update();
