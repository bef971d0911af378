// Reads the calculator's fields, and shows the prediction whenever one changes.

const form = document.getElementById("calculator-form");
const exposureField = document.getElementById("exposure");
const MISSING = Symbol("missing");

// By the patterns of tables/cells.py. Gives a number, MISSING, or the text of a refusal.
function readNumber(typed, codes) {
  const text = typed.trim().toLowerCase();
  if (codes.includes(text)) return MISSING;
  if (model.mayMeanZero.includes(text)) return "could mean zero or unknown. Type a number, or ? for unknown";
  if (model.missing.includes(text)) return MISSING;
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

// What became of a missing value.
function missingNote({ name, inputs, missingCountsAs }, control) {
  const typed = control.value.trim();
  const effects = [];
  if (missingCountsAs) effects.push(`counts as ${missingCountsAs}`);
  if (inputs.some((input) => input.countsMissing)) effects.push("has a term of its own in the formula");
  const reading = typed === "?" ? "is missing" : `\u201c${typed}\u201d is taken as missing`;
  return `${missingCountsAs ? "Imputed" : "Missing"}: ${name} ${reading}, which ${effects.join(", and ")}.`;
}

// Gives the inputs and the exposure, or else null. `recorded` has the inputs as if no value were
// missing, which differs only where being missing has a term of its own.
function readForm(notes) {
  const [x, gaps, marks] = [[], new Set(), new Set()];
  const faults = { lacking: [], refused: [] };
  model.fields.forEach((field, i) => {
    const { name, inputs, range, whole, codes, rareCountsAs } = field;
    const needed = inputs.some((input) => !input.countsMissing && input.fill === null);
    const objection = (own) => own === MISSING && needed && "will not do: the model needs a value";
    const control = document.getElementById(`field-${i}`);
    const value = readControl(control, name, objection, faults, codes);
    if (value === null) return;
    const missing = value === MISSING;
    if (missing) {
      notes.push(missingNote(field, control));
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
      if (missing) (countsMissing ? marks : gaps).add(at);
    }
  });
  const notPositive = (own) => (own === MISSING || own <= 0) && "is not above zero";
  const exposure =
    exposureField && readControl(exposureField, exposureField.dataset.name, notPositive, faults);
  const { lacking, refused } = faults;
  if (lacking.length) refused.push(`Enter a value for: ${lacking.join(", ")}.`);
  if (refused.length) notes.splice(0, Infinity, ...refused);
  if (refused.length) return null;
  const whole = filled(x, gaps);
  const recorded = whole.map((value, at) => (marks.has(at) ? 0 : value));
  return { x: whole, drawn: (draw) => filled(x, gaps, draw), gaps, recorded, exposure };
}

// It follows unusual.py. A value out of range has a note of its own.
function noteUnusual(x, notes) {
  if (notes.some((note) => note.startsWith("Extrapolated"))) return;
  const blamed = model.checks.flatMap((check) => {
    const parts = check.map(({ distance }) => evaluate(distance, x, []));
    const outward = parts.map((part) => part * Math.sign(sum(parts)));
    const least = model.leastBlame * Math.max(...outward);
    return Math.abs(sum(parts)) > 1 ? check.filter((_, i) => outward[i] >= least) : [];
  });
  const named = new Set(blamed.flatMap(({ columns }) => columns));
  const names = model.fields.map(({ name }) => name).filter((name) => named.has(name));
  if (names.length) notes.push(`Unusual combination: check ${names.join(", ")}.`);
}

function update() {
  const notes = [];
  const row = readForm(notes);
  const site = model.sites[document.getElementById("site")?.selectedIndex ?? 0];
  const result = row ? predict(row, site, notes) : {};
  const chances = model.classes.map((_, i) => result[`class_${i}`]);
  const ratio = Math.abs(result.prediction / (result.upper_95 - result.lower_95));
  const digits = Number.isFinite(ratio) ? Math.min(Math.max(Math.log10(ratio) + 3, 3), 15) : 4;
  const written = (value) =>
    model.risk ? percent(value) : chances.length ? value.toFixed(2) : Number(value.toPrecision(digits));
  if (Number.isFinite(result.prediction)) {
    const otherwise = pointPrediction(row.recorded, row.exposure, site);
    if (Number.isFinite(otherwise) && otherwise !== result.prediction) {
      notes.push(`Without the terms for missing values, the result would be ${written(otherwise)}.`);
    }
    if (!row.gaps.size) noteUnusual(row.x, notes);
  }
  if (chances.length) {
    const likeliest = model.grades[chances.findIndex((own) => own === Math.max(...chances))];
    document.getElementById("likeliest").textContent = likeliest ?? "\u2013";
  }
  for (const output of form.querySelectorAll("output")) {
    const value = result[output.id];
    output.dataset.value = output.title = Number.isFinite(value) ? value : "";
    if (!Number.isFinite(value)) output.value = "\u2013";
    else output.value = output.id.startsWith("class") ? percent(value) : written(value);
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
