// Makes each column's heading a button that sorts the table. Without scripts, the page reads as it is.
function key(cell) {
  const text = (cell.querySelector("summary") || cell).textContent.trim();
  return cell.classList.contains("text") ? text : parseFloat(text.replace(/[,<]/g, ""));
}

function sort(heading) {
  const table = heading.closest("table"), column = heading.cellIndex;
  const first = heading.classList.contains("text") ? "ascending" : "descending";
  const other = first === "ascending" ? "descending" : "ascending";
  const order = heading.getAttribute("aria-sort") === first ? other : first;
  for (const cell of heading.parentNode.cells) cell.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);
  const rows = [...table.tBodies[0].rows].sort((one, two) => {
    const a = key(one.cells[column]), b = key(two.cells[column]);
    if (Number.isNaN(a) || Number.isNaN(b)) return Number.isNaN(a) - Number.isNaN(b);  // Blanks last.
    const rising = typeof a === "string" ? a.localeCompare(b, undefined, {numeric: true}) : a - b;
    return order === "ascending" ? rising : -rising;
  });
  table.tBodies[0].append(...rows);
}

for (const heading of document.querySelectorAll("thead th")) {
  if (!heading.textContent) continue;
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  button.addEventListener("click", () => sort(heading));
  heading.append(button);
}
