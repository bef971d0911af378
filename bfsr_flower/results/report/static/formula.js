// A formula's value. calculator.py declares `functions`, from formulas/operators.py.

const sum = (values) => values.reduce((total, value) => total + value, 0);

function evaluate([op, ...args], x, constants) {
  if (op === "number") return args[0];
  if (op === "input") return x[args[0]];
  if (op === "constant") return constants[args[0]];
  const values = args.map((arg) => evaluate(arg, x, constants));
  const [a, b] = values;
  if (op === "add") return sum(values);
  if (op === "mul") return values.reduce((product, value) => product * value);
  if (op === "pow") return Number.isNaN(a) || (a === 0 && b < 0) ? NaN : a ** b;
  return functions[op](values);
}
