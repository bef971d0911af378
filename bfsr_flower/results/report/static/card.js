// Adds up the ticked items of a score, and shows what the total means.

const card = JSON.parse(document.getElementById("model").textContent);
const boxes = [...document.querySelectorAll("#card input")];

function showTotal() {
  const total = card.items.reduce((sum, { points }, i) => sum + (boxes[i].checked ? points : 0), 0);
  document.getElementById("points").value = total;
  ["prediction", "lower_95", "upper_95"].forEach((id, i) => {
    const [output, value] = [document.getElementById(id), card.totals[total][i]];
    output.dataset.value = value;
    output.value = card.risk ? percent(value) : value.toFixed(2);
  });
  for (const line of document.querySelectorAll("#totals tr[data-low]")) {
    line.classList.toggle("reached", line.dataset.low <= total && total <= line.dataset.high);
  }
}

// A patient who has reached a higher step has reached the lower ones too.
boxes.forEach((box, i) =>
  box.addEventListener("change", () => {
    const untick = (j) => boxes.forEach((own, k) => (own.checked &&= k !== j && !card.items[k].implies.includes(j)));
    if (box.checked) {
      card.items[i].excludes.forEach(untick);
      for (const j of card.items[i].implies) boxes[j].checked = true;
    } else {
      untick(i);
    }
    showTotal();
  }),
);
document.getElementById("card").addEventListener("reset", () => setTimeout(showTotal));
showTotal();
