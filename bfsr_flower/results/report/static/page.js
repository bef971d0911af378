// What the style sheet cannot do alone, and what the calculator and the card share.

// In a narrow window a wide table's rows become blocks, and each cell needs its column's title.
for (const table of document.querySelectorAll("table.wide")) {
  const titles = [...table.tHead.rows[0].cells].map((cell) => cell.textContent.trim());
  for (const cell of table.querySelectorAll("td:not([colspan])")) {
    cell.dataset.title = titles[cell.cellIndex];
  }
  table.classList.add("titled");
}

// Print shows what the screen folds away.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  for (const own of folded) own.open = true;
  addEventListener("afterprint", () => folded.forEach((own) => (own.open = false)), { once: true });
});

// No model knows that something is certain, or that it is impossible.
function percent(risk) {
  if (risk < 0.001) return "under 0.1%";
  return risk > 0.999 ? "over 99.9%" : `${(100 * risk).toFixed(1)}%`;
}
